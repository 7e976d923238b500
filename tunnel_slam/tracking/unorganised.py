"""Surfels of any cloud, however sparse, matched by nearest neighbour."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tunnel_slam.geometry import Array, apply, invert, lengths
from tunnel_slam.pointops import (
    Neighbours,
    Planes,
    as_float32,
    evenly,
    kernel,
    log_reflectivity,
    neighbour_means,
    quantile,
    voxel_means,
)
from tunnel_slam.tracking.surfels import COLUMNS, GRADIENT, NORMAL, SHADE, THICKNESS, Frame

VOXELS_PER_RANGE = 32
NEIGHBOURS, SHARERS = 14, 3
SAMPLES = 4000
MOST_SURFELS = 40_000
EDGE_ON = 0.04  # cosine; the points of one scan line lie in a plane through the sensor
LINE_GAP = 0.05  # between scan lines, as a share of the range
REFITTED = 5
MEMORY = 15  # keyframes for which the local map keeps a surfel that none has seen


def _fit_planes(surfels: Array, rows: Array, around: Array) -> None:
    """Give these rows the normal and thickness of their neighbourhoods."""
    planes, points = Planes.of_neighbours(surfels[:, :3], around), surfels[rows, :3]
    facing = np.einsum("ij,ij->i", planes.normals, points) / lengths(points).clip(1e-9)
    flat = (planes.width > np.maximum(1.5 * planes.thickness, 1e-6)) & (np.abs(facing) > EDGE_ON)
    surfels[rows, NORMAL : NORMAL + 3] = planes.normals * (flat * -np.sign(facing))[:, None]
    surfels[rows, THICKNESS] = planes.thickness


def _fit_shared_planes(surfels: Array, near: Callable[[Array], Array]) -> None:
    """A neighbourhood also serves the few surfels nearest to its middle, which spares searches."""
    waiting = np.full(len(surfels), True)
    for step in (5, 2, 1):
        rows = np.flatnonzero(waiting)[::step]
        _fit_planes(surfels, rows, around := near(surfels.take(rows, 0)[:, :3]))
        _share(surfels, rows, around, waiting)


@kernel
def _share(surfels: Array, rows: Array, around: Array, waiting: Array) -> None:
    for row in rows:
        waiting[row] = False
    for rank in range(1, SHARERS + 1):
        for i, row in enumerate(rows):
            other = around[i, rank]
            if other < len(surfels) and waiting[other]:
                waiting[other] = False
                for column in (NORMAL, NORMAL + 1, NORMAL + 2, THICKNESS):
                    surfels[other, column] = surfels[row, column]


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
    near = partial(Neighbours(points).query, k=NEIGHBOURS, reach=10 * spacing, roughly=True)
    if logarithm is None:
        _fit_shared_planes(surfels, near)
    else:
        _fit_planes(surfels, np.arange(len(points)), around := near(points))
        surfels[:, SHADE] = thinned[:, 3]
        surfels[:, GRADIENT : GRADIENT + 3] = _gradients(points, thinned[:, 3], around)
    samples = evenly(surfels, SAMPLES)
    return Frame(surfels, samples, samples, typical, spacing)


@kernel
def _farthest(points: Array) -> float:
    square = 0.0
    for i in range(len(points)):
        square = max(square, points[i, 0] ** 2 + points[i, 1] ** 2 + points[i, 2] ** 2)
    return math.sqrt(square)


@kernel
def _within_reach(surfels: Array, nearest: Array, points: Array, reach: float) -> Array:
    found = np.full(len(points), len(surfels), np.int32)
    for i in range(len(points)):
        x, y, z, j = points[i, 0], points[i, 1], points[i, 2], nearest[i]
        if j < len(surfels):
            gap = (surfels[j, 0] - x) ** 2 + (surfels[j, 1] - y) ** 2 + (surfels[j, 2] - z) ** 2
            if gap <= (reach + LINE_GAP * math.sqrt(x * x + y * y + z * z)) ** 2:
                found[i] = j
    return found


@kernel
def _carried(surfels: Array, rows: Array, transform: Array) -> Array:
    """These rows in another frame."""
    moved = np.empty((len(rows), COLUMNS), np.float32)
    for i, row in enumerate(rows):
        for first in (0, NORMAL, GRADIENT):
            x, y, z = surfels[row, first], surfels[row, first + 1], surfels[row, first + 2]
            for axis in range(3):
                turned = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z
                moved[i, first + axis] = turned + transform[axis, 3] * (first == 0)
        moved[i, SHADE], moved[i, THICKNESS] = surfels[row, SHADE], surfels[row, THICKNESS]
    return moved


class NearestSurface:
    """Matches a point to the nearest surfel."""

    def __init__(self, surfels: Array, ages: Array | None = None) -> None:
        self.surfels = surfels
        self._ages = np.zeros(len(surfels), np.int32) if ages is None else ages
        self._tree = Neighbours(surfels[:, :3])

    def match(self, points: Array, reach: float) -> Array:
        points = as_float32(points)
        found = self._tree.query(points, 1, reach + LINE_GAP * _farthest(points))[:, 0]
        return _within_reach(self.surfels, found, points, float(reach))

    def joined_by(self, frame: Frame, surface_from_frame: Array) -> "NearestSurface":
        """A local map in the new frame: one sparse scan alone has too few points for planes."""
        twins = self._tree.query(
            apply(surface_from_frame, frame.surfels[:, :3]), 1, 0.7 * frame.spacing
        )[:, 0]
        ages = np.append(self._ages + 1, 0)
        ages[twins] = 0
        kept, fresh = ages[:-1] < MEMORY, frame.surfels[twins == len(self.surfels)]
        old = _carried(self.surfels, np.flatnonzero(kept), invert(surface_from_frame))
        ages = np.concatenate([ages[:-1][kept], np.zeros(len(fresh), np.int32)])
        joined = NearestSurface(np.concatenate([old, fresh]), ages)
        # An old surfel's neighbours change slowly, so only some are fitted again.
        seen = np.append(
            np.flatnonzero(ages[: len(old)] == 0)[::REFITTED], range(len(old), len(ages))
        )
        seen = seen.astype(np.int64)
        points = joined.surfels.take(seen, 0)[:, :3]
        around = joined._tree.query(points, NEIGHBOURS, 10 * frame.spacing, roughly=True)
        _fit_planes(joined.surfels, seen, around)
        return joined
