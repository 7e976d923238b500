"""The fast path: surfels from a spinning LiDAR's range image."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly, kernel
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


@kernel
def _stencil_surfels(
    points: Array, shade: Array, detail: Array, row_angle: float, size: float, steps: Array
) -> Array:
    """Fit a plane, and a slope of shade, to 3 x 3 pixels spread about `size` metres apart."""
    height, width = shade.shape
    table = np.empty(((height // steps[0] + 1) * (width // steps[1] + 1), COLUMNS), np.float32)
    patch = np.empty((9, 3), np.float32)
    count = 0
    for row in range(1, height - 1, steps[0]):
        for column in range(2 * row % steps[1], width, steps[1]):
            x, y, z = points[row, column, 0], points[row, column, 1], points[row, column, 2]
            distance = math.sqrt(x * x + y * y + z * z)
            if not distance > 0:
                continue
            across = max(1, min(width // 24, int(size * width / (2 * math.pi * distance) + 0.5)))
            down = max(1, min(row, height - 1 - row, int(size / (row_angle * distance) + 0.5)))
            mx = my = mz = ux = uy = uz = vx = vy = vz = level = level_u = level_v = 0.0
            missing = 0
            for v in range(-1, 2):
                for u in range(-1, 2):
                    r, c = row + v * down, column + u * across
                    c += width if c < 0 else -width if c >= width else 0
                    if math.isnan(
                        points[r, c, 0]
                    ):  # the centre stands in: it lies on the same plane
                        r, c, missing = row, column, missing + 1
                    a, b, d, value = points[r, c, 0], points[r, c, 1], points[r, c, 2], detail[r, c]
                    patch[3 * v + u + 4, 0], patch[3 * v + u + 4, 1], patch[3 * v + u + 4, 2] = (
                        a,
                        b,
                        d,
                    )
                    mx, my, mz, level = mx + a, my + b, mz + d, level + shade[r, c]
                    ux, uy, uz, level_u = ux + u * a, uy + u * b, uz + u * d, level_u + u * value
                    vx, vy, vz, level_v = vx + v * a, vy + v * b, vz + v * d, level_v + v * value
            nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
            area = math.sqrt(nx * nx + ny * ny + nz * nz)
            facing = nx * x + ny * y + nz * z
            # A patch seen edge-on spans a jump in depth rather than a surface.
            if missing > 2 or not abs(facing) > 0.07 * area * distance:
                continue
            scale = 1 / area
            nx, ny, nz, mx, my, mz = nx * scale, ny * scale, nz * scale, mx / 9, my / 9, mz / 9
            squares = 0.0
            for k in range(9):
                squares += (
                    nx * (patch[k, 0] - mx) + ny * (patch[k, 1] - my) + nz * (patch[k, 2] - mz)
                ) ** 2
            if math.isnan(level_u):
                level_u = level_v = 0.0
            wx, wy, wz = (
                level_u * vx - level_v * ux,
                level_u * vy - level_v * uy,
                level_u * vz - level_v * uz,
            )
            sign = -1.0 if facing > 0 else 1.0
            table[count, 0], table[count, 1], table[count, 2] = mx, my, mz
            table[count, NORMAL], table[count, NORMAL + 1] = sign * nx, sign * ny
            table[count, NORMAL + 2] = sign * nz
            table[count, GRADIENT] = (wy * nz - wz * ny) * scale
            table[count, GRADIENT + 1] = (wz * nx - wx * nz) * scale
            table[count, GRADIENT + 2] = (wx * ny - wy * nx) * scale
            table[count, SHADE], table[count, THICKNESS] = level / 9, math.sqrt(squares / 9)
            count += 1
    return table[:count]


def _by_area(surfels: Array, count: int, typical_range: float) -> Array:
    """A sample in which the dense returns next to the sensor do not outweigh the rest."""
    surfels = evenly(surfels, 5 * count)
    squares = np.einsum("ij,ij->i", surfels[:, :3], surfels[:, :3])
    share = np.cumsum(np.minimum(squares, (2 * typical_range) ** 2), dtype=float)
    if not len(share):
        return surfels
    return surfels[np.diff((share * (count / share[-1])).astype(int), prepend=0) > 0]


class RangeImage:
    """An organised scan, deskewed and thinned to about `SURFEL_COLUMNS` columns."""

    def __init__(self, points: Array, shading: Shading) -> None:
        self._points = points = points.reshape(*shading.shade.shape, 3)
        self._shades, self._row_angle = (shading.shade, shading.detail), shading.row_angle
        outline = self._surfels(OUTLINE_STENCIL, max(1, len(points) // 32), points.shape[1] // 80)
        self._typical = (
            float(np.median(np.linalg.norm(outline[:, :3], axis=1))) if len(outline) else 1.0
        )
        flat = outline[:, THICKNESS] < max(0.04, 0.005 * self._typical)
        self._outline = _by_area(outline[flat], SAMPLES, self._typical)

    def _surfels(self, size: float, row_step: int, column_step: int) -> Array:
        steps = np.array([row_step, column_step])
        return _stencil_surfels(self._points, *self._shades, self._row_angle, size, steps)

    def frame(self, sketch: bool) -> Frame:
        """A sketch has a fifth of the surfels: enough to be aligned, not to be aligned to."""
        surfels, typical = self._surfels(STENCIL, 1, 5 if sketch else 1), self._typical
        samples = _by_area(surfels, SAMPLES // (3 if sketch else 1), typical)
        spacing = typical * max(self._row_angle, 2 * np.pi / SURFEL_COLUMNS)
        return Frame(surfels, samples, self._outline, typical, spacing, len(self._points), sketch)
