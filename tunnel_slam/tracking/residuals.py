"""The kernels that compare matched surfels."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import inlined, kernel, quantile
from tunnel_slam.tracking.surfels import NORMAL, SHADE, THICKNESS

RANGE_NOISE = 0.015  # metres
ANGLE_NOISE, LOOSE_ANGLE_NOISE = 0.0007, 0.002  # radians, in an organised and any other cloud
SKEW = 0.005  # radians, in a cloud that could not be deskewed
SAMPLING_NOISE = 0.1  # metres; two unorganised clouds never sample a surface at the same places


@inlined
def turned_back(rotation: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    """A vector of the target's frame in the source's."""
    return (
        rotation[0, 0] * x + rotation[1, 0] * y + rotation[2, 0] * z,
        rotation[0, 1] * x + rotation[1, 1] * y + rotation[2, 1] * z,
        rotation[0, 2] * x + rotation[1, 2] * y + rotation[2, 2] * z,
    )


@inlined
def _partners(target: Array, matches: Array, vector: int, scalar: int) -> Array:
    """By columns: each match's position, vector and scalar; zeros if there is none.

    A loop that only fetches lets the cache misses overlap, and the arithmetic vectorise.
    """
    partners = np.zeros((7, len(matches)), np.float32)
    for i in range(len(matches)):
        if matches[i] < len(target):
            j = np.uint64(matches[i])
            for axis in range(3):
                partners[axis, i] = target[j, axis]
                partners[3 + axis, i] = target[j, np.uint64(vector + axis)]
            partners[6, i] = target[j, np.uint64(scalar)]
    return partners


@kernel
def _plane_terms(
    source: Array, moved: Array, target: Array, matches: Array, rotation: Array
) -> tuple[Array, Array, Array]:
    """Each surfel's distance to its partner's plane, or inf. And for each that has one: six
    Jacobian entries and that distance; the variance of the two surfaces, and the square range.
    """
    partners, count = _partners(target, matches, NORMAL, THICKNESS), 0
    distances = np.full(len(source), np.inf)
    terms, noise = np.empty((len(source), 7)), np.empty((len(source), 2))
    for i in range(len(source)):
        x, y, z = turned_back(rotation, partners[3, i], partners[4, i], partners[5, i])
        a, b, c = source[i, NORMAL], source[i, NORMAL + 1], source[i, NORMAL + 2]
        agreement = x * a + y * b + z * c
        if x * x + y * y + z * z < 0.5 or (a * a + b * b + c * c > 0.5 and abs(agreement) < 0.5):
            continue
        if abs(agreement) > 0.9:  # the mean normal is exact on a curved wall
            sign = math.copysign(1.0, agreement)
            scale = 1 / math.sqrt(2 + 2 * abs(agreement))
            x, y, z = (x + sign * a) * scale, (y + sign * b) * scale, (z + sign * c) * scale
        a, b = moved[i, 0] - partners[0, i], moved[i, 1] - partners[1, i]
        u, v, w = turned_back(rotation, a, b, moved[i, 2] - partners[2, i])
        a, b, c, k = source[i, 0], source[i, 1], source[i, 2], np.uint64(count)
        terms[k, 0], terms[k, 1], terms[k, 2] = b * z - c * y, c * x - a * z, a * y - b * x
        terms[k, 3], terms[k, 4], terms[k, 5] = x, y, z
        terms[k, 6] = distances[i] = x * u + y * v + z * w
        noise[k, 0] = RANGE_NOISE**2 + source[i, THICKNESS] ** 2 + partners[6, i] ** 2
        noise[k, 1], count = a * a + b * b + c * c, count + 1
    return distances, terms[:count], noise[:count]


@kernel
def _weighted(
    terms: Array, spreads: Array, variances: Array, tightness: float, allowance: float
) -> Array:
    """A row a surfel: the Jacobian times its weight, and times its pull."""
    rows = np.empty((2, len(terms), 6))
    for i in range(len(terms)):
        off = terms[i, 6] ** 2 / (9 * (tightness * spreads[i] + allowance))
        weight = robust_weight(off) / (variances[i] + allowance)
        for m in range(6):
            rows[0, i, m], rows[1, i, m] = weight * terms[i, m], weight * terms[i, 6] * terms[i, m]
    return rows


def wall_system(
    source: Array,
    moved: Array,
    target: Array,
    matches: Array,
    rotation: Array,
    slack: float,
    organised: bool,
) -> tuple[Array, Array, Array, int]:
    """The Hessian beside the gradient, 6 x 7; the pulls; each plane distance; the matches' count.

    `moved` is the source's positions in the target's frame. An unorganised cloud may be badly
    skewed or not at all, so its residuals themselves say how far off an inlier may be.
    """
    distances, terms, noise = _plane_terms(source, moved, target, matches, rotation)
    spreads = variances = noise @ (1.0, (ANGLE_NOISE if organised else SKEW) ** 2)
    tightness = 1.0
    if len(terms) and not organised:
        variances = noise @ (1.0, LOOSE_ANGLE_NOISE**2) + SAMPLING_NOISE**2
        tightness = min(max(quantile(np.square(terms[:, 6]) / spreads) / 0.455, 0.04), 1.0)
    weighted, pulls = _weighted(terms, spreads, variances, tightness, (0.3 * slack) ** 2)
    return weighted.T @ terms, pulls, distances, len(terms)


@kernel
def moved_by(transform: Array, rows: Array, translating: bool) -> Array:
    """The first three columns in the target's frame; in a tenth of the time of `apply`."""
    moved = np.empty((len(rows), 3), np.float32)
    for i in range(len(rows)):
        x, y, z = rows[i, 0], rows[i, 1], rows[i, 2]
        for axis in range(3):
            turned = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z
            moved[i, axis] = turned + translating * transform[axis, 3]
    return moved


