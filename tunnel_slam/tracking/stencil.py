"""Fits a surfel to three by three pixels of a range image, for a block of pixels at a time.

The blocks have a fixed size and the arithmetic has no branch, so that it compiles to vector code.
"""

import math

import numpy as np
from numpy import float32, uint64

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import inlined, kernel
from tunnel_slam.tracking.surfels import COLUMNS, GRADIENT, NORMAL, SHADE, THICKNESS

BLOCK = 64
X, Y, Z, BRIGHTNESS, DETAIL = range(5)  # the channels of a patch
CENTRE = 4  # of its nine pixels
DUST = float32(0.75)  # a neighbour at less than this share of the range is not on the surface
EDGE_ON = float32(0.07)  # cosine
MOST_MISSING = 2
ZERO, ONE, NINTH = float32(0), float32(1), float32(1 / 9)


@inlined
def _gather(
    images: tuple[Array, Array, Array],
    rows: Array,
    columns: Array,
    sizes: tuple[float, float],
    patches: Array,
) -> None:
    """`sizes` are the stencil's steps down and across, in pixels at a range of one metre."""
    height, width = images[1].shape
    points, shade, detail = images[0].reshape(-1), images[1].reshape(-1), images[2].reshape(-1)
    for i in range(BLOCK):
        at = uint64(3 * (rows[i] * width + columns[i]))
        patches[X, 0, i] = points[at] ** 2 + points[at + uint64(1)] ** 2
        patches[X, 0, i] += points[at + uint64(2)] ** 2
    for i in range(BLOCK):
        nearness = ONE / np.sqrt(patches[X, 0, i])
        patches[X, 0, i] = min(nearness, float32(100)) if nearness > 0 else ZERO
    for i in range(BLOCK):
        row, column, nearness = rows[i], columns[i], patches[X, 0, i]
        down = max(1, min(row, height - 1 - row, int(nearness * sizes[0] + 0.5)))
        across = max(1, min(width // 24, int(nearness * sizes[1] + 0.5)))
        left = column - across + (width if column < across else 0)
        right = column + across - (width if column + across >= width else 0)
        for k in range(9):
            beside = left if k % 3 == 0 else right if k % 3 == 2 else column
            pixel = uint64((row + (k // 3 - 1) * down) * width + beside)  # unsigned: unchecked
            for axis in range(3):
                patches[axis, k, i] = points[uint64(3) * pixel + uint64(axis)]
            patches[BRIGHTNESS, k, i], patches[DETAIL, k, i] = shade[pixel], detail[pixel]


@inlined
def _on_surface(patches: Array, k: int, i: int) -> bool:
    x, y, z = patches[X, CENTRE, i], patches[Y, CENTRE, i], patches[Z, CENTRE, i]
    reach = patches[X, k, i] * x + patches[Y, k, i] * y + patches[Z, k, i] * z
    return reach > DUST * (x * x + y * y + z * z)


@inlined
def _mend(patches: Array, missing: Array) -> None:
    """For a miss or a mote of dust the centre stands in: it lies on the same plane."""
    for i in range(BLOCK):
        absent = ZERO
        for k in range(9):
            absent += ZERO if _on_surface(patches, k, i) else ONE
        missing[i] = absent
    for i in range(BLOCK):
        for k in range(9 if 0 < missing[i] <= MOST_MISSING else 0):
            if not _on_surface(patches, k, i):
                for channel in range(5):
                    patches[channel, k, i] = patches[channel, CENTRE, i]


@inlined
def _moments(p: Array, channel: int, i: int) -> tuple[float32, float32, float32]:
    """The mean, and the sums of differences along the row and down the column."""
    above = p[channel, 0, i] + p[channel, 1, i] + p[channel, 2, i]
    below = p[channel, 6, i] + p[channel, 7, i] + p[channel, 8, i]
    left = p[channel, 0, i] + p[channel, 3, i] + p[channel, 6, i]
    right = p[channel, 2, i] + p[channel, 5, i] + p[channel, 8, i]
    level = p[channel, 3, i] + p[channel, 4, i] + p[channel, 5, i]
    return (above + level + below) * NINTH, right - left, below - above


@inlined
def _fit(patches: Array, fitted: Array) -> None:
    """A column a surfel. Its thickness is NaN if it is seen edge-on, across a jump in depth."""
    for i in range(BLOCK):
        (x, ux, vx), (y, uy, vy) = _moments(patches, X, i), _moments(patches, Y, i)
        (z, uz, vz), (_, along, down) = _moments(patches, Z, i), _moments(patches, DETAIL, i)
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        scale = ONE / np.sqrt(nx * nx + ny * ny + nz * nz)
        nx, ny, nz = nx * scale, ny * scale, nz * scale
        facing = nx * x + ny * y + nz * z
        head_on, squares, sag = facing * facing / (x * x + y * y + z * z), ZERO, ZERO
        for k in range(9):
            off = nx * (patches[X, k, i] - x) + ny * (patches[Y, k, i] - y)
            off += nz * (patches[Z, k, i] - z)
            squares += off * off
            # The mean lies inside a curved wall, the more so the farther off, which would bend
            # the track. The centre does not, and at a slant its range noise hardly matters.
            sag = off * (ONE - head_on) if k == CENTRE else sag
        known = along + down == along + down
        along, down = along * scale if known else ZERO, down * scale if known else ZERO
        wx, wy, wz = along * vx - down * ux, along * vy - down * uy, along * vz - down * uz
        sign = -ONE if facing > 0 else ONE
        fitted[X, i], fitted[Y, i], fitted[Z, i] = x + sag * nx, y + sag * ny, z + sag * nz
        fitted[NORMAL, i], fitted[NORMAL + 1, i] = sign * nx, sign * ny
        fitted[NORMAL + 2, i], fitted[GRADIENT, i] = sign * nz, wy * nz - wz * ny
        fitted[GRADIENT + 1, i], fitted[GRADIENT + 2, i] = wz * nx - wx * nz, wx * ny - wy * nx
        fitted[SHADE, i], thickness = _moments(patches, BRIGHTNESS, i)[0], np.sqrt(squares * NINTH)
        fitted[THICKNESS, i] = thickness if head_on > EDGE_ON * EDGE_ON else float32(np.nan)


@kernel
def stencil_surfels(
    images: tuple[Array, Array, Array], row_angle: float, size: float, steps: tuple[int, int]
) -> Array:
    """Around every so many rows and columns, with pixels `size` metres apart.

    The images are of points, of shade and of its high-pass.
    """
    height, width = images[1].shape
    table = np.empty(((height // steps[0] + 1) * (width // steps[1] + 1), COLUMNS), float32)
    patches, fitted = np.empty((5, 9, BLOCK), float32), np.empty((COLUMNS, BLOCK), float32)
    rows, columns = np.ones(BLOCK, np.int64), np.zeros(BLOCK, np.int64)
    sizes, missing = (size / row_angle, size * width / (2 * math.pi)), np.empty(BLOCK, float32)
    row, column, count = 1, 2 % steps[1], 0
    while row < height - 1:
        filled = 0
        while filled < BLOCK and row < height - 1:
            rows[filled], columns[filled], filled = row, column, filled + 1
            if (column := column + steps[1]) >= width:
                row += steps[0]
                column = 2 * row % steps[1]
        _gather(images, rows, columns, sizes, patches)
        _mend(patches, missing)
        _fit(patches, fitted)
        for i in range(filled):
            for k in range(COLUMNS):
                table[uint64(count), k] = fitted[k, i]
            count += (missing[i] <= MOST_MISSING) & (fitted[THICKNESS, i] >= 0)
    return table[:count]
