"""Accepts a registration only if the evidence singles out one pose."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from tunnel_slam.geometry import UNKNOWN_VARIANCE, Array, invert, separation
from tunnel_slam.registration.axis_evidence import AxisEvidence, Place
from tunnel_slam.registration.sweep_fit import fit_sweeps, wall_constraints
from tunnel_slam.registration.symmetry import half_turn, look_alikes
from tunnel_slam.registration.tube import Tube, axis_frame
from tunnel_slam.registration.wall_marks import WallMarks
from tunnel_slam.threads import of_both
from tunnel_slam.tracking.solver import Alignment, align
from tunnel_slam.tracking.surfels import Frame, Surface

LEAST_OVERLAP = 0.25
RIVAL = 0.8  # a different pose with this share of the best one's overlap
SAME_TURN = math.radians(3)
MODEL_ERROR = 0.5  # metres along a direction that the surfaces leave free
FARTHEST_FROM_PEAK = 2.5  # pixels
TRUST = np.array([1.0, 1.0, 1.0, 2.0])  # in each kind of mark; blotches alone do not repeat
LEAST_SIGMAS = np.repeat([0.0003, 0.002], 3)  # radians and metres; beam biases do not average out
NO_PLACE = "ambiguous: nothing singles out one place along the tunnel"
NO_OVERLAP = "the clouds overlap too little at any pose found"
NO_MATCHES = "no matches were found"
UNHELD = "ambiguous: nothing holds the clouds in one direction"
RIVALLED = "ambiguous: another pose fits as well"


class Scanned(Protocol):
    """A cloud about its viewpoint, in the forms that alignment needs."""

    @property
    def cloud(self) -> Array: ...
    @property
    def frame(self) -> Frame: ...
    @property
    def surface(self) -> Surface: ...


@dataclass(frozen=True)
class Verdict:
    transform: Array  # the best pose found
    reason: str = ""  # why it is not accepted
    overlap: float = 0.0
    covariance: Array = field(default_factory=lambda: UNKNOWN_VARIANCE * np.eye(6))


def same_pose(first: Array, second: Array, frame: Frame) -> bool:
    distance, turn = separation(first, second)
    return distance < 0.07 * frame.typical_range and turn < SAME_TURN


def _fit(source: Scanned, target: Scanned, guess: Array, window: float = 0.0) -> Alignment | None:
    frame = source.frame
    return align(frame, target.surface, guess, 0.06 * frame.typical_range, window)


def _no_overlap(guess: Array, fits: list[Alignment]) -> Verdict:
    return Verdict(guess, NO_OVERLAP, max([0.0, *(fit.support for fit in fits)]))


def _anywhere(source: Scanned, target: Scanned, guesses: list[Array]) -> Verdict:
    """The guess that fits best. Its rivals are the others, and its own look-alikes."""

    def fits(starts: list[Array]) -> list[Alignment]:
        return [fit for start in starts if (fit := _fit(source, target, start, MODEL_ERROR))]

    def merit(fit: Alignment) -> tuple[bool, float]:
        return bool(fit.held_by), fit.support

    tried = fits(guesses)
    if not (fitting := [fit for fit in tried if fit.support >= LEAST_OVERLAP]):
        return _no_overlap(guesses[0], tried)
    fitting += fits(look_alikes(target.frame, max(fitting, key=merit).transform))
    best, reason = max(fitting, key=merit), ""
    loose_turn = np.linalg.eigvalsh(best.covariance[:3, :3])[-1] > SAME_TURN**2
    if loose_turn or best.free_axis:
        reason = UNHELD
    elif any(
        other.support > RIVAL * best.support
        and not same_pose(other.transform, best.transform, source.frame)
        for other in fitting
    ):
        reason = RIVALLED
    return Verdict(best.transform, reason, best.support, best.covariance)


def _headings(
    source: Scanned, target: Scanned, guesses: list[Array], wall: WallMarks
) -> list[Alignment]:
    """A fit of the walls for each way that the source may face, the method's choice first."""
    tube, found = wall.tube, list[Alignment]()

    def add(start: Array) -> None:
        if any(separation(start, fit.transform)[1] < math.pi / 4 for fit in found):
            return
        if fit := _fit(source, target, start):
            found.append(fit)

    for guess in guesses:
        add(guess)
    if found:
        centre = invert(tube.tube_from_cloud) @ [0, *wall.centre, 1]
        add(half_turn(axis_frame(tube.axis)[2], centre[:3]) @ found[0].transform)
    return found


