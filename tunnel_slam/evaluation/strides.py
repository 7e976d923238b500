"""Short displacements, over which an estimate's drift cannot pass for anything else."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly

LONGEST_BRIDGE = 1.0  # seconds between poses that may be interpolated, unless all are that sparse
STRIDE, LONGEST_SPARSE_STRIDE = 1.0, 300.0  # seconds
SPARSE = 2.5  # seconds between fixes
FEWEST_STRIDES, MOST_STRIDES = 10, 400
MARGIN = 60.0  # seconds beyond the estimate from which strides are taken
STANDING = 0.02  # metres a stride
ELASTIC = 0.15  # share by which a comparison may stretch the estimate


class Track:
    """Positions, or any other rows, over time in seconds."""

    def __init__(self, times: Array, positions: Array) -> None:
        self.times, self.positions = times, positions
        self.interval = float(np.median(np.diff(times)))
        self._longest = max(LONGEST_BRIDGE, 2.5 * self.interval)

    def at(self, times: Array) -> tuple[Array, Array]:
        """Positions, and whether each is known: not outside the track, nor in one of its gaps."""
        after = np.searchsorted(self.times, times).clip(1, len(self.times) - 1)
        start, end = self.times[after - 1], self.times[after]
        share = ((times - start) / np.maximum(end - start, 1e-9))[..., None]
        positions = (1 - share) * self.positions[after - 1] + share * self.positions[after]
        on_a_pose = np.minimum(np.abs(times - start), np.abs(times - end)) < 1e-3
        return positions, on_a_pose | (
            (times >= start) & (times <= end) & (end - start <= self._longest)
        )

    @property
    def sparse(self) -> bool:
        return self.interval >= SPARSE


@dataclass(frozen=True)
class Strides:
    """The truth's displacements over a second or, if it is sparser, from fix to fix."""

    starts: Array
    ends: Array
    true: Array

    @classmethod
    def of(cls, truth: Track, first: float = -np.inf, last: float = np.inf) -> "Strides":
        times = truth.times
        ends = np.searchsorted(times, times + STRIDE).clip(max=len(times) - 1)
        lengths = times[ends] - times
        longest = LONGEST_SPARSE_STRIDE if truth.sparse else 3 * STRIDE
        near = (times > first - MARGIN) & (times < last + MARGIN)
        usable = near & (lengths >= STRIDE) & (lengths < longest)
        moves = np.linalg.norm(truth.positions[ends] - truth.positions, axis=1) > STANDING
        # A long halt must not drown the way, which alone tells the time.
        moving = np.flatnonzero(usable & moves)
        standing = evenly(np.flatnonzero(usable & ~moves), max(len(moving), FEWEST_STRIDES))
        starts = evenly(np.union1d(moving, standing), MOST_STRIDES)
        ends = ends[starts]
        return cls(times[starts], times[ends], truth.positions[ends] - truth.positions[starts])

    def along(self, estimate: Track, offsets: Array) -> tuple[Array, Array]:
        """The estimate's own strides at each offset, zero where unknown, and which are known."""
        first, first_known = estimate.at(self.starts - offsets[..., None])
        last, last_known = estimate.at(self.ends - offsets[..., None])
        known = first_known & last_known
        return (last - first) * known[..., None], known

    def misses(self, estimate: Track, offsets: Array, elastic: bool = False) -> tuple[Array, Array]:
        """Each stride's squared error, once all are turned or mirrored to fit; which are known."""
        strides, known = self.along(estimate, offsets)
        left, agreement, right = np.linalg.svd(strides.swapaxes(1, 2) @ self.true)
        fitted = strides @ left @ right
        if elastic:
            scale = agreement.sum(1) / np.maximum(np.square(strides).sum((1, 2)), 1e-12)
            fitted *= scale.clip(1 - ELASTIC, 1 + ELASTIC)[:, None, None]
        return np.square(fitted - self.true).sum(2) * known, known

    def without_leaps(self, estimate: Track, offset: float) -> "Strides":
        """Less the few that are too long and miss grossly, and their neighbours."""
        (squares,), (known,) = self.misses(estimate, np.array([offset]))
        if not known.any():
            return self
        both = np.square([self.true, self.along(estimate, np.array(offset))[0]]).sum(2).max(0)
        usual_length, usual_miss = np.quantile([both[known], squares[known]], 0.8, axis=1)
        leaps = (both > 1.5 * usual_length) & (squares > max(0.1 * usual_length, 20 * usual_miss))
        gross = self.starts[leaps]
        kept = ~(np.abs(self.starts[:, None] - gross) <= STRIDE).any(1)
        return (
            Strides(self.starts[kept], self.ends[kept], self.true[kept])
            if kept.mean() > 0.7
            else self
        )

    def misfit(self, estimate: Track, offsets: Array, elastic: bool = False) -> tuple[Array, Array]:
        """The mean of the `misses` at each offset, and how many strides overlap there."""
        squares, known = self.misses(estimate, offsets, elastic)
        return squares.sum(1) / known.sum(1).clip(min=1), known.sum(1)
