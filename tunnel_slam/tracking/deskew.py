"""The sensor's motion during a sweep, and its removal from the points."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import uint64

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
def _table(vectors: Array, first: float, last: float) -> Array:
    """The top three rows of middle_from_then, flat, at even times from `first` to `last`."""
    vectors = _interpolate(vectors, np.linspace(first, last, TABLE_SIZE))
    table = np.empty((TABLE_SIZE, 12), np.float32)
    for i in range(TABLE_SIZE):
        angle = max(math.sqrt(vectors[i, 0] ** 2 + vectors[i, 1] ** 2 + vectors[i, 2] ** 2), 1e-12)
        scale, w = math.sin(angle / 2) / angle, math.cos(angle / 2)
        for row in range(3):
            j, k = (row + 1) % 3, (row + 2) % 3
            x, y, z = scale * vectors[i, row], scale * vectors[i, j], scale * vectors[i, k]
            table[i, 4 * row + row] = 1 - 2 * (y * y + z * z)
            table[i, 4 * row + j], table[i, 4 * row + k] = 2 * (x * y - z * w), 2 * (x * z + y * w)
            table[i, 4 * row + 3] = vectors[i, 3 + row]
    return table


@kernel
def _deskew(
    points: Array, times: Array, first: float, rate: float, table: Array, limits: Array, stride: int
) -> Array:
    """`points` is flat. Unsigned indices need no check."""
    moved, motions = np.empty((len(points) // (3 * stride), 3), np.float32), table.reshape(-1)
    nearest, farthest = np.float32(limits[0] ** 2), np.float32(limits[1] ** 2)
    for i in range(len(moved)):
        at = uint64(3 * stride * i)
        x, y, z = points[at], points[at + uint64(1)], points[at + uint64(2)]
        slot = (times[uint64(i * stride)] - first) * rate + 0.5 if len(times) else 0.0
        if not (nearest < x * x + y * y + z * z < farthest and 0 <= slot < TABLE_SIZE):
            x, slot = np.float32(math.nan), 0.0
        for axis in range(3):
            k = uint64(12 * int(slot) + 4 * axis)
            a, b, c = motions[k], motions[k + uint64(1)], motions[k + uint64(2)]
            moved[i, axis] = motions[k + uint64(3)] + a * x + b * y + c * z
    return moved


def deskew(scan: Scan, motion: SweepMotion, ranges: tuple[float, float], stride: int = 1) -> Array:
    """Every so many points, N x 3, seen from mid-sweep; NaN for a miss or one outside `ranges`."""
    first, last = scan.sweep
    middle = (scan.middle_ns - scan.stamp_ns) / SECOND_NS
    table = _table(motion.vectors, first - middle, last - middle)
    timed = scan.times is not None and last > first
    times = scan.times.ravel() if scan.times is not None and timed else np.empty(0, np.float32)
    rate = (TABLE_SIZE - 1) / (last - first) if timed else 0.0
    return _deskew(scan.points.ravel(), times, first, rate, table, np.array(ranges, float), stride)


@kernel
def _returns(points: Array, reflectivity: Array) -> Array:
    cloud, count = np.empty((len(points), 4), np.float32), 0
    for i in range(len(points)):
        for axis in range(3):
            cloud[count, axis] = points[i, axis]
        cloud[count, 3] = reflectivity[i] if np.isfinite(reflectivity[i]) else 0
        count += not np.isnan(points[i, 0])
    return cloud[:count]


def deskewed_returns(scan: Scan, motion: SweepMotion, ranges: tuple[float, float]) -> Array:
    """N x 4: xyz and reflectivity, which is 0 if the scan has none."""
    points, shades = deskew(scan, motion, ranges), scan.reflectivity
    return _returns(points, np.zeros(len(points), np.float32) if shades is None else shades.ravel())
