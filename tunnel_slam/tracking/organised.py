"""The fast path: surfels from a spinning LiDAR's range image."""

import math

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly, kernel, log_reflectivity
from tunnel_slam.sensors import Scan
from tunnel_slam.tracking.beams import BeamLayout
from tunnel_slam.tracking.deskew import SweepMotion, deskew
from tunnel_slam.tracking.surfels import COLUMNS, GRADIENT, NORMAL, SHADE, THICKNESS, Frame

SURFEL_COLUMNS = 512  # surfels a beam
STENCIL, OUTLINE_STENCIL = 0.06, 0.25  # metres from a surfel's centre to its edge
HIGH_PASS = math.radians(13)
SAMPLES = 2500
MAST = 0.7  # metres; the shade of anything nearer would bleed into the walls behind it


@kernel
def _thinned_reflectivity(points: Array, reflectivity: Array, stride: int) -> Array:
    """Every so many columns, each the mean of the returns around it."""
    height, width = reflectivity.shape
    means, reach = np.empty((height, width // stride), np.float32), max(stride // 2, 1)
    for row in range(height):
        for column in range(0, width, stride):
            total = count = np.float32(0)
            for beside in range(max(column - reach, 0), min(column + reach + 1, width)):
                if abs(points[row, beside, 0]) > 0:
                    total, count = total + reflectivity[row, beside], count + np.float32(1)
            means[row, column // stride] = total / count
    return means


def _beam_gains(logarithm: Array, seen: Array) -> Array:
    """Each beam's log gain, from the median step between it and the next."""
    both = (seen[1:] & seen[:-1])[:, ::3]
    steps = np.sort(np.where(both, np.diff(logarithm[:, ::3], axis=0), np.inf), axis=1)
    counts = both.sum(1, keepdims=True)
    # Reflectivity is quantised, so the median alone is too: average the middle half.
    middle = np.take_along_axis(steps, (counts * np.linspace(0.25, 0.75, 33)).astype(int), axis=1)
    profile = np.cumsum([0, *np.where(counts > 20, middle, 0).mean(1)], dtype=np.float32)[:, None]
    return profile - cv2.GaussianBlur(
        profile, (1, 0), 0.1, sigmaY=6, borderType=cv2.BORDER_REPLICATE
    )


def _shades(logarithm: Array, seen: Array, row_angle: float) -> tuple[Array, Array]:
    """Log reflectivity without the beams' gains, and its high-pass, which is NaN near a border.

    High-passing takes out the fall-off with range and incidence, and a second pass its curvature.
    """
    column_angle = 2 * np.pi / seen.shape[1]
    window = (round(HIGH_PASS / column_angle) | 1, max(5, round(HIGH_PASS / row_angle) | 1))
    mask = seen.astype(np.float32)
    cover = cv2.blur(mask, window, borderType=cv2.BORDER_CONSTANT)
    scale = mask / np.maximum(cover, 1e-3)
    shade = (logarithm - _beam_gains(logarithm, seen)) * mask
    detail = shade - cv2.blur(shade, window, borderType=cv2.BORDER_CONSTANT) * scale
    detail -= cv2.blur(detail, window, borderType=cv2.BORDER_CONSTANT) * scale
    detail[(cover < 0.75) | ~seen] = np.nan
    return shade, detail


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

    def __init__(
        self, scan: Scan, layout: BeamLayout, motion: SweepMotion, ranges: tuple[float, float]
    ) -> None:
        scan, width = layout.destagger(scan), scan.points.shape[1]
        stride = next(k for k in range(max(width // SURFEL_COLUMNS, 1), 0, -1) if width % k == 0)
        self._points = points = deskew(scan, motion, ranges, stride).reshape(-1, width // stride, 3)
        self._row_angle = layout.row_angle
        self._shades = (np.zeros(points.shape[:2], np.float32),) * 2
        if scan.reflectivity is not None:
            logarithm = log_reflectivity(
                _thinned_reflectivity(scan.points, scan.reflectivity, stride)
            )
            if logarithm is not None:
                seen = np.square(points) @ np.ones(3, np.float32) > MAST**2
                self._shades = _shades(logarithm, seen, layout.row_angle)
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
