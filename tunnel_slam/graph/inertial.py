"""The IMU's recent samples, as felt at the LiDAR."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, lengths
from tunnel_slam.graph.samples import SampleLog
from tunnel_slam.pointops import kernel, quantile
from tunnel_slam.sensors import GRAVITY, ImuSample

LONGEST_GAP = 0.11  # seconds without a sample that may be bridged
MOST_SAMPLES = 100_000
LARGEST_READING = 1e3


@kernel
def _interpolated(times: Array, values: Array, at: Array) -> Array:
    """As `np.interp` of each column, at rising times."""
    found, k = np.empty((len(at), values.shape[1])), 0
    for i in range(len(at)):
        while k < len(times) - 2 and times[k + 1] < at[i]:
            k += 1
        share = min(max((at[i] - times[k]) / (times[k + 1] - times[k]), 0.0), 1.0)
        for column in range(values.shape[1]):
            found[i, column] = (1 - share) * values[k, column] + share * values[k + 1, column]
    return found


@kernel
def _felt_at_origin(times: Array, values: Array, mounting: Array, unit: float) -> Array:
    """Turned by the `mounting`, and without the force that its lever adds in a turn."""
    felt = np.zeros_like(values)
    for i in range(len(times)):
        for row in range(3):
            for k in range(3):
                felt[i, row] += unit * mounting[row, k] * values[i, k]
                felt[i, 3 + row] += mounting[row, k] * values[i, 3 + k]
    for i in range(len(times)):
        before, after = max(i - 1, 0), min(i + 1, len(times) - 1)
        seconds = times[after] - times[before]
        for row in range(3):
            for sign in (1, -1):
                k, other = (row + sign) % 3, (row - sign) % 3
                spin_up = (felt[after, 3 + k] - felt[before, 3 + k]) / seconds
                inward = felt[i, 3 + row] * mounting[k, 3] - felt[i, 3 + k] * mounting[row, 3]
                felt[i, row] -= sign * spin_up * mounting[other, 3] + felt[i, 3 + k] * inward
    return felt


@dataclass(frozen=True)
class Readings:
    """Seconds from a chosen instant, and N x 6 specific force and turn rate."""

    times: Array
    values: Array

    def over(self, knots: Array) -> Array:
        """The reading in the middle of each interval between knots."""
        return _interpolated(self.times, self.values, (knots[1:] + knots[:-1]) / 2)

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
        mounting = np.ascontiguousarray(lidar_from_imu, float)
        return Readings(times, _felt_at_origin(times, values, mounting, self._force_unit))
