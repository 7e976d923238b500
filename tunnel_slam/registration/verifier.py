"""Accepts a registration only if the evidence singles out one pose."""

import math
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, separation
from tunnel_slam.tracking.solver import Alignment, align
from tunnel_slam.tracking.surfels import Frame
from tunnel_slam.tracking.unorganised import NearestSurface

LEAST_OVERLAP = 0.25
RIVAL = 0.8  # a different pose with this share of the best one's overlap
SAME_TURN = math.radians(3)
MODEL_ERROR = 0.5  # metres along a tunnel


@dataclass(frozen=True)
class Verdict:
    transform: Array
    reason: str = ""
    overlap: float = 0.0


def _same(first: Array, second: Array, frame: Frame) -> bool:
    distance, turn = separation(first, second)
    return distance < 0.07 * frame.typical_range and turn < SAME_TURN


def _strength(found: Alignment) -> int:
    """Stains never repeat. Fixtures do, and look the same from the other way."""
    return 2 if found.unique else int(bool(found.held_by))


def verify(source: Frame, target: Frame, guesses: list[Array], refine: bool) -> Verdict:
    """Refine each guess at target_from_source, and judge the best. The method's own comes first."""
    surface, slack = NearestSurface(target.surfels), 0.06 * source.typical_range
    refined = [
        found for guess in guesses if (found := align(source, surface, guess, slack, MODEL_ERROR))
    ]
    fitting = [found for found in refined if found.support >= LEAST_OVERLAP]
    if not fitting:
        overlap = max((found.support for found in refined), default=0.0)
        return Verdict(
            guesses[0], "the clouds overlap too little at any pose found", max(overlap, 0.0)
        )
    # The method's order decides in a tunnel, where the walls fit equally well everywhere.
    best = max(
        fitting, key=lambda found: (_strength(found), 0 if found.free_axis else found.support)
    )
    reason = ""
    if not best.held_by or np.linalg.eigvalsh(best.covariance[:3, :3])[-1] > SAME_TURN**2:
        reason = "ambiguous: nothing holds the clouds in one direction"
    elif best.free_axis and not best.unique:
        reason = "ambiguous: only shapes hold the axis, and they may repeat along it"
    elif any(
        _strength(other) == _strength(best)
        and other.support > RIVAL * best.support
        and not _same(other.transform, best.transform, source)
        for other in fitting
    ):
        reason = "ambiguous: another pose fits as well"
    elif not refine and not _same(guesses[0], best.transform, source):
        reason = "refinement moves the method's answer elsewhere"
    return Verdict(best.transform if refine else guesses[0], reason, best.support)
