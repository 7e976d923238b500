"""Judges an alignment and, when it is in doubt, looks for a better one from other starts."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from tunnel_slam.geometry import Array, rigid, separation, yaw_rotation
from tunnel_slam.tracking.deskew import LONGEST_INTERVAL
from tunnel_slam.tracking.keyframe import Sweep
from tunnel_slam.tracking.solver import Alignment, align
from tunnel_slam.tracking.surfels import Surface
from tunnel_slam.tracking.visibility import conflict

CONVINCING, DOUBTFUL, LOST = 0.85, 0.7, 0.4  # support, relative to that of recent scans
LEAST_SUPPORT = 0.12
CONFLICT_WEIGHT, LEAST_CONFLICT = 10, 0.02
STEADY_TURN = math.radians(10)  # below it a scan cannot have been turned round
TURNS = (-35, 35, -70, 70, -105, 105, -140, 140, 180)  # degrees to try, without a gyro
WINDOW = 0.8  # metres along a tunnel, around each start
WIDEST_SEARCH = 2.0  # metres


class GlobalRegistration(Protocol):
    """Both give target_from_source."""

    def propose(self, source: Sweep, target: Sweep) -> list[Array]: ...

    def locate(
        self, source: Sweep, target: Sweep, predicted: Array, expected: Callable[[Array], bool]
    ) -> Array | None: ...


@dataclass(frozen=True)
class Guess:
    """Where the motion so far puts a scan."""

    reference_from_scan: Array
    position_sigma: float  # gathered since the previous scan
    rotation_sigma: float
    seconds: float  # since the previous scan
    inertial: bool  # the gyro gave the rotation
    forward: Array | None = None  # set while the speed is so unknown that it may be guessed


def relative_fit(found: Alignment | None, usual_support: float) -> float:
    return found.support / usual_support if found and found.support >= LEAST_SUPPORT else 0.0


@dataclass(frozen=True)
class Recovery:
    sweep: Sweep
    guess: Guess
    reference: Sweep
    surface: Surface
    reference_from_previous: Array
    usual_support: float
    in_tunnel: bool
    registrar: GlobalRegistration | None
    cues: Collection[str]

    def needed(self, found: Alignment | None) -> bool:
        # After a gap the true place may lie outside the search, and a repeat of it inside.
        jumped = (
            self.in_tunnel
            and self.guess.position_sigma > 0.15
            and self.guess.seconds > LONGEST_INTERVAL
        )
        return jumped or self._merit(found) < DOUBTFUL

    def best(self, found: Alignment | None) -> Alignment | None:
        """`found` itself, a better alignment, or None if the scan is lost."""
        return (self._along_tunnel(found) if self.in_tunnel else None) or self._anywhere(found)

    def _align(self, start: Array, window: float = WINDOW) -> Alignment | None:
        frame = self.sweep.frame
        return align(frame, self.surface, start, 0.2 * frame.typical_range, window, self.cues)

    def _conflict(self, found: Alignment) -> float:
        return conflict(self.sweep.frame, self.reference.frame, found.transform)

    def _turn(self, found: Alignment) -> float:
        expected = (
            self.guess.reference_from_scan if self.guess.inertial else self.reference_from_previous
        )
        return separation(found.transform, expected)[1]

    def _merit(self, found: Alignment | None) -> float:
        """About 1 for a pose as good as the recent ones.

        A tunnel or a room fits nearly as well turned round. So prefer the expected heading, and
        ask free space, except in tunnels: there it would side with whatever keeps pace.
        """
        if found is None:
            return -math.inf
        fit, turn = relative_fit(found, self.usual_support), self._turn(found)
        if self.guess.inertial:
            return fit - 0.3 * turn
        unsteady = not self.in_tunnel and self.guess.rotation_sigma + turn > STEADY_TURN
        return fit - 0.04 * turn**2 - (CONFLICT_WEIGHT * self._conflict(found) if unsteady else 0.0)

    def _expected(self, pose: Array) -> bool:
        distance, turn = separation(pose, self.guess.reference_from_scan)
        return distance < 0.3 + 4 * self.guess.position_sigma and turn < math.pi / 2

    def _along_tunnel(self, found: Alignment | None) -> Alignment | None:
        """The walls fit best wherever the scans are nearest, so only a proof may decide."""
        predicted = self.guess.reference_from_scan

        def fits(other: Alignment | None) -> Alignment | None:
            return other if other and other.free_axis and self._merit(other) > LOST else None

        found = fits(found)
        if self.registrar:
            place = self.registrar.locate(self.sweep, self.reference, predicted, self._expected)
            if place is not None:
                near = found and found.proof and separation(found.transform, place)[0] < 0.2
                if best := found if near else fits(self._align(place, window=0.2)):
                    return best
        if not (found and (found.unique or self._expected(found.transform))):
            return None  # a corridor may have ended, or the sensor turned
        # The tracker's own search stands if it covered every place that the motion allows.
        covered = 3 * self.guess.position_sigma < WIDEST_SEARCH
        if found.proof and (covered or (found.unique and not self.registrar)):
            return found
        return self._align(predicted, window=0.0)

    def _starts(self) -> Iterator[Array]:
        """The cheap ones first."""
        yield from (self.guess.reference_from_scan, self.reference_from_previous)
        for turn in () if self.guess.inertial else TURNS:
            yield self.reference_from_previous @ rigid(yaw_rotation(math.radians(turn)))
        if self.registrar:
            yield from self.registrar.propose(self.sweep, self.reference)

    def _only_the_view_changed(self, best: Alignment, other: Alignment) -> bool:
        """A wide search has led back to a steady, held pose, and free space allows it."""
        distance, turn = separation(best.transform, other.transform)
        return (
            best is not other
            and not best.free_axis
            and relative_fit(best, self.usual_support) >= LOST
            and distance + turn * self.sweep.frame.typical_range < 0.2 * self.sweep.frame.spacing
            and self.guess.rotation_sigma + self._turn(best) < 2 * STEADY_TURN
            and self._conflict(best) < LEAST_CONFLICT
        )

    def _anywhere(self, found: Alignment | None) -> Alignment | None:
        def merit(other: Alignment | None) -> float:
            return self._merit(other) - (0.0 if other and other.held_by else 0.2)

        best, best_merit, tried = found, merit(found), []
        for other in filter(None, map(self._align, self._starts())):
            tried.append(other)
            if (other_merit := merit(other)) > best_merit + 0.03:
                best, best_merit = other, other_merit
            if best_merit > CONVINCING or (best and self._only_the_view_changed(best, other)):
                break
        return best if relative_fit(best, self.usual_support) >= LOST else self._consensus(tried)

    def _consensus(self, tried: list[Alignment]) -> Alignment | None:
        """Little fits where the view has changed. Yet several starts may agree, unrivalled."""
        conflicts, spacing = list(map(self._conflict, tried)), self.sweep.frame.spacing
        possible = [
            f
            for f, share in zip(tried, conflicts, strict=True)
            if share < min(conflicts) + LEAST_CONFLICT
        ]

        def near(one: Alignment, spacings: float) -> list[Alignment]:
            gaps = ((other, *separation(other.transform, one.transform)) for other in possible)
            return [
                other
                for other, distance, turn in gaps
                if distance < spacings * spacing and turn < 0.05
            ]

        best = max(possible, key=lambda one: one.support * len(near(one, 0.5)), default=None)
        if best is None or len(backers := near(best, 3.0)) < 2:
            return None
        if best.support < 1.5 * max([0.01, *(f.support for f in possible if f not in backers)]):
            return None
        return replace(best, covariance=4 * best.covariance)