@kernel
def moved_along(surfels: Array, flow: Array, transform: Array, shifts: Array) -> Array:
    """The surfels' positions after each shift along `flow`, in the target's frame."""
    starts = moved_by(transform, surfels, np.bool_(True)).reshape(-1)
    headings = moved_by(transform, flow, np.bool_(False)).reshape(-1)
    moved = np.empty((len(shifts), len(starts)), np.float32)
    for k in range(len(shifts)):
        shift = np.float32(shifts[k])
        for i in range(len(starts)):
            moved[k, i] = starts[i] + shift * headings[i]
    return moved.reshape(-1, 3)


@kernel
def cue_terms(
    source: Array,
    flow: Array,
    moved: Array,
    target: Array,
    matches: Array,
    transform: Array,
    vector: int,
) -> Array:
    """3 x N: both slopes along `flow`, the source's first, and the residual; zero if unmatched.

    `vector` is the column of the normal or of the gradient. `moved` may hold the source's
    positions several times over, shifted.
    """
    own = moved_by(transform, source[:, vector:].copy(), np.bool_(False))
    flow, terms = moved_by(transform, flow, np.bool_(False)), np.zeros((3, len(moved)), np.float32)
    partners, half = _partners(target, matches, vector, SHADE), np.float32(0.5)
    for start in range(0, len(moved), max(len(source), 1)):
        for i in range(len(source)):
            k = np.uint64(start + i)
            if matches[k] >= len(target):
                continue
            a, b, c = own[i, 0], own[i, 1], own[i, 2]
            x, y, z = partners[3, k], partners[4, k], partners[5, k]
            if vector == NORMAL and x * a + y * b + z * c < 0:
                x, y, z = -x, -y, -z
            terms[0, k] = a * flow[i, 0] + b * flow[i, 1] + c * flow[i, 2]
            terms[1, k] = x * flow[i, 0] + y * flow[i, 1] + z * flow[i, 2]
            u, v = moved[k, 0] - partners[0, k], moved[k, 1] - partners[1, k]
            off = half * ((x + a) * u + (y + b) * v + (z + c) * (moved[k, 2] - partners[2, k]))
            terms[2, k] = off if vector == NORMAL else off + partners[6, k] - source[i, SHADE]
    return terms


@register_jitable
def robust_weight(square: Any) -> Any:
    """Geman-McClure, of a residual's square in scales: what lies a few off has no pull at all."""
    return 1 / (1 + square) ** 2


def robust_weights(residuals: Array, scale: Array | float) -> Array:
    return robust_weight(np.square(residuals / scale))