def _likeliest(places: list[Place], guess: Array) -> Place | None:
    """Among rivals, the method's own choice counts for something."""

    def merit(place: Place) -> float:
        distance, turn = separation(place.transform, guess)
        chosen = distance < MODEL_ERROR and turn < math.pi / 4
        return float(place.correlations.clip(0) @ TRUST) * (1.5 if chosen else 1.0)

    best = max(places, key=merit, default=None)
    return best if best and merit(best) > 0.2 else None


def _in_tunnel(
    source: Scanned,
    target: Scanned,
    guesses: list[Array],
    unrolled: list[WallMarks],
    expected: Callable[[Array], bool] | None,
    narrow: bool,
) -> Verdict:
    """The walls fit everywhere, so the marks on them decide, over all slides and headings."""
    moving, fixed = unrolled
    if not (headings := _headings(source, target, guesses, fixed)):
        return _no_overlap(guesses[0], [])
    evidence = AxisEvidence(moving, fixed, [fit.transform for fit in headings])
    proved = evidence.singled_out(lambda _: True) or (expected and evidence.singled_out(expected))
    proved = proved or (expected and narrow and evidence.foreseen(expected)) or None
    place = proved or _likeliest(evidence.places, guesses[0])
    fit = _fit(source, target, place.transform) if place else headings[0]
    if fit is None or fit.support < LEAST_OVERLAP:
        return _no_overlap(guesses[0], [])
    walls = wall_constraints(source.frame, target.surface, fit.transform, moving.tube.along)
    marks = evidence.constraints(place, fit.transform) if place else []
    transform, covariance = fit_sweeps(fit.transform, [walls, *marks])
    covariance += np.diag(np.square(LEAST_SIGMAS))
    if proved and separation(transform, proved.transform)[0] < FARTHEST_FROM_PEAK * fixed.pixel:
        return Verdict(transform, "", fit.support, covariance)
    covariance[3:, 3:] += UNKNOWN_VARIANCE * np.outer(moving.tube.axis, moving.tube.axis)
    return Verdict(transform, NO_PLACE, fit.support, covariance)


def tubes_of(source: Scanned, target: Scanned) -> list[Tube]:
    """Empty unless both are tunnels."""
    tubes = of_both(lambda scan: Tube.of(scan.frame), source, target)
    return list(filter(None, tubes)) if all(tubes) else []


def marks_of(source: Scanned, target: Scanned, tubes: list[Tube]) -> list[WallMarks]:
    """Empty without `tubes`."""
    pairs = zip((source, target), tubes, strict=False)
    return [WallMarks.of(scan.cloud, tube, scan.frame.samples) for scan, tube in pairs]


def verify(
    source: Scanned,
    target: Scanned,
    guesses: list[Array],
    expected: Callable[[Array], bool] | None = None,
    narrow: bool = False,
    marks: list[WallMarks] | None = None,
) -> Verdict:
    """Refine and judge guesses at target_from_source; the method's own comes first.

    Where a tunnel repeats itself, `expected` may rule some of the repeats out. It is `narrow` if
    it leaves less room than any pattern repeats in.
    """
    if not guesses:
        return Verdict(np.eye(4), NO_MATCHES)
    if marks := marks or marks_of(source, target, tubes_of(source, target)):
        return _in_tunnel(source, target, guesses, marks, expected, narrow)
    return _anywhere(source, target, guesses)
