"""The voxel size at which clouds of any extent are compared."""

from collections.abc import Sequence

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly, voxel_labels

SAMPLE = 60_000
SPARSEST = 0.5  # voxels a point; finer voxels would describe the sampling, not the surface
LARGER = 2.0  # times the asked count, for the largest cloud


def voxel_for(cloud: Array, count: int) -> float:
    """The size that leaves about `count` voxels of a finite cloud."""
    points = evenly(cloud, SAMPLE)[:, :3]
    points = points - np.median(evenly(points, 2003), axis=0)
    goal = max(min(count, SPARSEST * len(points)), 1)
    size = max(float(np.quantile(np.linalg.norm(points, axis=1), 0.8)), 1e-6) * 3 / goal**0.5
    for _ in range(6):
        ratio = voxel_labels(points, size)[1] / goal
        size *= ratio**0.55
        if abs(ratio - 1) < 0.03:
            break
    return size


def shared_size(sizes: Sequence[float]) -> float:
    """One voxel size for clouds that would each have their own."""
    return float(max(np.exp(np.log(sizes).mean()), max(sizes) / LARGER**0.5))


def common_voxel(clouds: Sequence[Array], count: int) -> float:
    """One size for all: `count` voxels for a typical cloud, unless the largest gets too many."""
    return shared_size([voxel_for(cloud, count) for cloud in clouds])
