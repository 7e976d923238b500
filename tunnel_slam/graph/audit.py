"""Tests the IMU's mounting and clock against the motion that the scans show."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, rotation_log
from tunnel_slam.graph.inertial import Readings
from tunnel_slam.sensors import SECOND_NS

STEPS, FEWEST_STEPS, FEWEST_WILD = 40, 12, 3
DELAYS = np.linspace(-0.125, 0.125, 51)  # seconds
LEAST_DELAY = 0.008
CLEARLY = 4.0  # times less misfit, for another mounting or delay to be believed
ASKEW = 0.1  # share of the turning that is left unexplained by a mounting 20 degrees off
LEAST_TURN = 2e-4  # radians a step; less proves nothing
LEAST_SURGE = 0.06  # m/s
WILD_RATE = 0.1  # rad/s
LONGEST_STEP_NS = 6 * SECOND_NS // 10


@dataclass(frozen=True)
class Seen:
    """A scan as the LiDAR and the camera placed it."""

    stamp_ns: int
    reference: int
    reference_from_scan: Array
    placed: bool  # along the axis too
    lost: bool


@dataclass(frozen=True)
class Verdict:
    fault: str = ""
    delay: float = 0.0  # seconds by which the IMU's stamps are late
    confirmed: bool = False


def _integral(times: Array, rates: Array, at: Array) -> Array:
    sums = np.cumsum(np.diff(times, prepend=times[0])[:, None] * rates, 0)
    sums -= np.diff(times, prepend=times[0])[:, None] * rates / 2
    return np.stack([np.interp(at, times, column) for column in sums.T], -1)


def _without(values: Array, basis: Array) -> Array:
    """What the columns of `basis` cannot explain."""
    return values - basis @ (np.linalg.pinv(basis) @ values)


def _energy(values: Array) -> Array:
    return np.square(values).sum((-2, -1))


class Audit:
    """Noise in the scans is no evidence: a fault counts only if correcting it explains them."""

    def __init__(self) -> None:
        self._chain = [np.eye(4)]  # every scan as tracked; the graph's poses bend to the IMU
        self._poses: deque[tuple[int, Array, bool]] = deque(maxlen=STEPS)

    def add(self, seen: Seen) -> None:
        self._chain.append(pose := self._chain[seen.reference] @ seen.reference_from_scan)
        if seen.lost or (self._poses and seen.stamp_ns - self._poses[-1][0] > LONGEST_STEP_NS):
            self._poses.clear()
        self._poses.append((seen.stamp_ns, pose, seen.placed))

    def clear(self) -> None:
        self._poses.clear()

    @property
    def span_ns(self) -> tuple[int, int] | None:
        """The readings that `verdict` needs; None while there are too few scans."""
        if len(self._poses) < FEWEST_WILD + 3:
            return None
        return self._poses[0][0], self._poses[-1][0]

    def verdict(self, readings: Readings) -> Verdict:
        stamps, poses, placed = map(np.array, zip(*list(self._poses)[1:-1], strict=True))
        times = (stamps - self._poses[0][0]) / SECOND_NS
        verdict = self._gyro(readings, times, poses)
        if (
            not verdict.fault
            and not verdict.delay
            and self._pushes_wrongly(readings, times, poses, placed)
        ):
            return Verdict("its accelerations point another way")
        return verdict

    @staticmethod
    def _gyro(readings: Readings, times: Array, poses: Array) -> Verdict:
        steps = poses[:-1, :3, :3].swapaxes(1, 2) @ poses[1:, :3, :3]
        seen, seconds = np.array(list(map(rotation_log, steps))), np.diff(times)[:, None]
        felt = np.diff(
            _integral(readings.times, readings.values[:, 3:], times + DELAYS[:, None]), axis=1
        )
        now = len(DELAYS) // 2
        misses = np.linalg.norm(felt[now] - seen, axis=1)
        wild = misses > np.maximum(np.linalg.norm(seen, axis=1), WILD_RATE * seconds[:, 0])
        if wild.sum() >= max(FEWEST_WILD, len(wild) / 3):
            return Verdict("it turns when the scans do not")
        if len(seen) < FEWEST_STEPS:
            return Verdict()
        seen, felt = _without(seen, seconds), _without(felt, seconds)  # a bias explains those
        if (turning := _energy(seen)) < len(seen) * LEAST_TURN**2:
            return Verdict()
        remounted = min(_without(seen, felt[::5]), key=_energy)
        # The walls of a round tunnel hold the roll far less well than the rest.
        noise = remounted.T @ remounted + 0.05 * _energy(remounted) * np.eye(3)
        weights = np.linalg.inv(np.linalg.cholesky(noise + len(seen) * 1e-9 * np.eye(3))).T
        misfits = _energy((felt - seen) @ weights)
        best, explained = int(np.argmin(misfits)), _energy(seen @ weights) / (misfits + 1e-9)
        askew = _energy(felt[best] - seen) > ASKEW * turning
        if askew and misfits[best] > 2 * CLEARLY * _energy(remounted @ weights):
            return Verdict("it turns about other axes")
        late = abs(DELAYS[best]) > LEAST_DELAY and misfits[now] > CLEARLY * misfits[best]
        if late and explained[best] > 1 / ASKEW:
            return Verdict(delay=float(DELAYS[best]))
        return Verdict(confirmed=bool(explained[now] > CLEARLY / ASKEW))

    @staticmethod
    def _pushes_wrongly(readings: Readings, times: Array, poses: Array, placed: Array) -> bool:
        """Both must show a change of speed: scans that wrongly stand say nothing against an IMU."""
        measured = placed[1:] & placed[:-1]
        if measured.sum() < FEWEST_STEPS:
            return False
        middles, seconds = (times[1:] + times[:-1]) / 2, np.diff(times)[:, None]
        seen = np.diff(poses[:, :3, 3], axis=0) / seconds
        gains = np.diff(_integral(readings.times, readings.values[:, :3], middles), axis=0)
        felt = np.cumsum([np.zeros(3), *np.einsum("nij,nj->ni", poses[1:-1, :3, :3], gains)], 0)
        steady = np.column_stack([np.ones(len(middles)), middles])  # gravity, tilt and bias
        seen, felt = (_without(speeds[measured], steady[measured]) for speeds in (seen, felt))
        surges = _energy(seen), _energy(felt)
        return bool(
            min(surges) > len(seen) * LEAST_SURGE**2
            and _energy(felt - seen) > 0.8 * sum(surges)
            and _energy(_without(seen, felt)) < surges[0] / CLEARLY
        )
