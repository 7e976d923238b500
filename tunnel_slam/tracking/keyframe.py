"""Scans made ready for alignment, and the keyframes that others are aligned to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.sensors import Scan
from tunnel_slam.tracking.deskew import SweepMotion, deskew
from tunnel_slam.tracking.organised import BeamLayout, ProjectiveSurface, organised_frame
from tunnel_slam.tracking.surfels import Frame, Surface
from tunnel_slam.tracking.unorganised import NearestSurface, unorganised_frame

FEWEST_SURFELS = 50


class Sweep:
    """A scan with its motion removed."""

    def __init__(self, scan: Scan, motion: SweepMotion, ranges: tuple[float, float]) -> None:
        self.scan, self.motion, self.ranges = scan, motion, ranges
        self._points = deskew(scan, motion, ranges)
        layout = BeamLayout.of(scan)
        self.frame: Frame = (
            organised_frame(scan, self._points, layout)
            if layout
            else unorganised_frame(self.cloud[:, :3], self.cloud[:, 3])
        )

    @property
    def usable(self) -> bool:
        return len(self.frame.samples) >= FEWEST_SURFELS

    def faster_by(self, twist: Array) -> "Sweep":
        return Sweep(self.scan, self.motion.faster_by(twist), self.ranges)

    @cached_property
    def cloud(self) -> Array:
        """N x 4 returns: xyz and reflectivity, which is 0 if the scan has none."""
        points = self._points.reshape(-1, 3)
        cloud = np.zeros((len(points), 4), np.float32)
        cloud[:, :3] = points
        if self.scan.reflectivity is not None:
            cloud[:, 3] = np.nan_to_num(self.scan.reflectivity.ravel())
        return cloud.compress(~np.isnan(points[:, 0]), axis=0)

    @cached_property
    def surface(self) -> Surface:
        frame = self.frame
        if frame.beams:
            return ProjectiveSurface(frame.surfels, frame.beams)
        return NearestSurface(frame.surfels)


@dataclass(frozen=True, eq=False)
class Keyframe:
    node: int  # its scan's number in the graph
    sweep: Sweep
    pose: Array  # as tracked; only its relation to nearby keyframes is used
    blind: float  # metres of uncertainty gathered so far where nothing held the axis
