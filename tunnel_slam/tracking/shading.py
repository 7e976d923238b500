"""An organised scan's reflectivity, without the beams' gains and the lighting."""

import math
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel, log_reflectivity
from tunnel_slam.sensors import Scan
from tunnel_slam.tracking.surfels import SURFEL_COLUMNS

F32 = np.float32
HIGH_PASS = math.radians(13)
MAST = 0.7  # metres; the shade of anything nearer would bleed into the walls behind it
RANGE_STEP = 0.02  # share of the range; a neighbour that differs more is on another surface


@kernel
def _thinned_reflectivity(points: Array, reflectivity: Array, stride: int) -> Array:
    """Every so many columns, averaged along its surface; NaN for a miss or the mast."""
    height, width = reflectivity.shape
    means, reach = np.empty((height, width // stride), np.float32), max(stride // 2, 1)
    squares, shades = np.full(width + 2 * reach, np.nan, F32), np.zeros(width + 2 * reach, F32)
    totals, counts = np.empty(width, F32), np.empty(width, F32)
    for row in range(height):  # in loops over whole rows, which vectorise
        xyz, own, line = points[row].reshape(-1), squares[reach:], shades[reach:]
        for i in range(width):
            own[i] = xyz[3 * i] ** 2 + xyz[3 * i + 1] ** 2 + xyz[3 * i + 2] ** 2
        for i in range(width):
            line[i], totals[i], counts[i] = reflectivity[row, i], 0, 0
        for shift in range(2 * reach + 1):
            beside, shade = squares[shift:], shades[shift:]
            for i in range(width):
                value, alike = shade[i], abs(beside[i] - own[i]) < F32(2 * RANGE_STEP) * own[i]
                totals[i] += value if alike else F32(0)
                counts[i] += F32(alike & (own[i] > F32(MAST**2)))
        for i in range(width // stride):
            k = np.uint64(i * stride)
            means[row, i] = totals[k] / counts[k] if counts[k] else np.nan
    return means


@kernel
def _beam_steps(logarithm: Array, seen: Array) -> Array:
    """From each beam to the next, in every third column; inf where either saw nothing."""
    steps = np.empty((len(seen) - 1, (seen.shape[1] + 2) // 3), F32)
    for row in range(len(steps)):
        for i in range(steps.shape[1]):
            step = logarithm[row + 1, 3 * i] - logarithm[row, 3 * i]
            steps[row, i] = step if seen[row + 1, 3 * i] & seen[row, 3 * i] else F32(np.inf)
    return steps


@kernel
def _summed_steps(ordered: Array) -> Array:
    """Reflectivity is quantised, so a median step is too: this averages the middle half."""
    profile = np.zeros((len(ordered) + 1, 1), F32)
    for row in range(len(ordered)):
        count, total = ordered.shape[1], 0.0
        while count and ordered[row, count - 1] == np.inf:
            count -= 1
        for k in range(33 if count > 20 else 0):
            total += ordered[row, count * (16 + k) // 64]
        profile[row + 1, 0] = profile[row, 0] + total / 33
    return profile


def _beam_gains(logarithm: Array, seen: Array) -> Array:
    """Each beam's log gain, from the usual step between it and the next."""
    profile = _summed_steps(np.sort(_beam_steps(logarithm, seen)))
    return profile - cv2.GaussianBlur(
        profile, (1, 0), 0.1, sigmaY=6, borderType=cv2.BORDER_REPLICATE
    )


@kernel
def _less_blur(image: Array, blurred: Array, cover: Array, seen: Array, least: float) -> Array:
    """The image less its mean over what was seen. With a `least` cover, NaN where it has less."""
    detail, blank = np.empty_like(image), F32(np.nan if least else 0)
    for row in range(len(image)):
        for i in range(image.shape[1]):
            value = image[row, i] - blurred[row, i] / max(cover[row, i], F32(1e-3))
            detail[row, i] = value if seen[row, i] & (cover[row, i] >= F32(least)) else blank
    return detail


def _shades(logarithm: Array, seen: Array, row_angle: float) -> tuple[Array, Array]:
    """Log reflectivity without the beams' gains, and its high-pass, which is NaN near a border.

    High-passing takes out the fall-off with range and incidence, and a second pass its curvature.
    """
    column_angle = 2 * np.pi / seen.shape[1]
    window = (round(HIGH_PASS / column_angle) | 1, max(5, round(HIGH_PASS / row_angle) | 1))
    blur = partial(cv2.blur, ksize=window, borderType=cv2.BORDER_CONSTANT)
    cover = blur(mask := seen.astype(F32))
    detail = shade = (logarithm - _beam_gains(logarithm, seen)) * mask
    for least_cover in (0.0, 0.75):
        detail = _less_blur(detail, blur(detail), cover, seen, least_cover)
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
