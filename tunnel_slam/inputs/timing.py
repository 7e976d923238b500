"""Puts every sensor on the LiDAR's clock."""

from collections import deque

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.inputs.clock import Clock
from tunnel_slam.sensors import SECOND_NS

SENSORS = {"points": "LiDAR", "imu": "IMU", "image": "camera", "wheels": "wheel odometry"}
LONGEST_LATENCY = 2.0  # seconds; a smaller difference may be a slow link, not another clock
CERTAIN = 20.0  # seconds; no link is as slow
ON_HOST = (-0.2, 0.5)  # seconds from stamp to arrival, of a sensor on the host's clock
STEADY, LEAST_CHANGE = 0.1, 0.01  # seconds
COMPARED = 100  # messages
NEAR = 0.3  # seconds between the arrivals that are compared
LONGEST_BURST = 0.15 * SECOND_NS


def spread_evenly(stamps_ns: list[int], before_ns: int | None) -> list[int]:
    """Sorted stamps. Where a burst was stamped as it arrived, they go back to the time before."""
    stamps = np.array(stamps_ns, np.int64)
    gaps = np.diff(stamps, prepend=stamps[:1] if before_ns is None else before_ns)
    short = gaps[(gaps >= 0) & (gaps < LONGEST_BURST)][before_ns is None :]
    period = short.mean() if len(short) else 0.0
    firsts = np.flatnonzero(gaps[1:] >= period / 4) + 1
    if 2 * len(firsts) >= len(stamps) - 1:
        return stamps_ns
    for first, burst in zip([0, *firsts], np.split(stamps, firsts), strict=True):
        step = (gaps[first] + burst[-1] - burst[0]) / len(burst)
        step = step if period / 2 < step < 1.5 * period else period
        burst[:] = burst[-1] - np.round(step * np.arange(len(burst))[::-1]).astype(np.int64)
    return list(stamps.tolist())


def _excess(lags: Array) -> Array:
    """A sensor on the host's clock needs no correction, however long its messages travel."""
    return lags * (not ON_HOST[0] < lags.min() < ON_HOST[1])


class Timing:
    """A message's lag, from its stamp to its arrival, is about the same for all on one clock."""

    def __init__(self) -> None:
        self.clocks = {kind: Clock() for kind in SENSORS}
        self.offsets_ns = dict.fromkeys(SENSORS, 0)  # how far ahead of the LiDAR's each clock is
        self._recent = {kind: deque[tuple[int, int]](maxlen=COMPARED) for kind in SENSORS}

    def time_of(
        self, kind: str, stamp_ns: int, arrival_ns: int, mark: int = 0, duration_ns: int = 0
    ) -> int | None:
        """On the sensor's own clock, made continuous; None for a repeat."""
        time_ns = self.clocks[kind].time_of(stamp_ns, arrival_ns, mark, self.clocks.values())
        if time_ns is not None:
            self._recent[kind].append((arrival_ns, arrival_ns - time_ns - duration_ns))
        return time_ns

    def lag(self, kind: str) -> float | None:
        """The least recent lag, in seconds."""
        return min((lag / SECOND_NS for _, lag in self._recent[kind]), default=None)

    @property
    def replay_restarted(self) -> bool:
        """The last cloud began a recording anew: it went back, and no sensor is on host time."""
        clouds = self.clocks["points"]
        live = any(
            abs(lag + shift / SECOND_NS) < CERTAIN + 40  # TAI is 37 s from UTC
            for kind, clock in self.clocks.items()
            if (lag := self.lag(kind)) is not None
            for shift in (0, clock.shift_ns)
        )
        return clouds.looped or (clouds.went_back and not live)

    def relate(self) -> None:
        """Bring the offsets up to date. An IMU on the LiDAR's clock tells it with least delay."""
        self._relate("imu", "points")
        shared = bool(self._recent["imu"]) and not self.offsets_ns["imu"]
        for kind in ("image", "wheels"):
            if not (shared and self._relate(kind, "imu")):
                self._relate(kind, "points")

    def _relate(self, kind: str, reference: str) -> bool:
        if not (self._recent[kind] and self._recent[reference]):
            return False
        arrived, lagged = (
            np.subtract(self._recent[kind][-1], self._recent[reference][-1]) / SECOND_NS
        )
        if not self.offsets_ns[kind] and abs(arrived) < NEAR and abs(lagged) < STEADY:
            return True
        (arrivals, lags), (known, known_lags) = (
            np.array(self._recent[name], float).T / SECOND_NS for name in (kind, reference)
        )
        order = np.argsort(known)
        near = (arrivals > known.min() - NEAR) & (arrivals < known.max() + NEAR)
        if not near.any():
            return False
        lags, expected = lags[near], np.interp(arrivals[near], known[order], known_lags[order])
        ahead = np.sort(_excess(expected) - _excess(lags))
        low, offset, high = ahead[[len(ahead) // 4, len(ahead) // 2, 3 * len(ahead) // 4]]
        steady = len(ahead) >= 5 and high - low < STEADY
        # Nothing arrives before it is stamped, so beside a sensor on the host's clock that tells.
        earlier, later = sorted([lags.min(), expected.min()])
        foretold = earlier < ON_HOST[0] < later < ON_HOST[1]
        apart = abs(offset) > LONGEST_LATENCY or (foretold and abs(offset) > -ON_HOST[0])
        if not apart:
            self.offsets_ns[kind] = 0
        elif (steady or abs(offset) > CERTAIN) and (
            abs(offset - self.offsets_ns[kind] / SECOND_NS) > LEAST_CHANGE
        ):
            self.offsets_ns[kind] = round(offset * SECOND_NS)
        return True

    def problems(self) -> list[str]:
        """Without running counts, so that each is logged once."""
        found = []
        for kind, sensor in SENSORS.items():
            clock = self.clocks[kind]
            if self.offsets_ns[kind]:
                found.append(
                    f"the {sensor} is on another clock than the LiDAR, so they were related by "
                    "arrival times; to be exact, synchronise them (Ouster: timestamp_mode)"
                )
            if clock.steps:
                seconds = clock.steps[0].size_ns / SECOND_NS
                found.append(
                    f"the {sensor}'s stamps jump, first by {seconds:+.2f} s, and were "
                    "made continuous; let its clock settle before you record"
                )
            if clock.tally["holes"]:
                found.append(
                    f"the {sensor} falls silent for up to {clock.longest_hole_ns / SECOND_NS:.1f} "
                    "s; check its cable, the load on the recorder, and DDS (docs/ros.md)"
                )
        return found
