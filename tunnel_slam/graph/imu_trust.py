"""The IMU's readings, for as long as the scans do not contradict them."""

from tunnel_slam.graph.audit import Audit, Seen
from tunnel_slam.graph.inertial import ImuLog, Readings
from tunnel_slam.sensors import SECOND_NS, Rig

KEPT_NS = 25 * SECOND_NS
EAGER, CALM = 2, 10  # scans between audits, before and after one has confirmed the IMU


class TrustedImu:
    def __init__(self, rig: Rig) -> None:
        self.log = ImuLog()
        self.fault = ""
        self.delay_ns = 0  # by which its stamps are late, against the scans'
        self.good_until = 0  # the last node at which the scans confirmed it
        self._rig, self._audit = rig, Audit()

    def between(self, start_ns: int, end_ns: int) -> Readings | None:
        if self._rig.lidar_from_imu is None or self.fault:
            return None
        start_ns, end_ns = start_ns + self.delay_ns, end_ns + self.delay_ns
        return self.log.between(start_ns, end_ns, self._rig.lidar_from_imu)

    def review(self, node: int, seen: Seen) -> bool:
        """Take a tracked scan. True if what the IMU said after `good_until` has proved wrong."""
        self._audit.add(seen)
        if node % CALM == 0:
            self.log.forget_before(seen.stamp_ns - KEPT_NS)
        span = None if node % (CALM if self.good_until else EAGER) else self._audit.span_ns
        if span is None or (readings := self.between(*span)) is None:
            return False
        verdict = self._audit.verdict(readings)
        self.good_until = node if verdict.confirmed else self.good_until
        self.delay_ns += round(verdict.delay * SECOND_NS)
        self.fault = verdict.fault
        if wrong := bool(verdict.fault or verdict.delay):
            self._audit.clear()
        return wrong
