"""The covariance of an alignment whose axis nothing holds.

Each scan sees the tunnel's direction and bend a little otherwise. To the graph, that zigzag would
look like a measurement of the place along it.
"""

import numpy as np

from tunnel_slam.geometry import UNKNOWN_VARIANCE, Array, along_axis, off_axis_covariance
from tunnel_slam.tracking.solver import Alignment

STRAIGHT = (0.002, 0.01)  # the bend a metre and the change of direction that are only noise
SLIGHT = 0.15  # metres of uncertainty, about which the zigzag says nothing
LONGEST_SLIDE = 0.3  # metres; what a straight tunnel's walls are charged for


class UnheldAxis:
    """Keeps one straight direction for as long as the walls allow it."""

    def __init__(self) -> None:
        self._direction = np.zeros(3)

    def covariance(self, found: Alignment, world_from_scan: Array, uncertainty: float) -> Array:
        """`uncertainty` is how far the guess may be wrong along the axis."""
        rotation, leak = world_from_scan[:3, :3], off_axis_covariance(uncertainty)
        if uncertainty < SLIGHT:
            return found.covariance + leak
        variances, vectors = np.linalg.eigh(found.covariance)
        slide, kept = vectors[:, -1], self._direction @ rotation
        several = variances[-2] > 0.5 * UNKNOWN_VARIANCE
        if several or np.linalg.norm(slide[:3]) > STRAIGHT[0]:
            return found.covariance + leak
        if not kept.any() or np.linalg.norm(np.cross(kept, found.axis)) > STRAIGHT[1]:
            self._direction, kept = rotation @ found.axis, found.axis
        steady = (vectors[:, :-1] * variances[:-1]) @ vectors[:, :-1].T
        steady += along_axis(kept)
        leak[:3, :3] = off_axis_covariance(min(uncertainty, LONGEST_SLIDE))[:3, :3]
        return steady + leak
