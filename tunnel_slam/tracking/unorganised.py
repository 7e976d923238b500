"""Surfels of any cloud, however sparse, matched by nearest neighbour."""

import numpy as np

from tunnel_slam.geometry import Array, apply, invert, lengths
from tunnel_slam.pointops import (
    Neighbours,
    Planes,
    evenly,
    log_reflectivity,
    neighbour_means,
    quantile,
    voxel_means,
)
from tunnel_slam.tracking.surfels import COLUMNS, GRADIENT, NORMAL, SHADE, THICKNESS, Frame

VOXELS_PER_RANGE = 32
NEIGHBOURS = 14
SAMPLES = 4000
MOST_SURFELS = 40_000
EDGE_ON = 0.04  # cosine; the points of one scan line lie in a plane through the sensor
LINE_GAP = 0.05  # between scan lines, as a share of the range
MEMORY = 15  # keyframes for which the local map keeps a surfel that none has seen


def _fit_planes(surfels: Array, rows: Array, around: Array) -> None:
    """Give these rows the normal and thickness of their neighbourhoods."""
    planes, points = Planes.of_neighbours(surfels[:, :3], around), surfels[rows, :3]
    facing = np.einsum("ij,ij->i", planes.normals, points) / lengths(points).clip(1e-9)
    flat = (planes.width > np.maximum(1.5 * planes.thickness, 1e-6)) & (np.abs(facing) > EDGE_ON)
    surfels[rows, NORMAL : NORMAL + 3] = planes.normals * (flat * -np.sign(facing))[:, None]
    surfels[rows, THICKNESS] = planes.thickness


def _gradients(points: Array, shade: Array, around: Array) -> Array:
    """The slope of the shade's high-pass."""
    for _ in range(2):
        smooth = shade
        for _ in range(3):
            smooth = neighbour_means(smooth, around)
        shade = shade - smooth
    near = np.where(around[:, :7] < len(points), around[:, :7], around[:, :1])
    offsets = points[near] - points[:, None]
    offsets -= offsets.mean(1, keepdims=True)
    spread = np.einsum("nki,nki->n", offsets, offsets) / 2 + 1e-12
    return np.einsum("nki,nk->ni", offsets, shade[near]) / spread[:, None]


def unorganised_frame(points: Array, reflectivity: Array | None, widest: float = np.inf) -> Frame:
    """The frame of N x 3 finite points, thinned to suit the scene, as if at most `widest` away."""
    typical = quantile(lengths(evenly(points, 2003))) if len(points) else 1.0
    typical = max(typical, 1e-3)
    spacing = max(min(typical, widest), 1e-3) / VOXELS_PER_RANGE
    logarithm = log_reflectivity(reflectivity)
    thinned = voxel_means(
        points if logarithm is None else np.column_stack([points, logarithm]), spacing
    )
    while len(thinned) > MOST_SURFELS:
        spacing *= 1.3
        thinned = voxel_means(thinned, spacing)
    surfels = np.zeros((len(thinned), COLUMNS), np.float32)
    surfels[:, :3] = points = thinned[:, :3]
    around = Neighbours(points).query(points, NEIGHBOURS, 10 * spacing)
    _fit_planes(surfels, np.arange(len(points)), around)
    if logarithm is not None:
        surfels[:, SHADE] = thinned[:, 3]
        surfels[:, GRADIENT : GRADIENT + 3] = _gradients(points, thinned[:, 3], around)
    samples = evenly(surfels, SAMPLES)
    return Frame(surfels, samples, samples, typical, spacing)


class NearestSurface:
    """Matches a point to the nearest surfel."""

    def __init__(self, surfels: Array, ages: Array | None = None) -> None:
        self.surfels = surfels
        self._ages = np.zeros(len(surfels), np.int32) if ages is None else ages
        self._tree = Neighbours(surfels[:, :3])

    def match(self, points: Array, reach: float) -> Array:
        reaches = reach + LINE_GAP * lengths(points)
        found = self._tree.query(points, 1, float(reaches.max(initial=reach)))[:, 0]
        gaps = self.surfels.take(found, axis=0, mode="clip")[:, :3] - points
        found[np.einsum("ij,ij->i", gaps, gaps) > reaches**2] = len(self.surfels)
        return found

    def joined_by(self, frame: Frame, surface_from_frame: Array) -> "NearestSurface":
        """A local map in the new frame: one sparse scan alone has too few points for planes."""
        twins = self._tree.query(
            apply(surface_from_frame, frame.surfels[:, :3]), 1, 0.7 * frame.spacing
        )[:, 0]
        ages = np.append(self._ages + 1, 0)
        ages[twins] = 0
        kept, fresh = ages[:-1] < MEMORY, frame.surfels[twins == len(self.surfels)]
        old, frame_from_surface = self.surfels[kept], invert(surface_from_frame)
        old[:, :3] = apply(frame_from_surface, old[:, :3])
        for column in (NORMAL, GRADIENT):
            old[:, column : column + 3] = old[:, column : column + 3] @ frame_from_surface[:3, :3].T
        ages = np.concatenate([ages[:-1][kept], np.zeros(len(fresh), np.int32)])
        joined = NearestSurface(np.concatenate([old, fresh]), ages)
        seen = np.flatnonzero(ages == 0)
        around = joined._tree.query(joined.surfels[seen, :3], NEIGHBOURS, 10 * frame.spacing)
        _fit_planes(joined.surfels, seen, around)
        return joined
