"""Messages on their way from the ROS callbacks to the tracking thread."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import chain
from threading import Condition, Event
from typing import Any

from tunnel_slam.formats.messages import stamp_of
from tunnel_slam.inputs.intake import DEPTHS, Letter
from tunnel_slam.sensors import SECOND_NS

LATCHED = {"static_transforms": 1000, "camera_info": 1, "hint": 1}
CLOUD_DEPTH = 10
IMU_WAIT, LONGEST_WAY_GIVEN = 0.04, 0.04  # seconds
IMU_LEAD_NS = 80_000_000  # most of a sweep


class Inbox:
    """When tracking falls behind, the oldest cloud is dropped and counted."""

    def __init__(self) -> None:
        self.received = self.dropped = self.missing = 0
        self._changed = Condition()
        self._clouds: deque[Letter] = deque(maxlen=CLOUD_DEPTH)
        self._others: dict[str, deque[Letter]] = {
            kind: deque(maxlen=depth) for kind, depth in (DEPTHS | LATCHED).items()
        }
        self._orders: list[Letter] = []
        self._intervals: deque[int] = deque(maxlen=15)
        self._cloud_ns: int | None = None
        self._imu_ns: int | None = None
        self._closed = False
        self._answered = Event()
        self._answered.set()
        self._reported: dict[str, int] = {}

    def put(self, kind: str, message: Any) -> None:
        with self._changed:
            self._others[kind].append(Letter(kind, time.time_ns(), message))
            if kind == "imu":
                self._imu_ns = stamp_of(message)
                if self._clouds:
                    self._changed.notify()

    def put_cloud(self, message: Any) -> None:
        with self._changed:
            self._count_missing(stamp_of(message))
            self.received += 1
            self.dropped += len(self._clouds) == CLOUD_DEPTH
            self._clouds.append(Letter("points", time.time_ns(), message))
            self._changed.notify()

    def order(self, kind: str) -> "Future[str]":
        outcome: Future[str] = Future()
        with self._changed:
            self._orders.append(Letter(kind, 0, outcome))
            self._changed.notify()
        return outcome

    def _count_missing(self, stamp_ns: int) -> None:
        if (
            self._cloud_ns is not None
            and 0 < (interval := stamp_ns - self._cloud_ns) < 10 * SECOND_NS
        ):
            self._intervals.append(interval)
            usual = sorted(self._intervals)[len(self._intervals) // 4]
            self.missing += max(round(interval / usual) - 1, 0)
        self._cloud_ns = stamp_ns

    def losses(self) -> dict[str, int]:
        """Since the last call."""
        now = {"dropped_scans": self.dropped, "missing_scans": self.missing}
        before, self._reported = self._reported, now
        return {name: count - before.get(name, 0) for name, count in now.items()}

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    @property
    def behind(self) -> bool:
        return bool(self._clouds)

    def give_way(self) -> None:
        """Leave the GIL to tracking until its cloud is `answered`. Messages wait in DDS."""
        self._answered.wait(LONGEST_WAY_GIVEN)
        self._answered.set()

    def answered(self) -> None:
        self._answered.set()

    def _imu_caught_up(self) -> bool:
        """Also true without an IMU, or with one that has stopped."""
        if self._imu_ns is None:
            return True
        return not -SECOND_NS < self._imu_ns - stamp_of(self._clouds[0].message) < IMU_LEAD_NS

    def _take(self) -> list[Letter]:
        """Wait for an order, or for the next cloud after all else that came. Empty once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._clouds or self._orders or self._closed)
            if self._orders or not self._clouds:
                orders, self._orders = self._orders, []
                return orders
            self._changed.wait_for(self._imu_caught_up, IMU_WAIT)
            others = [letter for queue in self._others.values() for letter in queue]
            for queue in self._others.values():
                queue.clear()
            cloud = self._clouds.popleft()
            if not self.behind:
                self._answered.clear()
            return [*others, cloud]

    def __iter__(self) -> Iterator[Letter]:
        return chain.from_iterable(iter(self._take, []))
