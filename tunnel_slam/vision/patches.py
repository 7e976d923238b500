"""Lucas-Kanade on patches that are warped as the wall's plane demands.

Along a tunnel a patch grows by a third within a metre. Unwarped, it would follow its sharpest part,
which lies farther off than its centre, and the camera would measure too short a way.
"""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel

HALF, SPACING = 5, 1.5  # samples from a patch's centre to its border, and pixels between them
ARM = HALF * SPACING
STENCIL = ARM * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
LEAST_SHARED = 0.6  # of two patches' slopes
LEAST_CORNER = 0.12  # likewise, in their weaker direction


@kernel
def _sample(image: Array, stencil: Array, x: float, y: float, level: int, patch: Array) -> None:
    """The patch around (x, y) that has this image of `STENCIL`; of zero mean and unit power."""
    shrink, (height, width) = 0.5**level, image.shape
    bend = 2.0**level / (2 * HALF * HALF)
    ux, uy = (
        (stencil[1, 0] - stencil[2, 0]) / (2 * HALF),
        (stencil[1, 1] - stencil[2, 1]) / (2 * HALF),
    )
    vx, vy = (
        (stencil[3, 0] - stencil[4, 0]) / (2 * HALF),
        (stencil[3, 1] - stencil[4, 1]) / (2 * HALF),
    )
    uux = (stencil[1, 0] + stencil[2, 0] - 2 * stencil[0, 0]) * bend
    uuy = (stencil[1, 1] + stencil[2, 1] - 2 * stencil[0, 1]) * bend
    vvx = (stencil[3, 0] + stencil[4, 0] - 2 * stencil[0, 0]) * bend
    vvy = (stencil[3, 1] + stencil[4, 1] - 2 * stencil[0, 1]) * bend
    total = squares = 0.0
    for j in range(-HALF, HALF + 1):
        row_x, row_y = x * shrink + (vx + vvx * j) * j, y * shrink + (vy + vvy * j) * j
        for i in range(-HALF, HALF + 1):
            u = min(max(row_x + (ux + uux * i) * i, 0.0), width - 1.001)
            v = min(max(row_y + (uy + uuy * i) * i, 0.0), height - 1.001)
            c, r, one = np.uint64(u), np.uint64(v), np.uint64(1)
            u, v = u - c, v - r
            top = image[r, c] + u * (image[r, c + one] - image[r, c])
            below = image[r + one, c] + u * (image[r + one, c + one] - image[r + one, c])
            patch[j + HALF, i + HALF] = value = top + v * (below - top)
            total, squares = total + value, squares + value * value
    mean = total / patch.size
    scale = 1 / math.sqrt(max(squares / patch.size - mean * mean, 1e-12))
    for j in range(len(patch)):
        for i in range(len(patch)):
            patch[j, i] = (patch[j, i] - mean) * scale


@kernel
def _compare(first: Array, second: Array) -> tuple[float, float, float, float, float, float]:
    """The tensor of the slopes that both share, their whole energy, and the misfit's gradient."""
    xx = yy = xy = energy = pull_x = pull_y = 0.0
    for j in range(1, 2 * HALF):
        for i in range(1, 2 * HALF):
            a, b = (first[j, i + 1] - first[j, i - 1]) / 2, (first[j + 1, i] - first[j - 1, i]) / 2
            c = (second[j, i + 1] - second[j, i - 1]) / 2
            d = (second[j + 1, i] - second[j - 1, i]) / 2
            xx, yy, xy = xx + a * c, yy + b * d, xy + (a * d + b * c) / 2
            energy += (a * a + b * b + c * c + d * d) / 2
            misfit = (second[j, i] - first[j, i]) / 2
            pull_x, pull_y = pull_x + (a + c) * misfit, pull_y + (b + d) * misfit
    return xx, yy, xy, energy, pull_x, pull_y


@kernel
def align_patches(
    earlier: Array, later: Array, pixels: Array, stencils: Array, found: Array, level: int
) -> Array:
    """Move `found` to where `later` shows the patches around `pixels` of `earlier`.

    The images are at this `level` of their pyramids. `stencils` is where `later` is expected to
    show each `STENCIL`. Returns rows of: alike (0 or 1), corner (0 or 1), and the edge's normal.
    """
    verdicts = np.zeros((len(pixels), 4))
    first, second = np.empty((2, 2 * HALF + 1, 2 * HALF + 1))
    for k in range(len(pixels)):
        stencil, x, y = stencils[k], found[k, 0], found[k, 1]
        across, down = (
            (stencil[1] - stencil[2]) / (2 * HALF),
            (stencil[3] - stencil[4]) / (2 * HALF),
        )
        _sample(earlier, STENCIL, pixels[k, 0], pixels[k, 1], level, first)
        settled = False
        for _ in range(5):
            _sample(later, stencil, x, y, level, second)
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
