"""Surfels: small oriented patches with a shade, the one form in which every cloud is aligned.

A table has one float32 row a surfel. A zero normal or gradient means that it is not known.
"""

from dataclasses import dataclass
from typing import Protocol

from tunnel_slam.geometry import Array

NORMAL, GRADIENT = 3, 6  # the first of three columns each; the position comes before
SHADE = 9  # log reflectivity; GRADIENT is the slope of its high-pass along the surface, per metre
THICKNESS = 10  # RMS distance of the patch's points from its plane
COLUMNS = 11
SURFEL_COLUMNS = 512  # surfels a beam, in an organised scan


class Surface(Protocol):
    """Surfels that points can be matched to."""

    surfels: Array

    def match(self, points: Array, reach: float) -> Array:
        """For each point the index of a surfel within `reach`, or the number of surfels."""


@dataclass(frozen=True)
class Frame:
    """A deskewed scan, ready to be aligned."""

    surfels: Array
    samples: Array  # a few thousand of the surfels, spread evenly over the surfaces
    outline: Array  # surfels wide enough for noise not to tilt them
    typical_range: float
    spacing: float  # between neighbouring surfels at the typical range
    beams: int | None = None  # set if the scan is organised
    sketch: bool = False  # too thin to be aligned to, or to show small things
