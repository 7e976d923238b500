"""Scans made ready for alignment, and the keyframes that others are aligned to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.tracking.deskew import SweepMotion, deskew
from tunnel_slam.tracking.organised import RangeImage
from tunnel_slam.tracking.projective import ProjectiveSurface
from tunnel_slam.tracking.shading import PreparedScan
from tunnel_slam.tracking.surfels import Frame, Surface
from tunnel_slam.tracking.unorganised import NearestSurface, unorganised_frame

FEWEST_SURFELS = 50


@kernel
def _returns(points: Array, reflectivity: Array) -> Array:
    cloud, count = np.empty((len(points), 4), np.float32), 0
    for i in range(len(points)):
        for axis in range(3):
            cloud[count, axis] = points[i, axis]
        cloud[count, 3] = reflectivity[i] if np.isfinite(reflectivity[i]) else 0
        count += not np.isnan(points[i, 0])
    return cloud[:count]


class Sweep:
    """A scan with its motion removed. Each form of it is made when first needed."""

    def __init__(
        self, prepared: PreparedScan, motion: SweepMotion, ranges: tuple[float, float]
    ) -> None:
        self.scan, self.motion, self.ranges = prepared.scan, motion, ranges
        self._prepared, self._image = prepared, None
        if shading := prepared.shading:
            self._image = RangeImage(deskew(self.scan, motion, ranges, shading.stride), shading)

    @cached_property
    def frame(self) -> Frame:
        if self._image:
            return self._image.frame(sketch=False)
        return unorganised_frame(self.cloud[:, :3], self.cloud[:, 3])

    @cached_property
    def sketch(self) -> Frame:
        """Enough for a scan whose error no later pose inherits."""
        return self._image.frame(sketch=True) if self._image else self.frame

    @property
    def usable(self) -> bool:
        return len(self.sketch.samples) >= FEWEST_SURFELS

    def faster_by(self, twist: Array) -> "Sweep":
        return Sweep(self._prepared, self.motion.faster_by(twist), self.ranges)

    @cached_property
    def cloud(self) -> Array:
        """N x 4 returns: xyz and reflectivity, which is 0 if the scan has none."""
        points, shades = deskew(self.scan, self.motion, self.ranges), self.scan.reflectivity
        return _returns(
            points, np.zeros(len(points), np.float32) if shades is None else shades.ravel()
        )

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
