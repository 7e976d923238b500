"""`register`: two clouds in, a verified transform out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.geometry import Array, adjoint, invert, separation, to_vector
from tunnel_slam.registration.cloud import FEWEST_POINTS, Cloud
from tunnel_slam.registration.general.inquiry import Inquiry
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.methods import METHODS, Choice
from tunnel_slam.registration.tube import Tube
from tunnel_slam.registration.verifier import (
    NO_PLACE,
    Verdict,
    marks_of,
    same_pose,
    tubes_of,
    verify,
)
from tunnel_slam.threads import helpers, without_pools

__all__ = ["METHODS", "Cloud", "Registration", "register", "register_clouds"]

UNREFINED_ERROR = 0.2  # metres, in a tunnel
MOVED = "refinement moves the method's answer elsewhere"
END_WALLS = 0.015  # the share of a tube's surface that must face along it, for shape to hold it


@dataclass(frozen=True)
class Registration:
    transform: Array  # target from source; the best guess even when not accepted
    accepted: bool
    reason: str  # why not; empty if accepted
    method: str
    overlap: float  # the share of the source that fits; in a tunnel, where that is least
    covariance: Array  # of (rotation, translation) applied in the source's frame


def _unrefined(guess: Array, verdict: Verdict, near: bool) -> Verdict:
    miss = to_vector(invert(verdict.transform) @ guess)
    reason = verdict.reason or ("" if near else MOVED)
    covariance = verdict.covariance + np.outer(miss, miss)
    return replace(verdict, transform=guess, reason=reason, covariance=covariance)


def _in_tunnel(
    source: Cloud, target: Cloud, tubes: list[Tube], choice: Choice, refine: bool
) -> tuple[str, Verdict]:
    with helpers(1, "marks") as beside:
        marks = beside.submit(marks_of, source, target, tubes)
        method, guesses = choice.in_tunnel(source, target)
    verdict = verify(source, target, list(guesses), marks=marks.result())
    if guesses and not refine:
        near = same_pose(guesses[0], verdict.transform, source.frame)
        near &= separation(guesses[0], verdict.transform)[0] < UNREFINED_ERROR
        verdict = _unrefined(guesses[0], verdict, near)
    return method, verdict


def _anywhere(source: Cloud, target: Cloud, choice: Choice, refine: bool) -> tuple[str, Verdict]:
    pair = Pair(source, target)
    sources = choice.anywhere(pair.of_object)
    if pair.unfit:
        return sources[0][0], Verdict(np.eye(4), pair.unfit)
    inquiry = Inquiry(pair, open_to_all=choice.free and refine)
    answers: dict[str, Sequence[Array]] = {}
    for name, guess in sources:
        answers[name] = guess(source, target, pair.voxel)
        method, verdict = inquiry.heard(name, answers[name])
        if not verdict.reason:
            break
    if not refine and len(answers[method]):
        own = answers[method][0]
        verdict = _unrefined(own, verdict, pair.same(own, verdict.transform))
    return method, verdict


def _walled(cloud: Cloud) -> bool:
    normals = cloud.facets(cloud.voxel).normals
    axis = np.linalg.eigh(normals.T @ normals)[1][:, 0]
    return len(normals) > 0 and (np.abs(normals @ axis) > 0.9).mean() > END_WALLS


def _judged(source: Cloud, target: Cloud, choice: Choice, refine: bool) -> tuple[str, Verdict]:
    """A long room or a street can look like a tunnel, so then both verifiers get their turn."""
    if not (tubes := tubes_of(source, target)):
        return _anywhere(source, target, choice, refine)
    as_tunnel = _in_tunnel(source, target, tubes, choice, refine)
    reason = as_tunnel[1].reason
    if not reason or not (_walled(source) and _walled(target)):
        return as_tunnel
    as_scene = _anywhere(source, target, choice, refine)
    return as_tunnel if as_scene[1].reason and reason in (NO_PLACE, MOVED) else as_scene


@without_pools()
def register_clouds(
    source: Cloud, target: Cloud, choice: Choice, refine: bool = True
) -> Registration:
    if min(len(source.cloud), len(target.cloud)) < FEWEST_POINTS:
        reason = f"a cloud has under {FEWEST_POINTS} usable points"
        method, verdict = choice.method, Verdict(np.eye(4), reason)
    else:
        method, verdict = _judged(source, target, choice, refine)
    carry = adjoint(source.given_from_local)
    return Registration(
        target.given_from_local @ verdict.transform @ invert(source.given_from_local),
        not verdict.reason,
        verdict.reason,
        method,
        verdict.overlap,
        carry @ verdict.covariance @ carry.T,
    )


def register(
    source: ArrayLike | Cloud,
    target: ArrayLike | Cloud,
    method: str = "auto",
    refine: bool = True,
    weights: str | PathLike[str] | None = None,
    estimator: str | None = None,
) -> Registration:
    """Register N x 3 or N x 4 (with reflectivity) clouds with no initial guess.

    With `refine=False` the transform is the method's own; `accepted` then says that verification
    singled out a pose next to it. `estimator`, "lgr" or "ransac", overrides a model's own.
    """
    choice = Choice(method, Path(weights).expanduser() if weights else None, estimator)
    moving = source if isinstance(source, Cloud) else Cloud.of(source, "source")
    fixed = target if isinstance(target, Cloud) else Cloud.of(target, "target")
    return register_clouds(moving, fixed, choice, refine)
