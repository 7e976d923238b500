"""Keyframes as places that can be come back to, and the registration of one against another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.registration.tube import Tube
from tunnel_slam.registration.verifier import verify
from tunnel_slam.tracking.solver import align
from tunnel_slam.tracking.surfels import Frame, Surface
from tunnel_slam.tracking.unorganised import NearestSurface, unorganised_frame

SPARSE, MOST_NEIGHBOURS = 12_000, 8  # points; keyframes
LEAST_SUPPORT = 0.25
LEAST_SIGMAS = np.repeat([0.0005, 0.002], 3)
LOOSE_TURN, FORESEEN_TURN = 0.005, 0.05  # radians
REPEAT = 0.3  # metres; a search must be this much wider than its leeway, to show repeats


@dataclass(frozen=True, eq=False)
class Place:
    index: int
    cloud: Array

    @classmethod
    def of(cls, keyframes: KeyframeMap, index: int) -> "Place":
        """A sparse scan is filled in from its neighbours."""
        submaps, poses = keyframes.submaps, keyframes.poses
        clouds = [submaps[index].cloud(np.eye(4))]
        around = range(
            max(index - MOST_NEIGHBOURS, 0), min(index + MOST_NEIGHBOURS + 1, len(poses))
        )
        for other in sorted(around, key=lambda other: abs(other - index))[1 : MOST_NEIGHBOURS + 1]:
            if len(clouds[0]) < SPARSE:
                clouds.append(submaps[other].cloud(invert(poses[index]) @ poses[other]))
        return cls(index, np.concatenate(clouds))

    @cached_property
    def frame(self) -> Frame:
        return unorganised_frame(self.cloud[:, :3], self.cloud[:, 3])

    @cached_property
    def surface(self) -> Surface:
        return NearestSurface(self.frame.surfels)

    @cached_property
    def tube(self) -> Tube | None:
        return Tube.of(self.frame)

    @property
    def in_tunnel(self) -> bool:
        return self.tube is not None

    @property
    def tolerance(self) -> float:
        """Metres within which two registrations of it are the same."""
        return 0.1 if self.in_tunnel else max(0.1, 0.04 * self.frame.typical_range)


@dataclass(frozen=True)
class Match:
    known: int  # keyframes, the first perhaps of another map
    new: int
    known_from_new: Array
    covariance: Array
    in_tunnel: bool

    @property
    def sigma(self) -> float:
        """Metres, in the direction that is least sure."""
        return float(np.sqrt(np.linalg.eigvalsh(self.covariance[3:, 3:])[-1]))


# Guesses at target_from_source with no start, but for a rough rotation.
Registrar = Callable[[Place, Place, Array], list[Array]]


def _refined(new: Place, known: Place, start: Array, leeway: float) -> Match | None:
    found = align(new.frame, known.surface, start, 1.5 * new.tolerance, leeway + REPEAT)
    if found is None or not found.proved or found.support < LEAST_SUPPORT:
        return None
    distance, turn = separation(found.transform, start)
    repeats = found.free_axis and not found.unique
    loose = np.linalg.eigvalsh(found.covariance[:3, :3])[-1] > LOOSE_TURN**2
    if distance > leeway or (repeats and leeway > 2 * REPEAT) or turn > FORESEEN_TURN or loose:
        return None
    covariance = found.covariance + np.diag(LEAST_SIGMAS**2)
    return Match(known.index, new.index, found.transform, covariance, new.in_tunnel)


def _sharpest(*matches: Match | None) -> Match | None:
    return min(filter(None, matches), key=lambda match: match.sigma, default=None)


def registered(
    new: Place,
    known: Place,
    guesses: list[Array],
    possible: Callable[[Array], bool] | None = None,
    leeway: float = np.inf,
) -> Match | None:
    """The one pose that the clouds single out, if need be among those that are `possible`."""
    verdict = verify(new, known, guesses, possible, narrow=leeway < 2 * REPEAT)
    if verdict.reason or (possible and not possible(verdict.transform)):
        return None
    verified = Match(known.index, new.index, verdict.transform, verdict.covariance, new.in_tunnel)
    return _sharpest(_refined(new, known, verdict.transform, new.tolerance / 2), verified)


def followed(new: Place, known: Place, start: Array, leeway: float) -> Match | None:
    """From a start that is right to within `leeway` metres. The verifier sees fainter stains."""

    def near(pose: Array) -> bool:
        distance, turn = separation(pose, start)
        return distance < leeway and turn < FORESEEN_TURN

    match = _refined(new, known, start, leeway)
    if match and match.sigma < new.tolerance / 20:
        return match
    return _sharpest(match, registered(new, known, [start], near, leeway))
