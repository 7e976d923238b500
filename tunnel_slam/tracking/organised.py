"""The fast path: surfels from a spinning LiDAR's range image."""

import math

import numpy as np

from tunnel_slam.geometry import Array, lengths
from tunnel_slam.pointops import kernel, quantile
from tunnel_slam.tracking.shading import Shading
from tunnel_slam.tracking.surfels import (
    COLUMNS,
    GRADIENT,
    NORMAL,
    SHADE,
    SURFEL_COLUMNS,
    THICKNESS,
    Frame,
)

STENCIL, OUTLINE_STENCIL = 0.06, 0.25  # metres from a surfel's centre to its edge
SAMPLES = 2500
# Typical ranges within which a sample is even by area. Far walls hold the attitude best, and any
# bias that moves with the sensor tilts them least.
SAMPLE_REACH, OUTLINE_REACH = 6, 2
DUST = 0.75  # a neighbour at less than this share of the range is not on the surface
EDGE_ON = 0.07  # cosine


@kernel
def _gather(
    points: Array,
    shade: Array,
    detail: Array,
    row: int,
    columns: Array,
    row_angle: float,
    size: float,
    patches: Array,
    missing: Array,
) -> None:
    """Fill `patches`, (x, y, z, shade, detail) x 9 x columns, with pixels `size` metres apart."""
    height, width = shade.shape
    for i in range(len(columns)):
        column = columns[i]
        x, y, z = points[row, column, 0], points[row, column, 1], points[row, column, 2]
        square = x * x + y * y + z * z
        angle, nearest = size / math.sqrt(square), np.float32(DUST) * square
        missing[i] = 9
        if not angle > 0:
            continue
        across = max(1, min(width // 24, int(angle * (width / (2 * math.pi)) + 0.5)))
        down = max(1, min(row, height - 1 - row, int(angle * (1 / row_angle) + 0.5)))
        left = column - across + (width if column < across else 0)
        right = column + across - (width if column + across >= width else 0)
        k = absent = 0
        for near_row in (row - down, row, row + down):
            for near_column in (left, column, right):
                r, c = np.uint64(near_row), np.uint64(near_column)  # unsigned indices need no check
                # For a miss or a mote of dust the centre stands in: it lies on the same plane.
                if not points[r, c, 0] * x + points[r, c, 1] * y + points[r, c, 2] * z > nearest:
                    r, c, absent = np.uint64(row), np.uint64(column), absent + 1
                patches[0, k, i], patches[1, k, i] = points[r, c, 0], points[r, c, 1]
                patches[2, k, i], patches[3, k, i] = points[r, c, 2], shade[r, c]
                patches[4, k, i] = detail[r, c]
                k += 1
        missing[i] = absent


@kernel
def _moments(patches: Array, count: int, moments: Array) -> None:
    """Of each channel: the mean, and the sums of differences along the row and down the column."""
    for channel in range(len(patches)):
        p, m = patches[channel], moments[channel]
        for i in range(count):
            above, below = p[0, i] + p[1, i] + p[2, i], p[6, i] + p[7, i] + p[8, i]
            m[0, i] = (above + below + p[3, i] + p[4, i] + p[5, i]) * np.float32(1 / 9)
            m[1, i] = p[2, i] + p[5, i] + p[8, i] - p[0, i] - p[3, i] - p[6, i]
            m[2, i] = below - above


@kernel
def _stencil_surfels(
    points: Array, shade: Array, detail: Array, row_angle: float, size: float, steps: Array
) -> Array:
    """Fit a plane, and a slope of shade, around every so many pixels; row by row, to vectorise."""
    height, width = shade.shape
    table = np.empty(((height // steps[0] + 1) * (width // steps[1] + 1), COLUMNS), np.float32)
    patches, moments = (
        np.zeros((5, 9, width + 8), np.float32),
        np.empty((5, 3, width + 8), np.float32),
    )
    missing, count = np.empty(width, np.int32), 0
    for row in range(1, height - 1, steps[0]):
        columns = np.arange(2 * row % steps[1], width, steps[1])
        _gather(points, shade, detail, row, columns, row_angle, size, patches, missing)
        _moments(patches, len(columns), moments)
        for i in range(len(columns)):
            x, ux, vx = moments[0, 0, i], moments[0, 1, i], moments[0, 2, i]
            y, uy, vy = moments[1, 0, i], moments[1, 1, i], moments[1, 2, i]
            z, uz, vz = moments[2, 0, i], moments[2, 1, i], moments[2, 2, i]
            nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
            square_area, facing = nx * nx + ny * ny + nz * nz, nx * x + ny * y + nz * z
            # A patch seen edge-on spans a jump in depth rather than a surface.
            if missing[i] > 2 or not facing * facing > EDGE_ON**2 * square_area * (
                x * x + y * y + z * z
            ):
                continue
            scale = np.float32(1) / np.sqrt(square_area)
            nx, ny, nz, squares = nx * scale, ny * scale, nz * scale, np.float32(0)
            for k in range(9):
                off = (
                    nx * (patches[0, k, i] - x)
                    + ny * (patches[1, k, i] - y)
                    + nz * (patches[2, k, i] - z)
                )
                squares += off * off
            along, down = moments[4, 1, i] * scale, moments[4, 2, i] * scale
            if math.isnan(along + down):
                along = down = np.float32(0)
            wx, wy, wz = along * vx - down * ux, along * vy - down * uy, along * vz - down * uz
            sign, surfel = np.float32(-1 if facing > 0 else 1), table[count]
            # The mean lies inside a curved wall, the more so the farther off, which would bend
            # the track. The centre does not, and at a slant its range noise hardly matters.
            sag = (
                nx * (patches[0, 4, i] - x)
                + ny * (patches[1, 4, i] - y)
                + nz * (patches[2, 4, i] - z)
            )
            sag *= 1 - facing * facing / (square_area * (x * x + y * y + z * z))
            surfel[0], surfel[1], surfel[2] = x + sag * nx, y + sag * ny, z + sag * nz
            surfel[NORMAL], surfel[NORMAL + 1], surfel[NORMAL + 2] = sign * nx, sign * ny, sign * nz
            surfel[GRADIENT], surfel[GRADIENT + 1] = wy * nz - wz * ny, wz * nx - wx * nz
            surfel[GRADIENT + 2] = wx * ny - wy * nx
            surfel[SHADE], surfel[THICKNESS] = (
                moments[3, 0, i],
                np.sqrt(squares * np.float32(1 / 9)),
            )
            count += 1
    return table[:count]


@kernel
def _rows_by_area(surfels: Array, count: int, reach: float) -> Array:
    areas = np.empty(len(surfels), np.float32)
    for i in range(len(surfels)):
        areas[i] = min(surfels[i, 0] ** 2 + surfels[i, 1] ** 2 + surfels[i, 2] ** 2, reach**2)
    share, gathered = areas.sum() / count, 0.0
    rows, taken = np.empty(len(surfels), np.int64), 0
    for i in range(len(surfels)):
        gathered += areas[i]
        if gathered >= share:
            rows[taken], taken, gathered = i, taken + 1, gathered % share
    return rows[:taken]


def _by_area(surfels: Array, count: int, reach: float) -> Array:
    """A sample in which the dense returns next to the sensor do not outweigh the rest."""
    return surfels.take(_rows_by_area(surfels, count, reach), 0)


class RangeImage:
    """An organised scan, deskewed and thinned to about `SURFEL_COLUMNS` columns."""

    def __init__(self, points: Array, shading: Shading) -> None:
        self._points = points = points.reshape(*shading.shade.shape, 3)
        self._shades, self._row_angle = (shading.shade, shading.detail), shading.row_angle
        outline = self._surfels(OUTLINE_STENCIL, max(1, len(points) // 32), points.shape[1] // 80)
        self._typical = quantile(lengths(outline[:, :3])) if len(outline) else 1.0
        flat = outline[:, THICKNESS] < max(0.04, 0.005 * self._typical)
        self._outline = _by_area(outline.compress(flat, 0), SAMPLES, OUTLINE_REACH * self._typical)

    def _surfels(self, size: float, row_step: int, column_step: int) -> Array:
        steps = np.array([row_step, column_step])
        return _stencil_surfels(self._points, *self._shades, self._row_angle, size, steps)

    def frame(self, sketch: bool) -> Frame:
        """A sketch has a seventh of the surfels: enough to be aligned, not to be aligned to."""
        surfels, typical = self._surfels(STENCIL, 1, 7 if sketch else 1), self._typical
        samples = _by_area(surfels, SAMPLES // (3 if sketch else 1), SAMPLE_REACH * typical)
        spacing = typical * max(self._row_angle, 2 * np.pi / SURFEL_COLUMNS)
        return Frame(surfels, samples, self._outline, typical, spacing, len(self._points), sketch)
