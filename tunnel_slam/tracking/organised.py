"""The fast path: surfels from a spinning LiDAR's range image."""

import numpy as np

from tunnel_slam.geometry import Array, lengths
from tunnel_slam.pointops import kernel, quantile
from tunnel_slam.tracking.shading import Shading
from tunnel_slam.tracking.stencil import stencil_surfels
from tunnel_slam.tracking.surfels import SURFEL_COLUMNS, THICKNESS, Frame

STENCIL, OUTLINE_STENCIL = 0.06, 0.25  # metres from a surfel's centre to its edge
SAMPLES, SKETCH_SAMPLES, OUTLINE_SAMPLES = 5000, 833, 2500
# Typical ranges within which a sample is even by area. Far walls hold the attitude best, and any
# bias that moves with the sensor tilts them least.
SAMPLE_REACH, OUTLINE_REACH = 6, 2


@kernel
def _rows_by_area(surfels: Array, count: int, reach: float) -> Array:
    areas = np.empty(len(surfels), np.float32)
    for i in range(len(surfels)):
        areas[i] = min(surfels[i, 0] ** 2 + surfels[i, 1] ** 2 + surfels[i, 2] ** 2, reach**2)
    share, gathered = areas.sum() / count, 0.0
    rows, taken = np.empty(len(surfels), np.int64), 0
    for i in range(len(surfels)):
        gathered += areas[i]
        if gathered >= share:
            rows[taken], taken, gathered = i, taken + 1, gathered - share * int(gathered / share)
    return rows[:taken]


def _by_area(surfels: Array, count: int, reach: float) -> Array:
    """A sample in which the dense returns next to the sensor do not outweigh the rest."""
    return surfels.take(_rows_by_area(surfels, count, reach), 0)


class RangeImage:
    """An organised scan, deskewed and thinned to about `SURFEL_COLUMNS` columns."""

    def __init__(self, points: Array, shading: Shading) -> None:
        self._points = points = points.reshape(*shading.shade.shape, 3)
        self._shades, self._row_angle = (shading.shade, shading.detail), shading.row_angle
        outline = self._surfels(OUTLINE_STENCIL, max(1, len(points) // 32), points.shape[1] // 80)
        self._typical = quantile(lengths(outline[:, :3])) if len(outline) else 1.0
        flat = outline[:, THICKNESS] < max(0.04, 0.005 * self._typical)
        self._outline = _by_area(
            outline.compress(flat, 0), OUTLINE_SAMPLES, OUTLINE_REACH * self._typical
        )

    def _surfels(self, size: float, row_step: int, column_step: int) -> Array:
        images = self._points, *self._shades
        return stencil_surfels(images, self._row_angle, size, (row_step, column_step))

    def frame(self, sketch: bool) -> Frame:
        """A sketch has a seventh of the surfels: enough to be aligned, not to be aligned to."""
        surfels, typical = self._surfels(STENCIL, 1, 7 if sketch else 1), self._typical
        samples = _by_area(surfels, SKETCH_SAMPLES if sketch else SAMPLES, SAMPLE_REACH * typical)
        spacing = typical * max(self._row_angle, 2 * np.pi / SURFEL_COLUMNS)
        return Frame(surfels, samples, self._outline, typical, spacing, len(self._points), sketch)
