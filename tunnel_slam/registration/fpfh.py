"""FPFH features (Rusu et al., 2009), matched and put through an estimator."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, voxel_means
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.estimators import Matches, compatible_groups, ransac

MOST_POINTS = 5000
FEWEST_POINTS = 20
HYPOTHESES = 4
TRIALS = 100_000
VOXELS_PER_RANGE = 16
COARSER = 2**0.5  # than the verifier's facets
MOST_MATCHES = 2000
GROUPS = 100
BLOCK = 64  # features at a time, whose distances fit in the cache


def _features(points: Array, voxel: float, normals: Array | None = None) -> Array:
    """Without normals, they are fitted and turned to the origin."""
    import open3d as o3d

    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points.astype(float)))
    if normals is None:
        cloud.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(2.5 * voxel, 30))
        cloud.orient_normals_towards_camera_location(np.zeros(3))
    else:
        cloud.normals = o3d.utility.Vector3dVector(normals.astype(float))
    search = o3d.geometry.KDTreeSearchParamHybrid(6 * voxel, 100)
    return np.asarray(
        o3d.pipelines.registration.compute_fpfh_feature(cloud, search).data, np.float32
    ).T


def _nearest(first: Array, second: Array) -> tuple[Array, Array]:
    """For each of the first features the nearest of the second, and whether that is mutual."""
    nearest, gaps, least = [], [], np.full(len(second), np.inf, np.float32)
    # With these columns, a product is a square distance.
    here = np.column_stack([first, np.square(first).sum(1), np.ones_like(first[:, 0])])
    there = np.vstack([-2 * second.T, np.ones_like(second[:, 0]), np.square(second).sum(1)])
    for start in range(0, len(here), BLOCK):
        distances = here[start : start + BLOCK] @ there
        nearest.append(distances.argmin(1))
        gaps.append(distances[np.arange(len(distances)), nearest[-1]])
        np.minimum(least, distances.min(0), out=least)
    return np.concatenate(nearest), np.concatenate(gaps) <= least[np.concatenate(nearest)]


def _matches(source: Array, target: Array, nearest: Array, kept: Array) -> Matches:
    return Matches(source[kept], target[nearest[kept]], np.ones(len(source))[kept])


def fpfh_guesses(source: Array, target: Array, typical_range: float) -> list[Array]:
    """Guesses at target_from_source, the best first. Each cloud was seen from its origin."""
    voxel = typical_range / VOXELS_PER_RANGE
    clouds = [voxel_means(cloud[:, :3], voxel) for cloud in (source, target)]
    while (most := max(map(len, clouds))) > MOST_POINTS:
        voxel *= max(1.1, (most / MOST_POINTS) ** 0.4)
        clouds = [voxel_means(cloud, voxel) for cloud in clouds]
    if min(map(len, clouds)) < FEWEST_POINTS:
        return []
    matches = _matches(
        clouds[0], clouds[1], *_nearest(*(_features(cloud, voxel) for cloud in clouds))
    )
    return [guess.transform for guess in ransac(matches, 1.5 * voxel, HYPOTHESES, TRIALS)]


def _described(cloud: Cloud, voxel: float, sided: bool) -> tuple[Array, Array]:
    """Points and features. Where the open side is not known, the hollow side stands in for it."""

    def describe() -> tuple[Array, Array]:
        facets = cloud.facets(voxel)
        if not sided:
            around = Neighbours(facets.points).query(facets.points, min(100, len(facets)))
            facets = facets.facing(facets.points[around].mean(1) - facets.points)
        return facets.points, _features(facets.points, voxel, facets.normals)

    return cloud.kept(("fpfh", voxel, sided), describe)


def facet_guesses(source: Cloud, target: Cloud, voxel: float, by_ransac: bool) -> list[Array]:
    """The same for clouds in any pose. By default the estimator is second-order compatibility."""
    voxel, clouds = COARSER * voxel, (source, target)
    if min(len(cloud.facets(voxel)) for cloud in clouds) < FEWEST_POINTS:
        return []
    sided = all(cloud.viewpoint or cloud.sided for cloud in clouds)
    (here, first), (there, second) = (_described(cloud, voxel, sided) for cloud in clouds)
    nearest, mutual = _nearest(first, second)
    if by_ransac:
        found = ransac(_matches(here, there, nearest, mutual), 1.5 * voxel, HYPOTHESES, TRIALS)
    else:
        kept = np.argsort(~mutual, kind="stable")[:MOST_MATCHES]
        found = compatible_groups(_matches(here, there, nearest, kept), 1.5 * voxel, GROUPS)
    return [guess.transform for guess in found]
