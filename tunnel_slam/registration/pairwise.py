"""`register`: two clouds in, a verified transform out."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, invert, rigid
from tunnel_slam.pointops import evenly
from tunnel_slam.registration.verifier import Verdict, verify
from tunnel_slam.tracking.solver import Directions
from tunnel_slam.tracking.surfels import Frame
from tunnel_slam.tracking.unorganised import unorganised_frame

if TYPE_CHECKING:
    from tunnel_slam.registration.learned import TunnelRegistrar

METHODS = ("auto", "geotransformer", "fpfh")
FEWEST_POINTS = 100
MOST_POINTS = 1_000_000  # more are thinned


@dataclass(frozen=True)
class Registration:
    transform: Array  # target from source; the best guess even when not accepted
    accepted: bool
    reason: str  # why not; empty if accepted
    method: str
    overlap: float = 0.0  # share of the source that fits, in the direction where that is least


@dataclass(frozen=True)
class _Cloud:
    """Points about a viewpoint: a scan's own origin or, for any other cloud, its middle."""

    points: Array
    cloud_from_local: Array

    @classmethod
    def of(cls, values: ArrayLike, name: str) -> "_Cloud":
        cloud = np.asarray(values)
        if cloud.ndim != 2 or cloud.shape[1] not in (3, 4) or cloud.dtype.kind not in "fiu":
            raise InputError(
                f"the {name} must be N x 3 or N x 4 numbers, not {cloud.shape} {cloud.dtype}"
            )
        cloud = evenly(cloud, MOST_POINTS).astype(float)
        cloud = np.nan_to_num(cloud[(np.abs(cloud[:, :3]) < 1e9).all(1) & cloud[:, :3].any(1)])
        viewpoint = np.zeros(3)
        if len(cloud):
            low, middle, high = np.quantile(evenly(cloud[:, :3], 2003), [0.01, 0.5, 0.99], axis=0)
            if np.linalg.norm(middle) > 0.5 * np.linalg.norm(high - low):
                viewpoint = middle
        cloud[:, :3] -= viewpoint
        return cls(cloud.astype(np.float32), rigid(None, viewpoint))

    def frame(self) -> Frame:
        return unorganised_frame(
            self.points[:, :3], self.points[:, 3] if self.points.shape[1] > 3 else None
        )


@cache
def _registrar(weights: Path | None) -> "TunnelRegistrar":
    from tunnel_slam.registration.learned import TunnelRegistrar

    return TunnelRegistrar(weights)


def _guesses(
    method: str, source: Array, target: Array, size: float, weights: Path | None
) -> list[Array]:
    if method == "fpfh":
        from tunnel_slam.registration.fpfh import fpfh_guesses

        return fpfh_guesses(source, target, size)
    return _registrar(weights).guesses(source, target)


def register(
    source: ArrayLike,
    target: ArrayLike,
    method: str = "auto",
    refine: bool = True,
    weights: Path | None = None,
) -> Registration:
    """Register N x 3 or N x 4 (with reflectivity) clouds with no initial guess.

    With `refine=False` the transform is the method's own; `accepted` then says that verification
    singled out a pose next to it.
    """
    if method not in METHODS:
        raise InputError(f"unknown method '{method}'; choose from {', '.join(METHODS)}")
    moving, fixed = _Cloud.of(source, "source"), _Cloud.of(target, "target")
    if min(len(moving.points), len(fixed.points)) < FEWEST_POINTS:
        return Registration(
            np.eye(4), False, f"a cloud has under {FEWEST_POINTS} usable points", method
        )
    frames = moving.frame(), fixed.frame()
    if method == "auto":
        in_tunnel = all(Directions(frame).slides.sum() == 1 for frame in frames)
        method = "geotransformer" if in_tunnel else "fpfh"
    guesses = _guesses(method, moving.points, fixed.points, frames[0].typical_range, weights)
    verdict = (
        verify(*frames, guesses, refine) if guesses else Verdict(np.eye(4), "no matches were found")
    )
    transform = fixed.cloud_from_local @ verdict.transform @ invert(moving.cloud_from_local)
    return Registration(transform, not verdict.reason, verdict.reason, method, verdict.overlap)
