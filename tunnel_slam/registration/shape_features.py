"""The surface around each point, in numbers that no turn of the cloud changes.

Lengths are voxels. A cloud may have lost its viewpoint, so a normal's sign is never used.
"""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, Planes, as_float32, kernel, voxel_means

SCALES = (1.0, 2.2, 4.8)
REACH = 5.5  # of a histogram, in its scale
SHELLS, HEIGHTS, TILTS = 2, 5, 3
PLANE_POINTS, PLANE_REACH = 14, 3.0
COUNT = 1 + len(SCALES) * (SHELLS * (HEIGHTS + 1) * TILTS + 4)


@kernel
def _histograms(points: Array, normals: Array, others: Array, other_normals: Array) -> Array:
    """Neighbours by distance, by height above the point's plane and by the tilt of their own.

    The last row of heights holds instead how squarely they face the point.
    """
    counts = np.zeros((len(points), SHELLS, HEIGHTS + 1, TILTS), np.float32)
    for i in range(len(points)):
        a, b, c = normals[i, 0], normals[i, 1], normals[i, 2]
        for j in range(len(others)):
            x, y = others[j, 0] - points[i, 0], others[j, 1] - points[i, 1]
            z = others[j, 2] - points[i, 2]
            square = x * x + y * y + z * z
            if square >= REACH * REACH:
                continue
            distance, soft = math.sqrt(square), 1 / math.sqrt(square + 0.5)
            u, v, w = other_normals[j, 0], other_normals[j, 1], other_normals[j, 2]
            height = (1 + (a * x + b * y + c * z) * soft) * (HEIGHTS - 1) / 2
            tilt = (a * u + b * v + c * w) ** 2 * (TILTS - 1.001)
            facing = abs(u * x + v * y + w * z) * soft * (TILTS - 1)
            row, column, face = int(height), int(tilt), int(facing)
            height, tilt, facing = height - row, tilt - column, facing - face
            outer = min(max(2.5 * distance / REACH - 0.75, 0.0), 1.0)
            for shell in range(SHELLS):
                share = outer * min(REACH - distance, 1.0) / 3 if shell else 1 - outer
                counts[i, shell, row, column] += share * (1 - height) * (1 - tilt)
                counts[i, shell, row, column + 1] += share * (1 - height) * tilt
                counts[i, shell, row + 1, column] += share * height * (1 - tilt)
                counts[i, shell, row + 1, column + 1] += share * height * tilt
                counts[i, shell, HEIGHTS, face] += share * (1 - facing)
                counts[i, shell, HEIGHTS, face + 1] += share * facing
    return counts


def _either_way_up(histograms: Array) -> Array:
    """Heights count towards the fuller side; where neither is, the two sides blend."""
    heights = histograms[:, :, :HEIGHTS]
    lean = heights.sum((1, 3)) @ np.linspace(-1, 1, HEIGHTS, dtype=np.float32)
    upright = (0.5 + 0.5 * np.tanh(lean))[:, None, None, None]
    histograms[:, :, :HEIGHTS] = upright * heights + (1 - upright) * heights[:, :, ::-1]
    return histograms.reshape(len(histograms), -1)


def _at_scale(points: Array) -> Array:
    others = voxel_means(points, 1.0)
    tree = Neighbours(others)
    own, theirs = (
        Planes.of_neighbours(others, tree.query(queries, PLANE_POINTS, PLANE_REACH))
        for queries in (points, others)
    )
    counts = _histograms(*map(as_float32, (points, own.normals, others, theirs.normals)))
    offsets = own.centres - points
    relief = np.abs(np.einsum("ij,ij->i", offsets, own.normals))
    plane = [3 * own.thickness, 1.5 * own.width, 3 * relief, np.linalg.norm(offsets, axis=1)]
    return np.column_stack([0.6 * _either_way_up(np.sqrt(counts + 0.1)), *plane]) - 0.7


def shape_features(points: Array) -> Array:
    """N x `COUNT`, for points that are one voxel apart."""
    columns = [np.ones(len(points)), *(_at_scale(points / scale) for scale in SCALES)]
    return np.column_stack(columns).astype(np.float16)
