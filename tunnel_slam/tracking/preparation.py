"""The work on a scan that does not depend on the motion, and so can be done ahead of tracking."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.sensors import Scan
from tunnel_slam.tracking.beams import BeamLayout
from tunnel_slam.tracking.deskew import SweepMotion, deskewed_returns
from tunnel_slam.tracking.shading import Shading, shading_of
from tunnel_slam.tracking.surfels import Frame
from tunnel_slam.tracking.unorganised import unorganised_frame


@dataclass(frozen=True)
class PreparedScan:
    scan: Scan
    ranges: tuple[float, float]  # of the returns that count
    shading: Shading | None = None  # if the scan is organised
    frame: Frame | None = None  # if it is not, and has no times to be deskewed by


class Preparer:
    """Remembers the beam layout for as long as the scans keep their shape."""

    def __init__(self, ranges: tuple[float, float]) -> None:
        self._ranges = ranges
        self._shape: tuple[int, ...] = ()
        self.layout: BeamLayout | None = None

    def __call__(self, scan: Scan) -> PreparedScan:
        if self.layout is None or scan.points.shape != self._shape:
            self._shape, self.layout = scan.points.shape, BeamLayout.of(scan)
        if self.layout:
            scan = self.layout.destagger(scan)
            return PreparedScan(scan, self._ranges, shading_of(scan, self.layout.row_angle))
        if scan.times is not None:
            return PreparedScan(scan, self._ranges)
        cloud = deskewed_returns(scan, SweepMotion.steady(np.zeros(6)), self._ranges)
        return PreparedScan(scan, self._ranges, frame=unorganised_frame(cloud[:, :3], cloud[:, 3]))
