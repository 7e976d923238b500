"""Places in a tunnel, given by chainage and clock position."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, inlined, kernel
from tunnel_slam.registration.tube import axis_frame
from tunnel_slam.results import chainage as along_route

ASIDE = 3.0  # metres beyond the usual wall that are still the tunnel, as in a lay-by


@inlined
def _blend(nodes: Array, row: int, column: int, share: float) -> float:
    here, there = nodes[np.uint64(row), column], nodes[np.uint64(row + 1), column]
    return here + share * (there - here)


@kernel
def _straighten(points: Array, pose: Array, starts: Array, nodes: Array, step: float) -> Array:
    """`nodes` has rows of origin, tangent, left and up. Beyond its ends, the line is straight."""
    found, last = np.empty((len(points), 3)), len(nodes) - 2
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for axis in range(3):
            turned = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z
            found[i, axis] = turned + pose[axis, 3]
    for i in range(len(points)):
        place, left, up = starts[min(i, len(starts) - 1)], 0.0, 0.0
        for _ in range(8):
            k = min(max(int(place), 0), last)
            share = place - k
            turn = min(max(share, 0.0), 1.0)
            ahead = left = up = 0.0
            for axis in range(3):
                offset = found[i, axis] - _blend(nodes, k, axis, share)
                ahead += offset * _blend(nodes, k, 3 + axis, turn)
                left += offset * _blend(nodes, k, 6 + axis, turn)
                up += offset * _blend(nodes, k, 9 + axis, turn)
            place += ahead / step
            if abs(ahead) < 0.02:
                break
        found[i, 0], found[i, 1], found[i, 2] = place * step, left, up
    return found


class CentreLine:
    """`table` has evenly spaced rows of x, y, z, rising chainage and the tunnel's half width."""

    def __init__(self, table: Array) -> None:
        self._table, self.first, self.last = table, float(table[0, 3]), float(table[-1, 3])
        self._step = (self.last - self.first) / (len(table) - 1)
        tangents = np.gradient(table[:, :3], axis=0)
        tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
        lefts = np.cross(axis_frame(tangents[0])[2] if _shaft(tangents) else (0, 0, 1), tangents)
        lefts /= np.linalg.norm(lefts, axis=1, keepdims=True)
        self._nodes = np.hstack([table[:, :3], tangents, lefts, np.cross(tangents, lefts)])
        self._nearest = Neighbours(table[:, :3])

    def straightened(self, points: Array, seen_from: Array | None = None) -> Array:
        """Chainage, left and up of N x 3 points: of the map, or of a sensor with this pose."""
        pose = np.eye(4) if seen_from is None else np.ascontiguousarray(seen_from)
        starts = self._nearest.query(points if seen_from is None else pose[None, :3, 3])[:, 0]
        points = np.ascontiguousarray(points, float)
        found = _straighten(points, pose, starts.astype(float), self._nodes, self._step)
        found[:, 0] += self.first
        return found

    def holds(self, straight: Array) -> Array:
        """Which of these straightened points are in the tunnel."""
        reach = np.interp(straight[:, 0], self._table[:, 3], self._table[:, 4], -np.inf, -np.inf)
        return np.hypot(straight[:, 1], straight[:, 2]) < math.sqrt(2) * reach + ASIDE

    def of_route(self, positions: Array) -> Array:
        """Each position's chainage. Where the route leaves the tunnel, it counts on from there."""
        straight = self.straightened(positions)
        if (inside := self.holds(straight)).all() or not inside.any():
            return straight[:, 0]
        route, rows = along_route(positions), np.flatnonzero(inside)
        route *= math.copysign(1, np.diff(route[rows]) @ np.diff(straight[rows, 0]))
        return route + np.interp(np.arange(len(route)), rows, straight[rows, 0] - route[rows])


def _shaft(tangents: Array) -> bool:
    return bool(np.abs(tangents[:, 2]).max() > 0.99)


def clock_of(straight: Array) -> Array:
    """Hours from 0 to 12: the crown is at 0 and 12, and the right wall at 3."""
    return np.arctan2(-straight[..., 1], straight[..., 2]) * (6 / np.pi) % 12


def clock_text(hours: float) -> str:
    hour, minute = divmod(round(60 * hours), 60)
    return f"{(hour - 1) % 12 + 1}:{minute:02}"
