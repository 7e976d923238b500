"""Registers one pre-aligned scan to the map, and accepts or discards the pose."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tunnel_slam.alignment.corners import corner_error, corners_of
from tunnel_slam.alignment.links import Register
from tunnel_slam.alignment.map_fit import Agreement, fit
from tunnel_slam.alignment.scans import middle_of
from tunnel_slam.alignment.surfels import Surfels
from tunnel_slam.alignment.wall_ends import wall_ends
from tunnel_slam.geometry import Array, apply, invert, rigid, separation
from tunnel_slam.registration.cloud import Cloud

Registrar = Callable[[Surfels, Surfels, Array], Array]  # scan, map, rough pose -> map_from_scan
REACHES = (1.5, 6.0)  # metres; the second is tried if the first fails
FARTHEST = (8.0, np.radians(20))  # from the foreseen pose
LEAST_OVERLAP = 0.15
FEWEST_CORNERS = 10  # surfels; the mean of fewer is noise


def by_method(register: Register) -> Registrar:
    """A pairwise method sees only the part of the map that the scan may reach."""

    def registrar(scan: Surfels, target: Surfels, rough: Array) -> Array:
        around = apply(invert(rough), target.points)
        around = around[scan.tree.query(around, 1, FARTHEST[0])[:, 0] < len(scan)]
        return rough @ register(Cloud.of(scan.points, "scan"), Cloud.of(around, "map")).transform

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
    novel: bool = False
    before: float = np.nan  # the corner metric
    after: float = np.nan

    @property
    def stands_alone(self) -> bool:
        """The map alone vouches for the pose, with no help from the pre-alignment."""
        return not (self.reason or self.novel or self.free)

    @property
    def correction(self) -> Array:
        return self.pose @ rigid(None, -self.scan.middle)


def _objection(tried: Attempt, agreement: Agreement, foreseen: Array, witness: Attempt) -> str:
    """What the corner metric cannot see, since it only holds near the true pose."""
    if np.greater(separation(tried.pose, foreseen), FARTHEST).any():
        return "the pose found is too far from the pre-alignment"
    if agreement.overlap < LEAST_OVERLAP:
        return "it overlaps the map too little"
    if agreement.contradicts:
        return "some of its surfaces lie beside the map's"
    if agreement.novel:
        # A wall may come into view. If another vanishes at once, it is the same one, misplaced.
        relative = invert(tried.pose) @ witness.pose
        if Agreement.of(witness.scan.surfels, tried.scan.surfels, relative).novel:
            return "its walls are not where the scan before it saw them"
    return ""


@dataclass(frozen=True)
class Placer:
    registrar: Registrar | None = None  # without one, the fit starts from the foreseen pose
    metric: str = "cured"
    refine: bool = True

    def attempt(
        self, scan: RoughScan, target: Surfels, foreseen: Array, witness: Attempt
    ) -> Attempt:
        """`witness` is the scan that was accepted last."""
        rough, corners = rigid(None, scan.middle), corners_of(scan.surfels)
        before = corner_error(corners, rough, target, self.metric)

        def judged(pose: Array, free: int) -> Attempt:
            after = corner_error(corners, pose, target, self.metric)
            tried = Attempt(scan, pose, free, before=before, after=after)
            if self.metric == "literal":
                return replace(tried, reason="" if after < before else "the corner error stays")
            agreement = Agreement.of(scan.surfels, target, pose)
            reason = _objection(tried, agreement, foreseen, witness)
            if not reason and len(corners) >= FEWEST_CORNERS and after > before + target.tolerance:
                reason = "the corner error rises"
            return replace(tried, reason=reason, novel=agreement.novel)

        def fitted(start: Array, reach: float) -> Attempt:
            return judged(*fit(scan.surfels, target, start, foreseen, reach))

        guess = self.registrar(scan.surfels, target, rough) if self.registrar else foreseen
        if self.registrar and not self.refine:
            return judged(guess, 0)
        if self.metric == "literal":
            return fitted(guess, REACHES[0])
        near = fitted(foreseen, REACHES[0])
        if self.registrar:
            # A method knows nothing of the pre-alignment, and may be off by a row of windows.
            own = fitted(guess, REACHES[0])
            if own.stands_alone and (near.reason or own.after < near.after):
                return own
        if not near.reason:
            return near
        far = fitted(foreseen, REACHES[1])
        return far if far.stands_alone else near
