"""Follows the scans from keyframe to keyframe, and notices when it has lost them."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

import numpy as np

from tunnel_slam.geometry import Array, invert, rigid, separation, to_vector, yaw_rotation
from tunnel_slam.tracking.keyframe import Keyframe, Sweep
from tunnel_slam.tracking.solver import Alignment, align
from tunnel_slam.tracking.surfels import Surface
from tunnel_slam.tracking.unorganised import NearestSurface
from tunnel_slam.tracking.visibility import conflict

KEYFRAME_TURN = math.radians(25)
LEAST_BASELINE = 0.3  # metres; beyond it, what moves with the sensor no longer matches itself
WIDEST_SEARCH = 2.0  # metres
CONVINCING, DOUBTFUL, LOST = 0.85, 0.7, 0.4  # support, relative to that of recent scans
LEAST_SUPPORT = 0.12
CONFLICT_WEIGHT = 10
STEADY_TURN = math.radians(10)  # below it a scan cannot have been turned round
AXIS_ERROR = np.repeat([0.001, 0.003], 3)  # radians and metres, a metre along an unheld axis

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


def _consensus(tried: list[Alignment], tolerance: float) -> Alignment | None:
    """Little fits where the view has changed. Yet many starts may lead to one unrivalled pose."""
    if not tried:
        return None
    best = max(tried, key=lambda alignment: alignment.support)
    gaps = [separation(other.transform, best.transform) for other in tried]
    rivals = [
        o.support for o, gap in zip(tried, gaps, strict=True) if gap[0] > tolerance or gap[1] > 0.02
    ]
    if len(tried) - len(rivals) < 3 or best.support < 1.5 * max([0.015, *rivals]):
        return None
    return replace(best, covariance=4 * best.covariance)


class Tracker:
    def __init__(self, keyframe_distance: float, propose: Proposer) -> None:
        self._keyframe_distance, self._propose = keyframe_distance, propose
        self._supports: deque[float] = deque(maxlen=15)
        self._blind = 0.0
        self._losses = 0
        self._in_tunnel = False

    def start(self, sweep: Sweep, node: int, pose: Array) -> None:
        """Begin again from this scan alone."""
        self.reference = self._newest = Keyframe(node, sweep, pose, self._blind)
        self._surface: Surface = sweep.surface
        self._previous = np.eye(4)

    def _refer_to_newest(self) -> None:
        newest = self._newest
        if isinstance(self._surface, NearestSurface) and not newest.sweep.frame.beams:
            moved = invert(self.reference.pose) @ newest.pose
            self._surface = self._surface.joined_by(newest.sweep.frame, moved)
        else:
            self._surface = newest.sweep.surface
        self.reference = newest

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
        if jumped or self._merit(sweep, guess, found) < DOUBTFUL:
            tracked = self._recover(sweep, guess, found)
        tracked = self._deskew_again(tracked, guess)
        if (found := tracked.alignment) and not found.held_by:
            # The walls were fitted at the guessed place. Unless that costs something, the error in
            # their direction would let them confirm the guess.
            leak = np.diag(np.square(AXIS_ERROR * uncertainty))
            tracked = replace(tracked, alignment=replace(found, covariance=found.covariance + leak))
        return tracked

    def _fit(self, alignment: Alignment | None) -> float:
        if alignment is None or alignment.support < LEAST_SUPPORT:
            return 0.0
        return alignment.support / (median(self._supports) if self._supports else 0.7)

    def _merit(self, sweep: Sweep, guess: Guess, found: Alignment | None) -> float:
        """About 1 for a pose as good as the recent ones."""
        if found is None:
            return -math.inf
        # A tunnel or a room fits nearly as well turned round. Prefer the expected heading, and
        # ask free space, except in tunnels: there it would side with whatever keeps pace.
        if guess.inertial:
            return (
                self._fit(found) - 0.3 * separation(found.transform, guess.reference_from_scan)[1]
            )
        turn = separation(found.transform, self._previous)[1]
        merit = self._fit(found) - 0.04 * turn**2
        if not self._in_tunnel and guess.rotation_sigma + turn > STEADY_TURN:
            merit -= CONFLICT_WEIGHT * conflict(
                sweep.frame, self.reference.sweep.frame, found.transform
            )
        return merit

    def _starts(self, sweep: Sweep, guess: Guess) -> Iterator[Array]:
        """Other places to align from, the cheap ones first."""
        proposed = self._propose(sweep, self.reference.sweep, self._in_tunnel)
        turns = () if guess.inertial else (-35, 35, -70, 70, -105, 105, -140, 140, 180)
        turned = (self._previous @ rigid(yaw_rotation(math.radians(turn))) for turn in turns)
        nearby = chain([guess.reference_from_scan, self._previous], turned)
        return chain(proposed, nearby) if self._in_tunnel else chain(nearby, proposed)

    def _recover(self, sweep: Sweep, guess: Guess, found: Alignment | None) -> Tracked:
        def merit(alignment: Alignment | None) -> float:
            return self._merit(sweep, guess, alignment) - 0.2 * (
                not (alignment and alignment.held_by)
            )

        best, best_merit, tried = found, merit(found), []
        for start in self._starts(sweep, guess):
            other = align(sweep.frame, self._surface, start, 0.2 * sweep.frame.typical_range, 0.8)
            tried.append(other)
            if (other_merit := merit(other)) > best_merit + 0.03:
                best, best_merit = other, other_merit
            if best_merit > CONVINCING:
                break
        if self._fit(best) < LOST:
            best = _consensus([other for other in tried if other], sweep.frame.spacing)
        if best is None:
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
        distance, turn = separation(self._newest.pose, pose)
        spacing = min(self._keyframe_distance, 0.3 * frame.typical_range)
        if (
            distance > spacing
            or turn > KEYFRAME_TURN
            or (thinning and distance + turn > 0.3 * spacing)
        ):
            if self.reference is not self._newest:
                self._refer_to_newest()
            made = Keyframe(node, tracked.sweep, pose, self._blind)
            self._newest = made
            distance = 0.0
        baseline = min(LEAST_BASELINE, spacing / 2)
        stale = separation(self.reference.pose, pose)
        urgent = (
            not (frame.beams and found.free_axis)
            or stale[0] > 1.4 * spacing
            or stale[1] > KEYFRAME_TURN
        )
        if self.reference is not self._newest and (distance > baseline or urgent):
            self._refer_to_newest()
        self._previous = invert(self.reference.pose) @ pose
        return made
