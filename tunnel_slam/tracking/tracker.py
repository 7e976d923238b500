"""Follows the scans from keyframe to keyframe, and notices when it has lost them."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

import numpy as np

from tunnel_slam.geometry import Array, invert, rigid, separation, to_vector, yaw_rotation
from tunnel_slam.tracking.keyframe import Keyframe, Sweep, local_map
from tunnel_slam.tracking.solver import Alignment, align
from tunnel_slam.tracking.surfels import Surface

KEYFRAME_TURN = math.radians(25)
LEAST_BASELINE = 0.3  # metres; beyond it, what moves with the sensor no longer matches itself
LOCAL_MAP_KEYFRAMES = 10
WIDEST_SEARCH = 2.0  # metres
DOUBTFUL, LOST = 0.7, 0.4  # support, relative to that of recent scans
LEAST_SUPPORT = 0.12

# Guesses at target_from_source from global registration, given (source, target, in a tunnel).
Proposer = Callable[[Sweep, Sweep, bool], Iterable[Array]]


@dataclass(frozen=True)
class Guess:
    """Where the motion so far puts a scan."""

    reference_from_scan: Array
    position_sigma: float  # gathered since the previous scan
    rotation_sigma: float
    seconds: float  # since the previous scan
    inertial: bool  # the gyro gave the rotation


@dataclass(frozen=True)
class Tracked:
    sweep: Sweep
    alignment: Alignment | None  # None: lost
    recovered: bool = False


class Tracker:
    def __init__(self, keyframe_distance: float, propose: Proposer) -> None:
        self.keyframes: deque[Keyframe] = deque(maxlen=LOCAL_MAP_KEYFRAMES)
        self._keyframe_distance, self._propose = keyframe_distance, propose
        self._supports: deque[float] = deque(maxlen=15)
        self._blind = 0.0
        self._losses = 0
        self._in_tunnel = False

    def start(self, sweep: Sweep, node: int, pose: Array) -> None:
        """Begin again from this scan alone."""
        self.keyframes.clear()
        self.keyframes.append(Keyframe(node, sweep, pose, self._blind))
        self._refer_to_newest()
        self._previous = np.eye(4)

    def _refer_to_newest(self) -> None:
        self.reference = newest = self.keyframes[-1]
        alone = newest.sweep.frame.beams or len(self.keyframes) == 1
        self._surface: Surface = newest.sweep.surface if alone else local_map(list(self.keyframes))

    def track(self, sweep: Sweep, guess: Guess) -> Tracked:
        """Align a scan to `reference`."""
        self._blind += guess.position_sigma
        uncertainty = 3 * (self._blind - self.reference.blind)
        slack = (
            0.03 + 2 * guess.position_sigma + 2 * guess.rotation_sigma * sweep.frame.typical_range
        )
        slack = min(slack, 0.25 * sweep.frame.typical_range)
        window = min(0.12 + uncertainty, WIDEST_SEARCH)
        found = align(sweep.frame, self._surface, guess.reference_from_scan, slack, window)

        # After a gap the true place may lie outside the search, and a repeat of it inside.
        jumped = self._in_tunnel and 3 * guess.position_sigma > 0.5 and guess.seconds > 0.35
        tracked = Tracked(sweep, found)
        if jumped or self._fit(found) < DOUBTFUL:
            tracked = self._recover(sweep, guess, found)
        return self._deskew_again(tracked, guess)

    def _fit(self, alignment: Alignment | None) -> float:
        if alignment is None or alignment.support < LEAST_SUPPORT:
            return 0.0
        return alignment.support / (median(self._supports) if self._supports else 0.7)

    def _starts(self, sweep: Sweep, guess: Guess) -> Iterator[Array]:
        """Other places to align from, the cheap ones first."""
        predicted = guess.reference_from_scan
        proposed = self._propose(sweep, self.reference.sweep, self._in_tunnel)
        turns = () if guess.inertial else (-25, 25, -50, 50, -75, 75)
        turned = (self._previous @ rigid(yaw_rotation(math.radians(turn))) for turn in turns)
        nearby = chain([predicted, self._previous], turned)
        return chain(proposed, nearby) if self._in_tunnel else chain(nearby, proposed)

    def _recover(self, sweep: Sweep, guess: Guess, found: Alignment | None) -> Tracked:
        def merit(alignment: Alignment | None) -> float:
            if alignment is None:
                return -1.0
            # A tunnel or a room fits nearly as well turned round: prefer the expected heading.
            turn = separation(alignment.transform, guess.reference_from_scan)[1]
            penalty = (0.3 if guess.inertial else 0.04) * turn
            return self._fit(alignment) + 0.2 * bool(alignment.held_by) - penalty

        best = found
        for start in self._starts(sweep, guess):
            other = align(sweep.frame, self._surface, start, 0.2 * sweep.frame.typical_range, 0.8)
            if merit(other) > merit(best) + 0.03:
                best = other
            if merit(best) > 1.05:
                break
        if self._fit(best) < LOST:
            return Tracked(sweep, None)
        return Tracked(sweep, best, recovered=best is not found)

    def _deskew_again(self, tracked: Tracked, guess: Guess) -> Tracked:
        """If the scan moved otherwise than predicted, so did the sensor during the sweep."""
        sweep, found = tracked.sweep, tracked.alignment
        first, last = sweep.scan.sweep
        if found is None or last == first or guess.seconds > 0.35:
            return tracked
        twist = to_vector(invert(guess.reference_from_scan) @ found.transform) / guess.seconds
        twist[:3] *= not guess.inertial
        skew = np.linalg.norm(twist * np.repeat([sweep.frame.typical_range, 1], 3)) * (last - first)
        if skew < 0.03:
            return tracked
        if not self._supports:  # the first scan was deskewed with no idea of the speed either
            self.start(
                self.reference.sweep.faster_by(twist), self.reference.node, self.reference.pose
            )
        sweep = sweep.faster_by(twist)
        again = align(sweep.frame, self._surface, found.transform, 0.05, 0.15)
        return replace(tracked, sweep=sweep, alignment=again) if again else tracked

    def settle(self, tracked: Tracked, node: int, reference_from_scan: Array) -> Keyframe | None:
        """Take the fused pose of the scan just tracked; returns the keyframe that it became."""
        pose, found = self.reference.pose @ reference_from_scan, tracked.alignment
        self._losses = 0 if found else self._losses + 1
        if found is None:
            if self._losses < 2:  # one bad scan must not replace a good keyframe
                return None
            self.start(tracked.sweep, node, pose)
            return self.reference
        if found.held_by:
            self._blind = self.reference.blind
        thinning = self._fit(found) < 0.8
        self._supports.append(found.support)
        self._in_tunnel = found.free_axis

        frame, made = tracked.sweep.frame, None
        distance, turn = separation(self.keyframes[-1].pose, pose)
        spacing = min(self._keyframe_distance, 0.3 * frame.typical_range)
        if (
            distance > spacing
            or turn > KEYFRAME_TURN
            or (thinning and distance + turn > 0.3 * spacing)
        ):
            if self.reference is not self.keyframes[-1]:
                self._refer_to_newest()
            made = Keyframe(node, tracked.sweep, pose, self._blind)
            self.keyframes.append(made)
            distance = 0.0
        baseline = min(LEAST_BASELINE, spacing / 2)
        stale = separation(self.reference.pose, pose)
        urgent = (
            not (frame.beams and found.free_axis)
            or stale[0] > 1.4 * spacing
            or stale[1] > KEYFRAME_TURN
        )
        if self.reference is not self.keyframes[-1] and (distance > baseline or urgent):
            self._refer_to_newest()
        self._previous = invert(self.reference.pose) @ pose
        return made
