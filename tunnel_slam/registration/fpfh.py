"""FPFH features (Rusu et al., 2009), matched and put through RANSAC."""

import numpy as np
import open3d as o3d

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import voxel_means
from tunnel_slam.registration.estimators import Matches, ransac

MOST_POINTS = 5000
FEWEST_POINTS = 20
HYPOTHESES = 4
TRIALS = 100_000
VOXELS_PER_RANGE = 16


def _features(points: Array, voxel: float) -> Array:
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points.astype(float)))
    cloud.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(2.5 * voxel, 30))
    cloud.orient_normals_towards_camera_location(np.zeros(3))
    search = o3d.geometry.KDTreeSearchParamHybrid(6 * voxel, 100)
    return np.asarray(
        o3d.pipelines.registration.compute_fpfh_feature(cloud, search).data, np.float32
    ).T


def fpfh_guesses(source: Array, target: Array, typical_range: float) -> list[Array]:
    """Guesses at target_from_source, the best first. Each cloud was seen from its origin."""
    voxel = typical_range / VOXELS_PER_RANGE
    clouds = [voxel_means(cloud[:, :3], voxel) for cloud in (source, target)]
    while (most := max(map(len, clouds))) > MOST_POINTS:
        voxel *= max(1.1, (most / MOST_POINTS) ** 0.4)
        clouds = [voxel_means(cloud, voxel) for cloud in clouds]
    if min(map(len, clouds)) < FEWEST_POINTS:
        return []
    first, second = (_features(cloud, voxel) for cloud in clouds)
    distances = np.square(first).sum(1)[:, None] - 2 * first @ second.T + np.square(second).sum(1)
    nearest = distances.argmin(1)
    mutual = np.flatnonzero(distances.argmin(0)[nearest] == np.arange(len(first)))
    matches = Matches(clouds[0][mutual], clouds[1][nearest[mutual]], np.ones(len(mutual)))
    return [guess.transform for guess in ransac(matches, 1.5 * voxel, HYPOTHESES, TRIALS)]
