"""Scans made ready for alignment, and the keyframes that others are aligned to."""

from dataclasses import dataclass
from functools import cached_property

from tunnel_slam.geometry import Array
from tunnel_slam.tracking.deskew import SweepMotion, deskew, deskewed_returns
from tunnel_slam.tracking.organised import RangeImage
from tunnel_slam.tracking.preparation import PreparedScan
from tunnel_slam.tracking.projective import ProjectiveSurface
from tunnel_slam.tracking.surfels import Frame, Surface
from tunnel_slam.tracking.unorganised import NearestSurface, unorganised_frame

FEWEST_SURFELS = 50


class Sweep:
    """A scan with its motion removed. Each form of it is made when first needed."""

    def __init__(self, prepared: PreparedScan, motion: SweepMotion) -> None:
        self.scan, self.motion, ranges = prepared.scan, motion, prepared.ranges
        self._prepared, self._image = prepared, None
        if shading := prepared.shading:
            self._image = RangeImage(deskew(self.scan, motion, ranges, shading.stride), shading)

    @cached_property
    def frame(self) -> Frame:
        if self._image:
            return self._image.frame(sketch=False)
        return self._prepared.frame or unorganised_frame(self.cloud[:, :3], self.cloud[:, 3])

    @cached_property
    def sketch(self) -> Frame:
        """Enough for a scan whose error no later pose inherits."""
        return self._image.frame(sketch=True) if self._image else self.frame

    @property
    def usable(self) -> bool:
        return len(self.sketch.samples) >= FEWEST_SURFELS

    def faster_by(self, twist: Array) -> "Sweep":
        return Sweep(self._prepared, self.motion.faster_by(twist))

    @cached_property
    def cloud(self) -> Array:
        return deskewed_returns(self.scan, self.motion, self._prepared.ranges)

    @cached_property
    def surface(self) -> Surface:
        frame = self.frame
        return (
            ProjectiveSurface(frame.surfels, frame.beams)
            if frame.beams
            else NearestSurface(frame.surfels)
        )


@dataclass(frozen=True, eq=False)
class Keyframe:
    node: int  # its scan's number in the graph
    sweep: Sweep
    pose: Array  # as tracked; only its relation to nearby keyframes is used
    blind: float  # metres of uncertainty gathered so far where nothing held the axis
