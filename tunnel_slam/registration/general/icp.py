"""Robust point-to-plane alignment of many poses at once. Its scales are in voxels."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial.transform import Rotation

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.registration.general.facets import REACH, Facets, facet_near, moved

ALIKE = 0.7  # the least cosine between the normals of a match
DAMPING = 1e-3


@kernel
def _systems(
    poses: Array, source: Array, target: Array, table: Array, voxel: float, scale: float
) -> Array:
    """For each pose, the 7 x 7 sum of w (J, r)' (J, r), for a motion in the target's frame."""
    systems, terms = np.empty((len(poses), 7, 7)), np.empty((len(source), 7))
    for k in range(len(poses)):
        pose, count = poses[k], 0
        for i in range(len(source)):
            x, y, z, u, v, w = moved(pose, source[i])
            j = facet_near(table, voxel, x, y, z)
            if j < 0:
                continue
            a, b, c = x - target[j, 0], y - target[j, 1], z - target[j, 2]
            d, e, f = target[j, 3], target[j, 4], target[j, 5]
            facing, gap = d * u + e * v + f * w, a * a + b * b + c * c
            if abs(facing) < ALIKE or gap > (min(REACH, 1.2 + 2 * scale) * voxel) ** 2:
                continue
            # The mean of both normals leaves no residual where the surface is merely curved.
            sign = 1.0 if facing > 0 else -1.0
            d, e, f = (d + sign * u) / 2, (e + sign * v) / 2, (f + sign * w) / 2
            miss = a * d + b * e + c * f
            root = 1 / (1 + (miss / (scale * voxel)) ** 2)  # of Geman and McClure's weight
            d, e, f, row = root * d, root * e, root * f, terms[count]
            row[0], row[1], row[2] = y * f - z * e, z * d - x * f, x * e - y * d
            row[3], row[4], row[5], row[6] = d, e, f, root * miss
            count += 1
        systems[k] = terms[:count].T @ terms[:count]
    return systems


def systems(poses: Array, source: Array, target: Facets, scale: float) -> Array:
    return _systems(
        np.ascontiguousarray(poses), source, target.rows, target.table, target.voxel, scale
    )


def aligned(poses: Array, source: Array, target: Facets, scales: Iterable[float]) -> Array:
    """Each target_from_source after a step at each scale. `source` holds rows of facets."""
    damping = DAMPING * np.diag(np.repeat([target.points.var(0).sum() + target.voxel**2, 1], 3))
    for scale in scales:
        sums = systems(poses, source, target, scale)
        weight = 1 + np.trace(sums[:, 3:6, 3:6], axis1=1, axis2=2)[:, None, None] / 30
        steps = -np.linalg.solve(sums[:, :6, :6] + weight * damping, sums[:, :6, 6:])[..., 0]
        moves = np.tile(np.eye(4), (len(poses), 1, 1))
        moves[:, :3, :3] = Rotation.from_rotvec(steps[:, :3]).as_matrix()
        moves[:, :3, 3] = steps[:, 3:]
        poses = moves @ poses
    return poses
