"""Registers one pre-aligned scan to the map, and accepts or discards the pose."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tunnel_slam.alignment.corners import corner_error, corners_of
from tunnel_slam.alignment.map_fit import FRAIL, FREE, Agreement, fit
from tunnel_slam.alignment.scans import middle_of
from tunnel_slam.alignment.slides import best_slide
from tunnel_slam.alignment.surfels import Surfels
from tunnel_slam.alignment.wall_ends import wall_ends
from tunnel_slam.geometry import Array, apply, invert, rigid, separation
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.methods import Choice
from tunnel_slam.registration.pairwise import register_clouds

Registrar = Callable[[Surfels, Surfels, Array], Array]  # scan, map, rough pose -> map_from_scan
REACHES = (1.5, 6.0)  # metres; the second is tried if the first fails
FARTHEST = (8.0, np.radians(20))  # from the foreseen pose
SURPRISING = (1.5, np.radians(4))
LEAST_OVERLAP = 0.15
UNTESTED = np.full(6, np.inf)  # the hold of a pose that was not fitted
FEWEST_CORNERS = 10  # surfels; the mean of fewer is noise


def by_method(choice: Choice, refine: bool) -> Registrar:
    """A pairwise method sees only the part of the map that the scan may reach."""

    def registrar(scan: Surfels, target: Surfels, rough: Array) -> Array:
        around = apply(invert(rough), target.points)
        around = around[scan.tree.query(around, 1, FARTHEST[0])[:, 0] < len(scan)]
        clouds = Cloud.of(scan.points, "scan"), Cloud.of(around, "map")
        return rough @ register_clouds(*clouds, choice, refine).transform

    return registrar


@dataclass(frozen=True)
class RoughScan:
    index: int
    surfels: Surfels
    middle: Array  # where the pre-alignment puts the origin of the surfels

    @classmethod
    def of(cls, index: int, points: Array, voxel: float) -> "RoughScan":
        middle = middle_of(points)
        points = (points - middle).astype(np.float32)
        surfels = Surfels.of(points, voxel)
        return cls(index, replace(surfels, ends=wall_ends(points, surfels)), middle)


@dataclass(frozen=True)
class Attempt:
    scan: RoughScan
    pose: Array  # map from surfels
    free: int = 0  # motions that nothing holds
    reason: str = ""  # why it is discarded
    frail: bool = False  # so little holds a motion that a false match could decide it
    novel: bool = False
    surprising: bool = False  # it is far from the foreseen pose
    before: float = np.nan  # the corner metric
    after: float = np.nan

    @property
    def stands_alone(self) -> bool:
        """The map alone vouches for the pose, with no help from the pre-alignment."""
        return not (self.reason or self.novel or self.free)

    @property
    def correction(self) -> Array:
        return self.pose @ rigid(None, -self.scan.middle)


@dataclass(frozen=True)
class Expectation:
    pose: Array
    spread: float  # metres by which such a pose is apt to miss
    witness: Attempt  # the scan that was accepted last

    def surprised_by(self, pose: Array) -> bool:
        return bool(np.greater(separation(pose, self.pose), SURPRISING).any())


def _objection(tried: Attempt, agreement: Agreement, expected: Expectation) -> str:
    """What the corner metric cannot see, since it only holds near the true pose."""
    if np.greater(separation(tried.pose, expected.pose), FARTHEST).any():
        return "the pose found is too far from the pre-alignment"
    if tried.frail and tried.surprising:
        return "too little keeps it from sliding, and it fits far from its pre-alignment"
    if agreement.overlap < LEAST_OVERLAP:
        return "it overlaps the map too little"
    if agreement.contradicts:
        return "some of its surfaces lie beside the map's"
    if agreement.novel:
        # A wall may come into view. If another vanishes at once, it is the same one, misplaced.
        relative = invert(tried.pose) @ expected.witness.pose
        if Agreement.of(expected.witness.scan.surfels, tried.scan.surfels, relative).novel:
            return "its walls are not where the scan before it saw them"
    return ""


class _Trial:
    """One scan against the map."""

    def __init__(
        self, scan: RoughScan, target: Surfels, expected: Expectation, metric: str
    ) -> None:
        self._scan, self._target, self._expected, self._metric = scan, target, expected, metric
        self._corners = corners_of(scan.surfels)
        self._before = corner_error(self._corners, rigid(None, scan.middle), target, metric)

    def judged(self, pose: Array, holds: Array = UNTESTED, contested: bool = False) -> Attempt:
        before, after = self._before, corner_error(self._corners, pose, self._target, self._metric)
        free, frail = int((holds < FREE).sum()), bool(holds.min() < FRAIL)
        tried = Attempt(self._scan, pose, free, frail=frail, before=before, after=after)
        if self._metric == "literal":
            return replace(tried, reason="" if after < before else "the corner error does not fall")
        agreement = Agreement.of(self._scan.surfels, self._target, pose)
        tried = replace(tried, novel=agreement.novel, surprising=self._expected.surprised_by(pose))
        if reason := _objection(tried, agreement, self._expected):
            return replace(tried, reason=reason)
        if contested:
            return replace(tried, reason="ambiguous: another place along the wall fits as well")
        rises = len(self._corners) >= FEWEST_CORNERS and after > before + self._target.tolerance
        return replace(tried, reason="the corner error rises" if rises else "")

    def fitted(self, start: Array, reach: float) -> Attempt:
        scan, target, expected = self._scan.surfels, self._target, self._expected
        pose, holds = fit(scan, target, start, expected.pose, reach)
        spread = np.inf if expected.surprised_by(pose) else expected.spread
        slid, contested = best_slide(scan, target, pose, expected.pose, spread)
        if slid is not None:
            # Votes are coarse, and take a pilaster's far side for its near one. The fit is not.
            other = fit(scan, target, slid, expected.pose, target.voxel / 2)
            pose, holds = other if other[1].min() > holds.min() else (pose, holds)
        return self.judged(pose, holds, contested)


@dataclass(frozen=True)
class Placer:
    registrar: Registrar | None = None  # without one, the fit starts from the expected pose
    metric: str = "cured"
    refine: bool = True

    def attempt(self, scan: RoughScan, target: Surfels, expected: Expectation) -> Attempt:
        trial, guess = _Trial(scan, target, expected, self.metric), expected.pose
        if self.registrar:
            guess = self.registrar(scan.surfels, target, rigid(None, scan.middle))
            if not self.refine:
                return trial.judged(guess)
        if self.metric == "literal":
            return trial.fitted(guess, REACHES[0])
        near = trial.fitted(expected.pose, REACHES[0])
        if self.registrar:
            # A method knows nothing of the pre-alignment, and may be off by a row of windows.
            own = trial.fitted(guess, REACHES[0])
            if own.stands_alone and (
                near.reason or (own.after < near.after and not own.surprising)
            ):
                return own
        if not near.reason:
            return near
        far = trial.fitted(expected.pose, REACHES[1])
        return far if far.stands_alone else near
