"""Brings an estimated track to the times of a station's fixes."""

import numpy as np

from tunnel_slam.geometry import Array, procrustes
from tunnel_slam.pointops import evenly

LONGEST_BRIDGE = 1.0  # seconds between poses that may be interpolated, unless all are that sparse
WIDEST_OFFSET = 60.0
STRIDE = 1.0  # seconds; over so short a time the estimate's drift cannot pass for an offset
FEWEST_STRIDES, MOST_STRIDES = 10, 400
COARSE_STEP = 0.1


class Track:
    """Positions over time, in seconds."""

    def __init__(self, times: Array, positions: Array) -> None:
        self.times, self.positions = times, positions
        self._longest = max(LONGEST_BRIDGE, 2.5 * float(np.median(np.diff(times))))

    def at(self, times: Array) -> tuple[Array, Array]:
        """Positions, and whether each is known: not outside the track, nor in one of its gaps."""
        after = np.searchsorted(self.times, times).clip(1, len(self.times) - 1)
        start, end = self.times[after - 1], self.times[after]
        share = ((times - start) / (end - start))[..., None]
        positions = (1 - share) * self.positions[after - 1] + share * self.positions[after]
        on_a_pose = np.minimum(np.abs(times - start), np.abs(times - end)) < 1e-3
        return positions, on_a_pose | (
            (times >= start) & (times <= end) & (end - start <= self._longest)
        )


def clock_offset(estimate: Track, times: Array, positions: Array) -> float | None:
    """Seconds by which the fixes' stamps are late; None if the motion does not reveal that."""
    ends = np.searchsorted(times, times + STRIDE).clip(max=len(times) - 1)
    lengths = times[ends] - times
    near = (times > estimate.times[0] - WIDEST_OFFSET) & (
        times < estimate.times[-1] + WIDEST_OFFSET
    )
    starts = evenly(
        np.flatnonzero(near & (lengths >= STRIDE) & (lengths < 3 * STRIDE)), MOST_STRIDES
    )
    if len(starts) < FEWEST_STRIDES:
        return None
    ends = ends[starts]
    true = positions[ends] - positions[starts]

    def misfit(offsets: Array) -> tuple[Array, Array]:
        """The mean square error of the strides, turned to fit, and how many overlap."""
        first, first_known = estimate.at(times[starts] - offsets[:, None])
        last, last_known = estimate.at(times[ends] - offsets[:, None])
        known, strides = first_known & last_known, last - first
        # With each stride's opposite the centroid is zero, and the fit is a pure rotation.
        both_ways = np.concatenate([strides, -strides], 1), np.concatenate([true, -true])[None]
        turn = procrustes(*both_ways, np.tile(known, 2))[:, :3, :3]
        squares = np.square(strides @ turn.swapaxes(1, 2) - true).sum(2)
        return (squares * known).sum(1) / np.maximum(known.sum(1), 1), known.sum(1)

    offsets = np.arange(-WIDEST_OFFSET, WIDEST_OFFSET + COARSE_STEP / 2, COARSE_STEP)
    costs, overlap = misfit(offsets)
    enough = overlap >= max(FEWEST_STRIDES, 0.6 * overlap.max())
    if not enough.any():
        return None
    offsets, costs = offsets[enough], costs[enough] + 1e-8
    # Motion that repeats fits at several offsets; the smallest is the likeliest.
    best = float(offsets[np.argmin(costs * (1 + np.log1p(np.abs(offsets))))])
    for step in (0.01, 0.0005):
        around = best + step * np.arange(-20, 21)
        best = float(around[np.argmin(misfit(around)[0])])
    least, *flanks = misfit(best + np.array([0.0, -0.5, 0.5]))[0]
    return best if min(flanks) > 2 * least + 1e-6 else None
