"""The IMU's recent samples, as felt at the LiDAR."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, lengths, skew
from tunnel_slam.graph.samples import SampleLog
from tunnel_slam.pointops import quantile
from tunnel_slam.sensors import GRAVITY, ImuSample

LONGEST_GAP = 0.11  # seconds without a sample that may be bridged
MOST_SAMPLES = 100_000
LARGEST_READING = 1e3


@dataclass(frozen=True)
class Readings:
    """Seconds from a chosen instant, and N x 6 specific force and turn rate."""

    times: Array
    values: Array

    def over(self, knots: Array) -> Array:
        """The reading in the middle of each interval between knots."""
        middles = (knots[1:] + knots[:-1]) / 2
        return np.array(
            [np.interp(middles, self.times, column) for column in self.values.T]
        ).T.copy()

    def activity(self) -> Array:
        """How much force, beyond gravity, and how much turn there is."""
        force, turn = self.values[:, :3], self.values[:, 3:]
        surplus = np.linalg.norm(force.std(0)) + abs(np.linalg.norm(force.mean(0)) - GRAVITY)
        return np.array([surplus, np.linalg.norm(turn.mean(0))])

    def noise(self) -> Array:
        """Densities of the accelerometer's and the gyro's noise, vibration included."""
        if len(self.times) < 4:
            return np.zeros(2)
        variances = np.square(np.diff(self.values, 2, axis=0)).mean(0).reshape(2, 3).mean(1) / 6
        return np.sqrt(variances * (self.times[-1] - self.times[0]) / (len(self.times) - 1))


def force_unit(forces: Array) -> float | None:
    """Some drivers publish g rather than m/s^2. None if neither would hold gravity."""
    size = quantile(lengths(forces))
    return next((unit for unit in (1.0, GRAVITY) if 0.5 < size * unit / GRAVITY < 2), None)


class ImuLog:
    def __init__(self) -> None:
        self._log = SampleLog(MOST_SAMPLES, LARGEST_READING, LONGEST_GAP)
        self._force_unit: float | None = None

    def add(self, sample: ImuSample) -> bool:
        """False if the sample is unusable or a repeat."""
        row = np.concatenate([sample.acceleration, sample.angular_velocity], dtype=float)
        return self._log.add(sample.stamp_ns, row)

    def forget_before(self, stamp_ns: int) -> None:
        self._log.forget_before(stamp_ns)

    def between(self, start_ns: int, end_ns: int, lidar_from_imu: Array) -> Readings | None:
        """Readings timed from `start_ns`; None unless they cover the whole interval."""
        if (samples := self._log.covering(start_ns, end_ns, fewest=2)) is None:
            return None
        times, values = samples
        self._force_unit = self._force_unit or force_unit(values[:, :3])
        if self._force_unit is None:
            return None
        rotation, lever = lidar_from_imu[:3, :3], lidar_from_imu[:3, 3]
        force, turn = self._force_unit * values[:, :3] @ rotation.T, values[:, 3:] @ rotation.T
        spin_up = np.gradient(turn, times, axis=0)
        inward = turn * (turn @ lever)[:, None] - lever * np.square(turn).sum(1, keepdims=True)
        force -= spin_up @ skew(lever) + inward
        return Readings(times, np.hstack([force, turn]))
