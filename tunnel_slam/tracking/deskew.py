"""The sensor's motion during a sweep, and its removal from the points."""

import math
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, from_vector
from tunnel_slam.pointops import kernel
from tunnel_slam.sensors import SECOND_NS, Scan

KNOTS = np.linspace(-0.15, 0.15, 61)  # seconds from the middle of the sweep
TABLE_SIZE = 1024
LONGEST_INTERVAL = 0.35  # seconds between scans; across more, their step says nothing of a sweep


@dataclass(frozen=True)
class SweepMotion:
    """middle_from_then as (rotation vector, translation) at each of `KNOTS`.

    Poses are estimated at the middle of the sweep, where an error in velocity cancels.
    """

    vectors: Array

    @classmethod
    def steady(cls, twist: Array) -> "SweepMotion":
        return cls(KNOTS[:, None] * twist)

    def faster_by(self, twist: Array) -> "SweepMotion":
        return SweepMotion(self.vectors + KNOTS[:, None] * twist)

    def twist(self, seconds: float) -> Array:
        before, after = _interpolate(self.vectors, seconds + np.array([-0.005, 0.005]))
        return (after - before) / 0.01

    def shortfall(self, velocity: Array) -> Array:
        """The twist by which it would have to be faster, to have this velocity at its middle."""
        return np.append(np.zeros(3), velocity - self.twist(0.0)[3:])

    def at(self, seconds: float) -> Array:
        return from_vector(_interpolate(self.vectors, np.array([seconds]))[0])


@kernel
def _interpolate(vectors: Array, seconds: Array) -> Array:
    found = np.empty((len(seconds), 6))
    for i in range(len(seconds)):
        position = (seconds[i] - KNOTS[0]) / (KNOTS[1] - KNOTS[0])
        before = min(max(int(position), 0), len(KNOTS) - 2)
        for k in range(6):
            found[i, k] = vectors[before, k] + (position - before) * (
                vectors[before + 1, k] - vectors[before, k]
            )
    return found


@kernel
def _table(vectors: Array) -> Array:
    """Rows of quaternion xyz, translation and quaternion w."""
    table = np.empty((len(vectors), 7), np.float32)
    for i in range(len(vectors)):
        angle = max(math.sqrt(vectors[i, 0] ** 2 + vectors[i, 1] ** 2 + vectors[i, 2] ** 2), 1e-12)
        scale, table[i, 6] = math.sin(angle / 2) / angle, math.cos(angle / 2)
        for k in range(3):
            table[i, k], table[i, 3 + k] = scale * vectors[i, k], vectors[i, 3 + k]
    return table


@kernel
def _deskew(
    points: Array, times: Array, first: float, rate: float, table: Array, limits: Array, stride: int
) -> Array:
    moved = np.empty((len(points) // stride, 3), np.float32)
    for i in range(len(moved)):
        x, y, z = points[i * stride, 0], points[i * stride, 1], points[i * stride, 2]
        slot = (times[i * stride] - first) * rate + 0.5 if len(times) else 0.0
        if not (limits[0] ** 2 < x * x + y * y + z * z < limits[1] ** 2 and 0 <= slot < len(table)):
            moved[i, 0] = moved[i, 1] = moved[i, 2] = math.nan
            continue
        k = int(slot)
        a, b, c, w = table[k, 0], table[k, 1], table[k, 2], table[k, 6]
        u, v, s = b * z - c * y, c * x - a * z, a * y - b * x
        u, v, s = u + u, v + v, s + s
        moved[i, 0] = x + w * u + b * s - c * v + table[k, 3]
        moved[i, 1] = y + w * v + c * u - a * s + table[k, 4]
        moved[i, 2] = z + w * s + a * v - b * u + table[k, 5]
    return moved


def deskew(scan: Scan, motion: SweepMotion, ranges: tuple[float, float], stride: int = 1) -> Array:
    """Every so many points, N x 3, seen from mid-sweep; NaN for a miss or one outside `ranges`."""
    first, last = scan.sweep
    middle = (scan.middle_ns - scan.stamp_ns) / SECOND_NS
    table = _table(_interpolate(motion.vectors, np.linspace(first, last, TABLE_SIZE) - middle))
    timed = scan.times is not None and last > first
    times = scan.times.ravel() if scan.times is not None and timed else np.empty(0, np.float32)
    rate = (TABLE_SIZE - 1) / (last - first) if timed else 0.0
    return _deskew(
        scan.points.reshape(-1, 3), times, first, rate, table, np.array(ranges, float), stride
    )
