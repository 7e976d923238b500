"""`register`: two clouds in, a verified transform out."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, adjoint, invert, rigid, to_vector
from tunnel_slam.pointops import evenly
from tunnel_slam.registration.verifier import Verdict, same_pose, tubes_of, verify
from tunnel_slam.tracking.surfels import Frame, Surface
from tunnel_slam.tracking.unorganised import NearestSurface, unorganised_frame

if TYPE_CHECKING:
    from tunnel_slam.registration.learned import LearnedRegistrar

METHODS = ("auto", "geotransformer", "cofinet", "fpfh")
ESTIMATORS = ("lgr", "ransac")
FEWEST_POINTS = 100
MOST_POINTS = 1_000_000  # more are thinned
UNREFINED_ERROR = 0.2  # metres


@dataclass(frozen=True)
class Registration:
    transform: Array  # target from source; the best guess even when not accepted
    accepted: bool
    reason: str  # why not; empty if accepted
    method: str
    overlap: float  # share of the source that fits, in the direction where that is least
    covariance: Array  # of (rotation, translation) applied in the source's frame


@dataclass(frozen=True)
class _Cloud:
    """Points about a viewpoint: a scan's own origin or, for any other cloud, its middle."""

    cloud: Array
    given_from_local: Array

    @classmethod
    def of(cls, values: ArrayLike, name: str) -> "_Cloud":
        cloud = np.asarray(values)
        if cloud.ndim != 2 or cloud.shape[1] not in (3, 4) or cloud.dtype.kind not in "fiu":
            raise InputError(
                f"the {name} must be N x 3 or N x 4 numbers, not {cloud.shape} {cloud.dtype}"
            )
        cloud = evenly(cloud, MOST_POINTS).astype(float)
        size = np.abs(cloud[:, :3]) @ np.ones(3)
        cloud = cloud.compress((size > 0) & (size < 1e9), axis=0)
        cloud[:, 3:] = np.nan_to_num(cloud[:, 3:], posinf=0.0, neginf=0.0)
        viewpoint = np.zeros(3)
        if len(cloud):
            low, middle, high = np.quantile(evenly(cloud, 2003)[:, :3], [0.01, 0.5, 0.99], axis=0)
            if np.linalg.norm(middle) > 0.5 * np.linalg.norm(high - low):
                viewpoint = middle
        cloud[:, :3] -= viewpoint
        return cls(cloud.astype(np.float32), rigid(None, viewpoint))

    @cached_property
    def frame(self) -> Frame:
        """A survey of a long tunnel needs the detail of its width, not of its length."""
        width = np.sqrt(np.linalg.eigvalsh(np.cov(evenly(self.cloud, 2003)[:, :3].T))[1].clip(0))
        return unorganised_frame(self.cloud[:, :3], None, widest=3 * width)

    @cached_property
    def surface(self) -> Surface:
        return NearestSurface(self.frame.surfels)


@lru_cache(maxsize=4)
def _loaded(method: str, weights: Path | None, written_ns: int) -> "LearnedRegistrar":
    from tunnel_slam.registration.learned import LearnedRegistrar

    return LearnedRegistrar.load(method, weights)


def _registrar(method: str, weights: Path | None) -> "LearnedRegistrar":
    return _loaded(
        method, weights, weights.stat().st_mtime_ns if weights and weights.exists() else 0
    )


def _check(method: str, weights: Path | None, estimator: str | None) -> None:
    if method not in METHODS:
        raise InputError(f"unknown method '{method}'; choose from {', '.join(METHODS)}")
    if estimator not in (None, *ESTIMATORS):
        raise InputError(f"unknown estimator '{estimator}'; choose {' or '.join(ESTIMATORS)}")
    if method == "fpfh" and (weights or estimator == "lgr"):
        raise InputError("fpfh takes no weights, and no estimator but ransac")


def _guesses(
    source: _Cloud, target: _Cloud, method: str, weights: Path | None, estimator: str | None
) -> tuple[str, list[Array]]:
    """The method that was used, and its answers. A tunnel may be too small or large for a model."""
    free_choice = method == "auto" and not weights
    if method != "fpfh" and (not free_choice or tubes_of(source, target)):
        learned = _registrar(method, weights)
        found = learned.guesses(
            learned.describe(source.cloud), learned.describe(target.cloud), estimator
        )
        if found or not free_choice:
            return learned.model.config.method, found
    from tunnel_slam.registration.fpfh import fpfh_guesses

    return "fpfh", fpfh_guesses(source.cloud, target.cloud, source.frame.typical_range)


def _unrefined(guess: Array, verdict: Verdict, frame: Frame) -> Verdict:
    miss = to_vector(invert(verdict.transform) @ guess)
    near = same_pose(guess, verdict.transform, frame) and np.linalg.norm(miss[3:]) < UNREFINED_ERROR
    reason = verdict.reason or ("" if near else "refinement moves the method's answer elsewhere")
    covariance = verdict.covariance + np.outer(miss, miss)
    return replace(verdict, transform=guess, reason=reason, covariance=covariance)


def register(
    source: ArrayLike,
    target: ArrayLike,
    method: str = "auto",
    refine: bool = True,
    weights: str | PathLike[str] | None = None,
    estimator: str | None = None,
) -> Registration:
    """Register N x 3 or N x 4 (with reflectivity) clouds with no initial guess.

    With `refine=False` the transform is the method's own; `accepted` then says that verification
    singled out a pose next to it. `estimator`, "lgr" or "ransac", overrides a model's own.
    """
    path = Path(weights).expanduser() if weights else None
    _check(method, path, estimator)
    moving, fixed = _Cloud.of(source, "source"), _Cloud.of(target, "target")
    guesses: list[Array] = []
    if min(len(moving.cloud), len(fixed.cloud)) < FEWEST_POINTS:
        verdict = Verdict(np.eye(4), f"a cloud has under {FEWEST_POINTS} usable points")
    else:
        method, guesses = _guesses(moving, fixed, method, path, estimator)
        verdict = verify(moving, fixed, guesses)
    if guesses and not refine:
        verdict = _unrefined(guesses[0], verdict, moving.frame)
    carry = adjoint(moving.given_from_local)
    return Registration(
        fixed.given_from_local @ verdict.transform @ invert(moving.given_from_local),
        not verdict.reason,
        verdict.reason,
        method,
        verdict.overlap,
        carry @ verdict.covariance @ carry.T,
    )
