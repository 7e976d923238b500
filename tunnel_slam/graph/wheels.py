"""Wheel odometry: how far the wheels turned, and whether to believe them."""

import math
from collections import deque

import numpy as np

from tunnel_slam.geometry import Array, only_slid, separation
from tunnel_slam.graph.factors import Roll
from tunnel_slam.graph.samples import SampleLog
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.sensors import SECOND_NS, Rig, WheelSample

LONGEST_GAP = 0.25  # seconds without a sample that may be bridged
MOST_SAMPLES = 10_000
FASTEST = 100.0  # m/s
NOISE = (0.01, 0.02)  # m/s, and share of the distance
SLIP = 4.0  # sigmas
UNCHECKED = 0.02  # metres; a step less well predicted cannot show that they slipped
JUDGED_STEPS = 40


class Wheels:
    def __init__(self, rig: Rig) -> None:
        self.contradicted = False
        self._rig = rig
        self._log = SampleLog(MOST_SAMPLES, FASTEST, LONGEST_GAP)
        self._slips: deque[bool] = deque(maxlen=JUDGED_STEPS)

    def add(self, sample: WheelSample) -> bool:
        """False if the sample is unusable or a repeat."""
        return self._log.add(sample.stamp_ns, np.array([sample.speed], float))

    def _distance(self, start_ns: int, end_ns: int) -> float | None:
        self._log.forget_before(start_ns - round(LONGEST_GAP * SECOND_NS))
        if (samples := self._log.covering(start_ns, end_ns, fewest=1)) is None:
            return None
        (times, rows), duration = samples, (end_ns - start_ns) / SECOND_NS
        knots = np.clip([0, *times, duration], 0, duration)
        return float(np.diff(knots) @ np.interp((knots[1:] + knots[:-1]) / 2, times, rows[:, 0]))

    def roll(
        self, span_ns: tuple[int, int], graph: Smoother, pose: Array, pose_sigma: float
    ) -> Roll | None:
        """The way from the graph's newest pose, unless the wheels slipped on the way to `pose`."""
        mounting = self._rig.lidar_from_wheels
        if mounting is None or (distance := self._distance(*span_ns)) is None:
            return None
        seconds, turn = (
            (span_ns[1] - span_ns[0]) / SECOND_NS,
            separation(graph.newest.pose, pose)[1],
        )
        roll = Roll(distance, NOISE[0] * seconds + (NOISE[1] + turn**2) * abs(distance), mounting)
        step = roll.step(graph.newest.pose, pose)
        if distance == 0 and pose_sigma > UNCHECKED and not only_slid(step, np.eye(3)[0]):
            return None  # a dead encoder on a moving robot, for all that is known
        travelled = step[0, 3]
        sigma = math.hypot(roll.sigma, pose_sigma, distance * graph.wheel_scale_sigma)
        slipped = abs(travelled - graph.wheel_scale * distance) > SLIP * sigma
        if slipped or max(abs(travelled), abs(distance)) > 2 * SLIP * pose_sigma:
            self._slips.append(slipped)
        # Dead or wrongly wired wheels must not come back when nothing is left to refute them.
        distrusted = sum(self._slips) > max(len(self._slips), JUDGED_STEPS / 4) * 0.6
        self.contradicted |= distrusted
        return None if slipped or distrusted else roll
