"""Lucas-Kanade on patches that are warped as the wall's plane demands.

Along a tunnel a patch grows by a third within a metre. Unwarped, it would follow its sharpest part,
which lies farther off than its centre, and the camera would measure too short a way.
"""

import math

import numpy as np
from numba import njit

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import inlined, kernel

HALF, SPACING = 5, 1.5  # samples from a patch's centre to its border, and pixels between them
ARM = HALF * SPACING
STENCIL = ARM * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
LEAST_SHARED = 0.6  # of two patches' slopes
LEAST_CORNER = 0.12  # likewise, in their weaker direction
SIDE = 2 * HALF + 1
SAMPLES = 128  # of a patch, row by row, and padded to whole vectors
_ORDER = np.arange(SAMPLES, dtype=np.float32).clip(max=SIDE**2 - 1)
ACROSS, DOWN = _ORDER % SIDE - HALF, _ORDER // SIDE - HALF
REAL = (np.arange(SAMPLES) < SIDE**2).astype(np.float32)
INNER = ((np.abs(ACROSS) < HALF) & (np.abs(DOWN) < HALF)).astype(np.float32)
HALVE = np.float32(0.5)
# An image has no NaN, and sums must vectorise. If it were called and not inlined, a fresh kernel
# would sum in another order than a cached one.
summing = njit(error_model="numpy", fastmath=True, forceinline=True)


@summing
def _sample(
    image: Array, stencil: Array, x: float, y: float, level: int, places: Array, patch: Array
) -> None:
    """The patch around (x, y) that has this image of `STENCIL`; of zero mean and unit power."""
    width, pixels = image.shape[1], image.reshape(-1)
    for axis in range(2):
        centre, right, left, below, above = stencil[:, axis]
        start, bend = np.float32((y if axis else x) / (1 << level)), (1 << level) / (2 * HALF**2)
        u, v = np.float32((right - left) / (2 * HALF)), np.float32((below - above) / (2 * HALF))
        uu = np.float32((right + left - 2 * centre) * bend)
        vv = np.float32((below + above - 2 * centre) * bend)
        last = np.float32(image.shape[1 - axis] - 1.001)
        for k in range(SAMPLES):
            place = start + (u + uu * ACROSS[k]) * ACROSS[k] + (v + vv * DOWN[k]) * DOWN[k]
            places[axis, k] = min(max(place, np.float32(0)), last)
    for k in range(SAMPLES):
        column, row = np.uint32(places[0, k]), np.uint32(places[1, k])
        u, v = places[0, k] - np.float32(column), places[1, k] - np.float32(row)
        at, under, one = np.uint64(row * width + column), np.uint64(width), np.uint64(1)
        top = pixels[at] + u * (pixels[at + one] - pixels[at])
        bottom = pixels[at + under] + u * (pixels[at + under + one] - pixels[at + under])
        patch[k] = top + v * (bottom - top)
    mean = squares = np.float32(0)
    for k in range(SAMPLES):
        mean += patch[k] * REAL[k] * np.float32(SIDE**-2.0)
    for k in range(SAMPLES):
        squares += (patch[k] - mean) * (patch[k] - mean) * REAL[k]
    scale = np.float32(1 / math.sqrt(max(float(squares) / SIDE**2, 1e-12)))
    for k in range(SAMPLES):
        patch[k] = (patch[k] - mean) * scale


@summing
def _compare(first: Array, second: Array) -> tuple[float, float, float, float, float, float]:
    """The tensor of the slopes that both share, their whole energy, and the misfit's gradient."""
    xx = yy = xy = energy = pull_x = pull_y = np.float32(0)
    for k in range(SIDE, SIDE + 104):  # past the last inner sample
        half = HALVE * INNER[k]
        a, b = (first[k + 1] - first[k - 1]) * half, (first[k + SIDE] - first[k - SIDE]) * half
        c, d = (second[k + 1] - second[k - 1]) * half, (second[k + SIDE] - second[k - SIDE]) * half
        xx, yy, xy = xx + a * c, yy + b * d, xy + (a * d + b * c) * HALVE
        energy += (a * a + b * b + c * c + d * d) * HALVE
        misfit = (second[k] - first[k]) * HALVE
        pull_x, pull_y = pull_x + (a + c) * misfit, pull_y + (b + d) * misfit
    return float(xx), float(yy), float(xy), float(energy), float(pull_x), float(pull_y)


@inlined
def _step(stencil: Array, arm: int) -> tuple[float, float]:
    """From one sample to the next, along this arm."""
    x, y = stencil[arm, 0] - stencil[arm + 1, 0], stencil[arm, 1] - stencil[arm + 1, 1]
    return x / (2 * HALF), y / (2 * HALF)


@kernel
def align_patches(
    earlier: Array, later: Array, pixels: Array, stencils: Array, found: Array, level: int
) -> Array:
    """Move `found` to where `later` shows the patches around `pixels` of `earlier`.

    The images are at this `level` of their pyramids. `stencils` is where `later` is expected to
    show each `STENCIL`. Returns rows of: alike (0 or 1), corner (0 or 1), and the edge's normal.
    """
    verdicts = np.zeros((len(pixels), 4))
    first, second = np.empty(SAMPLES, np.float32), np.empty(SAMPLES, np.float32)
    places, square = np.empty((2, SAMPLES), np.float32), STENCIL.copy()
    for k in range(len(pixels)):
        stencil, x, y = stencils[k], found[k, 0], found[k, 1]
        across, down = _step(stencil, 1), _step(stencil, 3)
        _sample(
            earlier,
            square,
            np.float64(pixels[k, 0]),
            np.float64(pixels[k, 1]),
            level,
            places,
            first,
        )
        settled = False
        for _ in range(5):
            _sample(later, stencil, x, y, level, places, second)
            xx, yy, xy, energy, pull_x, pull_y = _compare(first, second)
            # On noise, or along an edge, a patch would only echo where it was started. So only the
            # structure that both share counts, and in other directions the step is damped.
            damping = 0.1 * energy + max(0.5 * energy - xx - yy, 0.0) + 1e-9
            a, d = max(xx, 0.0) + damping, max(yy, 0.0) + damping
            scale = 2.0**level / max(a * d - xy * xy, 0.1 * a * d)
            u, v = (xy * pull_y - d * pull_x) * scale, (xy * pull_x - a * pull_y) * scale
            x, y = x + u * across[0] + v * down[0], y + u * across[1] + v * down[1]
            if settled := u * u + v * v < (0.02 + 0.25 * level) ** 2 or xx + yy < 0.1 * energy:
                break
        if xx + yy > LEAST_SHARED * energy and (settled or u * u + v * v < 0.04 * 4**level):
            found[k, 0], found[k, 1] = x, y
            angle = math.atan2(2 * xy, xx - yy) / 2
            c, s = math.cos(angle), math.sin(angle)
            nx, ny = c * down[1] - s * across[1], s * across[0] - c * down[0]
            weakest = (xx + yy) / 2 - math.hypot((xx - yy) / 2, xy)
            verdicts[k, 0], verdicts[k, 1] = 1, weakest > LEAST_CORNER * energy
            verdicts[k, 2], verdicts[k, 3] = nx / math.hypot(nx, ny), ny / math.hypot(nx, ny)
    return verdicts
