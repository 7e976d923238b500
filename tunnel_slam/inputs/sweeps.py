"""Makes scans of clouds, and restores what their driver has left out."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from tunnel_slam.formats.messages import decode_cloud
from tunnel_slam.pointops import evenly
from tunnel_slam.sensors import SECOND_NS, USUAL_SWEEP, Scan
from tunnel_slam.tracking.preparation import PreparedScan, Preparer


class SweepDecoder:
    def __init__(self, ranges: tuple[float, float]) -> None:
        self._last: Scan | None = None
        self._prepare = Preparer(ranges)
        self._stamps: deque[int] = deque(maxlen=9)
        self._times = "given"
        self.duration_ns = 0  # from the last cloud's stamp to its end

    def _sweep_seconds(self) -> float:
        """LiDARs spin at 10 or 20 Hz. A longer interval means that scans were left out."""
        interval = np.median(np.diff(self._stamps)) / SECOND_NS if len(self._stamps) > 1 else 0.0
        return USUAL_SWEEP / (2 if 0.04 < interval < 0.07 else 1)

    def __call__(self, message: Any) -> PreparedScan:
        scan = decode_cloud(message)
        self._stamps.append(scan.stamp_ns)
        prepared = self._prepare(scan)
        if not (np.abs(scan.points.flat[:: scan.points.size // 449 | 1]) > 0).any():
            return prepared
        scan, layout = prepared.scan, self._prepare.layout
        self._times = "absent" if scan.times is None else "given"
        if scan.times is None and layout and layout.clockwise:  # simulators go the other way
            height, width = scan.points.shape[:2]
            times = np.arange(width, dtype=np.float32) * (self._sweep_seconds() / width)
            scan, self._times = replace(scan, times=np.tile(times, (height, 1))), "from the columns"
        self._last, self.duration_ns = scan, scan.end_ns - scan.stamp_ns
        return replace(prepared, scan=scan)

    @property
    def has_reflectivity(self) -> bool:
        return self._last is None or self._last.reflectivity is not None

    def describe(self) -> str:
        if (scan := self._last) is None:
            return "no returns"
        layout, points = self._prepare.layout, scan.points.reshape(-1, 3)
        if layout:
            stagger = "staggered" if layout.staggered else "destaggered"
            shape = f"{len(scan.points)} beams x {scan.points.shape[1]} columns, {stagger}"
        else:
            shape = f"{len(points):,} unorganised points"
        returns = np.nan_to_num(evenly(points, 5003)).any(1).mean()
        span = ", {:+.3f} to {:+.3f} s".format(*scan.sweep) * (scan.times is not None)
        return f"{shape}, {returns:.0%} returns; times {self._times}{span}"

    def problems(self) -> list[str]:
        found = []
        if self._times == "absent":
            found.append(
                "the points have no usable times, so motion during a sweep is not removed; "
                "choose a point type with times in the driver (Ouster: original)"
            )
        if not self.has_reflectivity:
            found.append(
                "the points have no reflectivity, so stains cannot hold the axis; "
                "choose a point type with it in the driver (Ouster: original)"
            )
        return found
