"""The kernels that compare matched surfels."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.tracking.surfels import NORMAL, SHADE, THICKNESS

RANGE_NOISE = 0.015  # metres
ANGLE_NOISE, LOOSE_ANGLE_NOISE = 0.0007, 0.002  # radians, in an organised and any other cloud
SKEW = 0.005  # radians, in a cloud that could not be deskewed
SAMPLING_NOISE = 0.1  # metres; two unorganised clouds never sample a surface at the same places


@kernel
def _back(rotation: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    """A vector of the target's frame in the source's."""
    return (
        rotation[0, 0] * x + rotation[1, 0] * y + rotation[2, 0] * z,
        rotation[0, 1] * x + rotation[1, 1] * y + rotation[2, 1] * z,
        rotation[0, 2] * x + rotation[1, 2] * y + rotation[2, 2] * z,
    )


@kernel
def _plane_terms(
    source: Array, moved: Array, target: Array, matches: Array, rotation: Array
) -> Array:
    """A row a surfel: six Jacobian entries, the distance to the plane (or inf), its variance."""
    terms = np.full((len(source), 8), np.inf)
    for i in range(len(source)):
        j = matches[i]
        if j >= len(target):
            continue
        x, y, z = _back(rotation, target[j, NORMAL], target[j, NORMAL + 1], target[j, NORMAL + 2])
        a, b, c = source[i, NORMAL], source[i, NORMAL + 1], source[i, NORMAL + 2]
        agreement = x * a + y * b + z * c
        if x * x + y * y + z * z < 0.5 or (a * a + b * b + c * c > 0.5 and abs(agreement) < 0.5):
            continue
        if abs(agreement) > 0.9:  # the mean normal is exact on a curved wall
            sign = math.copysign(1.0, agreement)
            scale = 1 / math.sqrt(2 + 2 * abs(agreement))
            x, y, z = (x + sign * a) * scale, (y + sign * b) * scale, (z + sign * c) * scale
        a, b, c = moved[i, 0] - target[j, 0], moved[i, 1] - target[j, 1], moved[i, 2] - target[j, 2]
        u, v, w = _back(rotation, a, b, c)
        a, b, c = source[i, 0], source[i, 1], source[i, 2]
        terms[i, 0], terms[i, 1], terms[i, 2] = b * z - c * y, c * x - a * z, a * y - b * x
        terms[i, 3], terms[i, 4], terms[i, 5], terms[i, 6] = x, y, z, x * u + y * v + z * w
        terms[i, 7] = RANGE_NOISE**2 + source[i, THICKNESS] ** 2 + target[j, THICKNESS] ** 2
    return terms


@kernel
def wall_system(
    source: Array,
    moved: Array,
    target: Array,
    matches: Array,
    rotation: Array,
    slack: float,
    organised: bool,
) -> tuple[Array, Array]:
    """13 x 6: the Hessian, the scatter of the pulls and the gradient; and each plane distance.

    `moved` is the source's positions in the target's frame. An unorganised cloud may be badly
    skewed or not at all, so its residuals themselves say how far off an inlier may be.
    """
    terms = _plane_terms(source, moved, target, matches, rotation)
    rows = np.flatnonzero(np.isfinite(terms[:, 6]))
    square_ranges = source[:, 0] ** 2 + source[:, 1] ** 2 + source[:, 2] ** 2
    spreads = terms[:, 7] + (ANGLE_NOISE if organised else SKEW) ** 2 * square_ranges
    loose = SAMPLING_NOISE**2 + LOOSE_ANGLE_NOISE**2 * square_ranges
    variances = spreads if organised else terms[:, 7] + loose
    tightness = 1.0
    if len(rows) and not organised:
        tightness = min(max(np.median(terms[rows, 6] ** 2 / spreads[rows]) / 0.455, 0.04), 1.0)
    system, allowance = np.zeros((13, 6)), (0.3 * slack) ** 2
    for i in rows:
        off = terms[i, 6] ** 2 / (9 * (tightness * spreads[i] + allowance))
        weight = 1 / ((1 + off) ** 2 * (variances[i] + allowance))
        pull = weight * terms[i, 6]
        for m in range(6):
            system[12, m] += pull * terms[i, m]
            for n in range(6):
                system[m, n] += weight * terms[i, m] * terms[i, n]
                system[6 + m, n] += pull * pull * terms[i, m] * terms[i, n]
    return system, terms[:, 6]


@kernel
def moved_along(surfels: Array, flow: Array, transform: Array, shifts: Array) -> Array:
    """The surfels' positions after each shift along `flow`, in the target's frame."""
    moved = np.empty((len(shifts), len(surfels), 3), np.float32)
    for i in range(len(surfels)):
        for axis in range(3):
            a, b, c = transform[axis, 0], transform[axis, 1], transform[axis, 2]
            start = a * surfels[i, 0] + b * surfels[i, 1] + c * surfels[i, 2] + transform[axis, 3]
            heading = a * flow[i, 0] + b * flow[i, 1] + c * flow[i, 2]
            for k in range(len(shifts)):
                moved[k, i, axis] = start + shifts[k] * heading
    return moved.reshape(-1, 3)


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
    """3 x N: both slopes along `flow`, the source's first, and the residual; zero if unmatched.

    `vector` is the column of the normal or of the gradient. `moved` may hold the source's
    positions several times over, shifted.
    """
    terms = np.zeros((3, len(moved)))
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
            terms[0, k] = a * flow[i, 0] + b * flow[i, 1] + c * flow[i, 2]
            terms[1, k] = x * flow[i, 0] + y * flow[i, 1] + z * flow[i, 2]
            terms[2, k] = ((x + a) * u + (y + b) * v + (z + c) * w) / 2
            if vector != NORMAL:
                terms[2, k] += target[j, SHADE] - source[i, SHADE]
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
