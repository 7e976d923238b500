"""A sensor's recent samples, in order of their stamps."""

from bisect import bisect_left, bisect_right

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS


class SampleLog:
    """`largest` bounds a usable reading, and `longest_gap` the seconds that may be bridged."""

    def __init__(self, most: int, largest: float, longest_gap: float) -> None:
        self._most, self._largest, self._longest_gap = most, largest, longest_gap
        self._stamps: list[int] = []
        self._rows: list[Array] = []

    def add(self, stamp_ns: int, row: Array) -> bool:
        """False if the sample is unusable or a repeat."""
        place = bisect_left(self._stamps, stamp_ns)
        if not np.abs(row).max() < self._largest or self._stamps[place : place + 1] == [stamp_ns]:
            return False
        self._stamps.insert(place, stamp_ns)
        self._rows.insert(place, row)
        if len(self._stamps) > self._most:
            self._keep(slice(self._most // 2, None))
        return True

    def _keep(self, part: slice) -> None:
        self._stamps, self._rows = self._stamps[part], self._rows[part]

    def forget_before(self, stamp_ns: int) -> None:
        self._keep(slice(bisect_left(self._stamps, stamp_ns), None))

    def covering(self, start_ns: int, end_ns: int, fewest: int) -> tuple[Array, Array] | None:
        """Seconds from `start_ns`, and rows; None unless they cover the whole interval."""
        first = max(bisect_right(self._stamps, start_ns) - 2, 0)
        last = bisect_left(self._stamps, end_ns) + 1
        times = (np.array(self._stamps[first:last], np.int64) - start_ns) / SECOND_NS
        duration, gap = (end_ns - start_ns) / SECOND_NS, self._longest_gap
        near = (times > -gap) & (times < duration + gap)
        if (
            near.sum() < fewest
            or np.diff([0, *times[near].clip(0, duration), duration]).max() > gap
        ):
            return None
        return times[near], np.array(self._rows[first:last])[near]
