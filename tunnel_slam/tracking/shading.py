"""An organised scan's reflectivity, without the beams' gains and the lighting."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel, log_reflectivity
from tunnel_slam.sensors import Scan
from tunnel_slam.tracking.surfels import SURFEL_COLUMNS

HIGH_PASS = math.radians(13)
MAST = 0.7  # metres; the shade of anything nearer would bleed into the walls behind it
RANGE_STEP = 0.02  # share of the range; a neighbour that differs more is on another surface


@kernel
def _thinned_reflectivity(points: Array, reflectivity: Array, stride: int) -> Array:
    """Every so many columns, averaged along its surface; NaN for a miss or the mast."""
    height, width = reflectivity.shape
    means, reach = np.empty((height, width // stride), np.float32), max(stride // 2, 1)
    for row in range(height):
        for column in range(0, width, stride):
            x, y, z = points[row, column, 0], points[row, column, 1], points[row, column, 2]
            total = count = np.float32(0)
            square = x * x + y * y + z * z
            last = min(column + reach + 1, width) if square > MAST**2 else 0
            for beside in range(max(column - reach, 0), last):
                x, y, z = points[row, beside, 0], points[row, beside, 1], points[row, beside, 2]
                if abs(x * x + y * y + z * z - square) < 2 * RANGE_STEP * square:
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


@dataclass(frozen=True)
class Shading:
    """Images of every `stride`-th column of an organised scan."""

    row_angle: float
    stride: int
    shade: Array
    detail: Array


def shading_of(scan: Scan, row_angle: float) -> Shading:
    height, width = scan.points.shape[:2]
    stride = next(k for k in range(max(width // SURFEL_COLUMNS, 1), 0, -1) if width % k == 0)
    shades = (np.zeros((height, width // stride), np.float32),) * 2
    if scan.reflectivity is not None:
        thinned = _thinned_reflectivity(scan.points, scan.reflectivity, stride)
        if (logarithm := log_reflectivity(thinned)) is not None:
            shades = _shades(logarithm, np.isfinite(thinned), row_angle)
    return Shading(row_angle, stride, *shades)
