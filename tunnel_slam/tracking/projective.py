"""The fast way to match points to an organised scan: by their direction from its sensor."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.tracking.surfels import SURFEL_COLUMNS


@kernel
def _project(x: float, y: float, z: float) -> tuple[float, float]:
    """Turns of azimuth in [0, 1] and the sine of elevation. Smooth and cheap, not exact."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-9)
    turns = ratio * (0.125 + 0.0435 * (1 - ratio))
    turns = 0.25 - turns if abs(y) > abs(x) else turns
    turns = 0.5 - turns if x < 0 else turns
    return (1 - turns if y < 0 else turns), z / math.sqrt(x * x + y * y + z * z + 1e-12)


@kernel
def _index_image(surfels: Array, rows: int, columns: int) -> tuple[Array, float, float]:
    """Each pixel's nearest surfel, and the offset and scale from sine of elevation to row."""
    places = np.empty((len(surfels), 2))
    low, high = 1.0, -1.0
    for i in range(len(surfels)):
        places[i, 0], places[i, 1] = _project(surfels[i, 0], surfels[i, 1], surfels[i, 2])
        low, high = min(low, places[i, 1]), max(high, places[i, 1])
    scale = (rows - 3) / max(high - low, 1e-3)
    low -= 1.5 / scale
    index = np.full((rows, columns), len(surfels), np.int32)
    best = np.full((rows, columns), 1e9, np.float32)
    for i in range(len(surfels)):
        u, v = places[i, 0] * columns, (places[i, 1] - low) * scale
        for r in range(int(v) - 1, int(v) + 2):
            for c in range(int(u) - 1, int(u) + 2):
                gap = (r + 0.5 - v) ** 2 + (c + 0.5 - u) ** 2
                wrapped = c + (columns if c < 0 else -columns if c >= columns else 0)
                if gap < best[r, wrapped]:
                    best[r, wrapped], index[r, wrapped] = gap, i
    return index, low, scale


@kernel
def _look_up(
    surfels: Array, index: Array, low: float, scale: float, points: Array, reach: float
) -> Array:
    found = np.full(len(points), len(surfels), np.int32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        turns, sine = _project(x, y, z)
        row = (sine - low) * scale
        if not 0 <= row < index.shape[0]:
            continue
        j = index[int(row), min(int(turns * index.shape[1]), index.shape[1] - 1)]
        if j < len(surfels):
            gap = (surfels[j, 0] - x) ** 2 + (surfels[j, 1] - y) ** 2 + (surfels[j, 2] - z) ** 2
            if gap < reach**2 + 0.002 * (x * x + y * y + z * z):  # pixels grow with range
                found[i] = j
    return found


class ProjectiveSurface:
    """Matches a point to the surfel that the sensor saw in its direction."""

    def __init__(self, surfels: Array, beams: int) -> None:
        self.surfels = surfels
        self._index = _index_image(surfels, 3 * beams // 2, 3 * SURFEL_COLUMNS // 2)

    def match(self, points: Array, reach: float) -> Array:
        return _look_up(self.surfels, *self._index, points, float(reach))
