"""Surfels of any cloud, however sparse, matched by nearest neighbour."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import (
    Neighbours,
    Planes,
    evenly,
    log_reflectivity,
    neighbour_means,
    voxel_means,
)
from tunnel_slam.tracking.surfels import COLUMNS, GRADIENT, NORMAL, SHADE, THICKNESS, Frame

VOXELS_PER_RANGE = 32
NEIGHBOURS = 14
SAMPLES = 4000
MOST_SURFELS = 40_000


def _surfels(points: Array, shade: Array | None, around: Array) -> Array:
    planes = Planes.of_neighbours(points, around)
    table = np.zeros((len(points), COLUMNS), np.float32)
    # Points along one scan line span no plane; points in a bush span too many.
    flat = planes.width > np.maximum(1.5 * planes.thickness, 1e-6)
    towards = np.where(np.einsum("ij,ij->i", planes.normals, points) > 0, -1, 1)
    table[:, :3], table[:, THICKNESS] = points, planes.thickness
    table[:, NORMAL : NORMAL + 3] = planes.normals * (flat * towards)[:, None]
    if shade is not None:
        near = np.where(around[:, :7] < len(points), around[:, :7], around[:, :1])
        offsets = points[near] - points[:, None]
        offsets -= offsets.mean(1, keepdims=True)
        spread = np.einsum("nki,nki->n", offsets, offsets) / 2 + 1e-12
        slope = np.einsum("nki,nk->ni", offsets, shade[near]) / spread[:, None]
        table[:, GRADIENT : GRADIENT + 3], table[:, SHADE] = slope * flat[:, None], shade
    return table


class NearestSurface:
    """Matches a point to the nearest of N x 3 points, or N x 4 with their high-passed shade."""

    def __init__(self, points: Array, spacing: float, high_pass: bool = False) -> None:
        self._tree = Neighbours(points[:, :3])
        around = self._tree.query(points[:, :3], NEIGHBOURS, 10 * spacing)
        shade = points[:, 3] if points.shape[1] > 3 and points[:, 3].any() else None
        if shade is not None and high_pass:
            for _ in range(2):
                shade = shade - neighbour_means(
                    neighbour_means(neighbour_means(shade, around), around), around
                )
        self.surfels = _surfels(points[:, :3], shade, around)

    def match(self, points: Array, reach: float) -> Array:
        return self._tree.query(points, 1, reach)[:, 0]


def unorganised_frame(points: Array, reflectivity: Array | None) -> Frame:
    """The frame of N x 3 finite points, thinned to suit the size of the scene."""
    typical = float(np.median(np.linalg.norm(evenly(points, 2003), axis=1))) if len(points) else 1.0
    spacing = max(typical, 1e-3) / VOXELS_PER_RANGE
    logarithm = log_reflectivity(reflectivity)
    cloud = points if logarithm is None else np.column_stack([points, logarithm])
    thinned = voxel_means(cloud, spacing)
    while len(thinned) > MOST_SURFELS:
        spacing *= 1.3
        thinned = voxel_means(thinned, spacing)
    surfels = NearestSurface(thinned, spacing, high_pass=True).surfels
    samples = evenly(surfels, SAMPLES)
    return Frame(surfels, samples, samples, typical, spacing)
