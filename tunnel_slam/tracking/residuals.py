"""The kernels that compare matched surfels."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.tracking.surfels import NORMAL, SHADE, THICKNESS

RANGE_NOISE = 0.015  # metres
# Radians, for errors of beam angle and deskewing. Unorganised clouds seldom have times at all.
ANGLE_NOISE, UNORGANISED_ANGLE_NOISE = 0.002, 0.005
CLUTTER = 0.35  # thickness, as a share of the spacing


@kernel
def _back(rotation: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    """A vector of the target's frame in the source's."""
    return (
        rotation[0, 0] * x + rotation[1, 0] * y + rotation[2, 0] * z,
        rotation[0, 1] * x + rotation[1, 1] * y + rotation[2, 1] * z,
        rotation[0, 2] * x + rotation[1, 2] * y + rotation[2, 2] * z,
    )


@kernel
def _add_row(
    system: Array,
    row: Array,
    point: Array,
    x: float,
    y: float,
    z: float,
    residual: float,
    weight: float,
) -> None:
    """Add a distance along (x, y, z) to the Hessian, the scatter of the pulls and the gradient."""
    a, b, c = point[0], point[1], point[2]
    row[0], row[1], row[2], row[3], row[4], row[5] = (
        b * z - c * y,
        c * x - a * z,
        a * y - b * x,
        x,
        y,
        z,
    )
    pull = weight * residual
    for m in range(6):
        system[12, m] += pull * row[m]
        for n in range(6):
            system[m, n] += weight * row[m] * row[n]
            system[6 + m, n] += pull * pull * row[m] * row[n]


@kernel
def wall_system(
    source: Array,
    moved: Array,
    target: Array,
    matches: Array,
    rotation: Array,
    slack: float,
    spacing: float,
) -> tuple[Array, Array]:
    """The 13 x 6 normal equations of `_add_row`, and each surfel's distance to its plane.

    `moved` is the source's positions in the target's frame. `spacing` is 0 for an organised
    scan; in any other, surfels too thick to be a surface (poles, foliage) are matched point to
    point. Unmatched distances are infinite.
    """
    system, row, distances = np.zeros((13, 6)), np.empty(6), np.full(len(source), np.inf)
    angle_noise = UNORGANISED_ANGLE_NOISE if spacing else ANGLE_NOISE
    for i in range(len(source)):
        j = matches[i]
        if j >= len(target):
            continue
        point = source[i]
        u, v, w = _back(
            rotation,
            moved[i, 0] - target[j, 0],
            moved[i, 1] - target[j, 1],
            moved[i, 2] - target[j, 2],
        )
        variance = RANGE_NOISE**2 + angle_noise**2 * (point[0] ** 2 + point[1] ** 2 + point[2] ** 2)
        variance += point[THICKNESS] ** 2 + target[j, THICKNESS] ** 2 + (0.3 * slack) ** 2
        if spacing and min(point[THICKNESS], target[j, THICKNESS]) > CLUTTER * spacing:
            weight = 1 / (1 + (u * u + v * v + w * w) / (12 * variance)) ** 2 / variance
            _add_row(system, row, point, 1.0, 0.0, 0.0, u, weight)
            _add_row(system, row, point, 0.0, 1.0, 0.0, v, weight)
            _add_row(system, row, point, 0.0, 0.0, 1.0, w, weight)
            continue
        x, y, z = _back(rotation, target[j, NORMAL], target[j, NORMAL + 1], target[j, NORMAL + 2])
        a, b, c = point[NORMAL], point[NORMAL + 1], point[NORMAL + 2]
        agreement = x * a + y * b + z * c
        if x * x + y * y + z * z < 0.5 or (a * a + b * b + c * c > 0.5 and abs(agreement) < 0.5):
            continue
        if abs(agreement) > 0.9:  # the mean normal is exact on a curved wall
            sign = math.copysign(1.0, agreement)
            scale = 1 / math.sqrt(2 + 2 * abs(agreement))
            x, y, z = (x + sign * a) * scale, (y + sign * b) * scale, (z + sign * c) * scale
        distances[i] = distance = x * u + y * v + z * w
        weight = 1 / (1 + distance**2 / (9 * variance)) ** 2 / variance
        _add_row(system, row, point, x, y, z, distance, weight)
    return system, distances


@kernel
def cue_terms(
    source: Array,
    flow: Array,
    moved: Array,
    target: Array,
    matches: Array,
    rotation: Array,
    vector: int,
) -> Array:
    """Rows of (source's slope, target's slope, residual) along `flow`; zero where unmatched.

    `vector` is the column of the normal or of the gradient. `moved` may hold the source's
    positions several times over, shifted.
    """
    terms = np.zeros((len(moved), 3))
    for start in range(0, len(moved), max(len(source), 1)):
        for i in range(len(source)):
            k = start + i
            j = matches[k]
            if j >= len(target):
                continue
            x, y, z = _back(
                rotation, target[j, vector], target[j, vector + 1], target[j, vector + 2]
            )
            a, b, c = source[i, vector], source[i, vector + 1], source[i, vector + 2]
            if vector == NORMAL and x * a + y * b + z * c < 0:
                x, y, z = -x, -y, -z
            u, v, w = _back(
                rotation,
                moved[k, 0] - target[j, 0],
                moved[k, 1] - target[j, 1],
                moved[k, 2] - target[j, 2],
            )
            terms[k, 0] = a * flow[i, 0] + b * flow[i, 1] + c * flow[i, 2]
            terms[k, 1] = x * flow[i, 0] + y * flow[i, 1] + z * flow[i, 2]
            terms[k, 2] = ((x + a) * u + (y + b) * v + (z + c) * w) / 2
            if vector != NORMAL:
                terms[k, 2] += target[j, SHADE] - source[i, SHADE]
    return terms


@kernel
def lighting_terms(source: Array, target: Array, matches: Array, rotation: Array) -> Array:
    """For each match: the change in log incidence cosine, the change in log range, and 1."""
    terms = np.zeros((len(source), 3))
    for i in range(len(source)):
        j = matches[i]
        if j >= len(target):
            continue
        x, y, z = _back(rotation, target[j, NORMAL], target[j, NORMAL + 1], target[j, NORMAL + 2])
        x, y, z = x + source[i, NORMAL], y + source[i, NORMAL + 1], z + source[i, NORMAL + 2]
        a, b, c = _back(rotation, target[j, 0], target[j, 1], target[j, 2])
        u, v, w = source[i, 0], source[i, 1], source[i, 2]
        there, here = math.sqrt(a * a + b * b + c * c), math.sqrt(u * u + v * v + w * w)
        facing_there, facing_here = (
            abs(x * a + y * b + z * c) / there,
            abs(x * u + y * v + z * w) / here,
        )
        terms[i, 0] = math.log(max(facing_there, 0.2) / max(facing_here, 0.2))
        terms[i, 1], terms[i, 2] = math.log(there / here), 1.0
    return terms


def robust_weights(residuals: Array, scale: Array | float) -> Array:
    """Geman-McClure: what lies a few scales off has no pull at all."""
    return 1 / np.square(1 + np.square(residuals / scale))
