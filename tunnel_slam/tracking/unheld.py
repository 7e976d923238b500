"""The covariance of an alignment whose axis nothing holds.

The walls were fitted at a guessed place. Each scan sees the tunnel's direction a little otherwise,
and to the graph such a zigzag would look like a measurement of that place.
"""

from dataclasses import replace

import numpy as np

from tunnel_slam.geometry import UNKNOWN_VARIANCE, Array
from tunnel_slam.tracking.solver import Alignment

CURVATURE_ERROR, DIRECTION_ERROR = 0.001, 0.003  # radians and metres, a metre along the axis


class UnheldAxis:
    """Keeps one straight direction for as long as the walls allow it."""

    def __init__(self) -> None:
        self._direction = np.zeros(3)

    def loosen(self, found: Alignment, world_from_scan: Array, uncertainty: float) -> Alignment:
        """`uncertainty` is how far the guess may be wrong along the axis."""
        assert found.slide is not None
        rotation, slide = world_from_scan[:3, :3], found.slide.copy()
        kept = self._direction @ rotation * np.sign(self._direction @ rotation @ found.axis)
        if np.linalg.norm(kept - found.axis) < DIRECTION_ERROR:
            slide[3:] = kept
        else:
            self._direction = rotation @ found.axis
        slide[:3] *= np.linalg.norm(slide[:3]) > CURVATURE_ERROR
        steadied = UNKNOWN_VARIANCE * (np.outer(slide, slide) - np.outer(found.slide, found.slide))
        leak = np.diag(np.square(np.repeat([CURVATURE_ERROR, DIRECTION_ERROR], 3) * uncertainty))
        return replace(found, covariance=found.covariance + steadied + leak)
