"""The fast way to match points to an organised scan: by their direction from its sensor."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel, turn_of
from tunnel_slam.tracking.surfels import SURFEL_COLUMNS


@kernel
def _project(points: Array) -> tuple[Array, Array]:
    """Turns of azimuth in [0, 1] and the sine of elevation."""
    turns, sines = np.empty(len(points), np.float32), np.empty(len(points), np.float32)
    across = np.empty(len(points), np.float32)
    for i in range(len(points)):  # a copy by columns, so that the next loop vectorises
        turns[i], across[i], sines[i] = points[i, 0], points[i, 1], points[i, 2]
    for i in range(len(points)):
        x, y, z = turns[i], across[i], sines[i]
        turns[i] = turn_of(x, y)
        sines[i] = z / np.sqrt(x * x + y * y + z * z + np.float32(1e-12))
    return turns, sines


@kernel
def _index_image(surfels: Array, rows: int, columns: int) -> tuple[Array, float, float]:
    """Each pixel's nearest surfel, and the offset and scale from sine of elevation to row."""
    turns, sines = _project(surfels)
    low, high = 1.0, -1.0
    for sine in sines:
        low, high = min(low, sine), max(high, sine)
    scale = (rows - 3) / max(high - low, 1e-3)
    low -= 1.5 / scale
    # A gap above a surfel's number, so that the least is the nearest, with no branch.
    best = np.full((rows, columns + 3), (1 << 40) + len(surfels), np.int64)
    for i in range(len(surfels)):
        u, v = turns[i] * columns + 1, (sines[i] - low) * scale
        for down in range(-1, 2):
            for right in range(-1, 2):
                r, c = np.uint64(int(v) + down), np.uint64(int(u) + right)
                gap = (r + 0.5 - v) ** 2 + (c + 0.5 - u) ** 2
                best[r, c] = min(best[r, c], (int(gap * 4096) << 24) + i)
    index = np.empty((rows, columns), np.int32)
    for row in range(rows):
        line = best[row]
        line[columns] = min(line[columns], line[0])
        for k in range(columns):
            index[row, k] = min(line[k + 1], line[k + 1 + columns * (k < 2)]) & 0xFFFFFF
    return index, low, scale


@kernel
def _look_up(
    surfels: Array, index: Array, low: float, scale: float, points: Array, reach: float
) -> Array:
    """In short loops without branches, so that their cache misses overlap."""
    (turns, sines), (rows, columns) = _project(points), index.shape
    found, none = np.empty(len(points), np.int32), len(surfels)
    for i in range(len(points)):
        row = (sines[i] - low) * scale
        inside = (row >= 0) & (row < rows)
        cell = (
            np.uint64(row if inside else 0),
            np.uint64(min(turns[i] * columns if inside else 0, columns - 1)),
        )
        j = index[cell]
        found[i] = j if inside else none
    for i in range(len(points) if none else 0):
        x, y, z, j = points[i, 0], points[i, 1], points[i, 2], np.uint64(min(found[i], none - 1))
        u, v, w = surfels[j, 0] - x, surfels[j, 1] - y, surfels[j, 2] - z
        allowed = reach**2 + 0.002 * (x * x + y * y + z * z)  # pixels grow with range
        found[i] = max(found[i], none * (not u * u + v * v + w * w < allowed))
    return found


class ProjectiveSurface:
    """Matches a point to the surfel that the sensor saw in its direction."""

    def __init__(self, surfels: Array, beams: int) -> None:
        self.surfels = surfels
        self._index = _index_image(surfels, 3 * beams // 2, 3 * SURFEL_COLUMNS // 2)

    def match(self, points: Array, reach: float) -> Array:
        return _look_up(self.surfels, *self._index, points, float(reach))
