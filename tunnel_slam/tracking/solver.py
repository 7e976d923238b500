"""Dense alignment of a frame to a surface, with a covariance that is honest about the axis."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from tunnel_slam.geometry import (
    UNKNOWN_VARIANCE,
    Array,
    along_axis,
    from_vector,
    only_slid,
    orthonormal,
    separation,
)
from tunnel_slam.pointops import evenly, kernel
from tunnel_slam.tracking.cues import ALL_CUES, CORRELATION, GEOMETRY, Cue, cues_along
from tunnel_slam.tracking.lining import Lining
from tunnel_slam.tracking.residuals import moved_by, wall_system
from tunnel_slam.tracking.search import NEAR, STANDING, STANDING_SIGMA, WIDE, Place, Search
from tunnel_slam.tracking.surfels import NORMAL, THICKNESS, Frame, Surface

FREE_SHARE = 0.025  # a direction that less than this share of the surface resists is free
FEWEST_MATCHES = 30
COARSE_SAMPLES, ROUGH_SAMPLES = 600, 300
MOST_ITERATIONS = 12
SAME_PARTNERS = 0.15  # spacings; a search for nearest neighbours costs more than all the rest
LEAN = 0.06  # metres
# Beam biases and sampling, which no averaging removes, in spacings; unorganised and organised.
LEAST_SIGMA = (0.015, 0.006)
SETTLED = (0.012, 0.04)  # spacings that the last step may have; of a whole frame and of a sketch
CLOSE_ENOUGH = 0.012  # slack, as a share of the typical range, that needs no coarse phase


@dataclass(frozen=True, eq=False)
class Alignment:
    transform: Array  # target from source
    covariance: Array
    support: float  # share of the scan that fits, in the held direction where that is least
    axis: Array  # the unit direction in the source's frame that the walls resist least
    held_by: dict[str, float]  # each cue's information along the axis; empty if nothing holds it
    free_axis: bool  # the walls alone do not hold it, as in a tunnel
    proof: float  # of the place along a free axis; see `Cue.proof`
    guessed: bool = False  # the pattern repeats within the search, and this is the likeliest repeat
    standing: bool = False  # only stains hold the axis, and they say that nothing has moved

    @property
    def proved(self) -> bool:
        """Something holds the axis, and not by a guess among repeats."""
        return bool(self.held_by) and not self.guessed

    @property
    def unique(self) -> bool:
        """A pattern that does not repeat holds the axis: stains or rough rock, not fixtures."""
        return self.proof > 1 and not self.guessed

    @property
    def information(self) -> Array:
        return np.linalg.inv(self.covariance)


@kernel
def _own_jacobians(surfels: Array) -> Array:
    jacobians = np.empty((len(surfels), 6))
    for i in range(len(surfels)):
        x, y, z = surfels[i, 0], surfels[i, 1], surfels[i, 2]
        a, b, c = surfels[i, NORMAL], surfels[i, NORMAL + 1], surfels[i, NORMAL + 2]
        jacobians[i, 0], jacobians[i, 1], jacobians[i, 2] = (
            y * c - z * b,
            z * a - x * c,
            x * b - y * a,
        )
        jacobians[i, 3], jacobians[i, 4], jacobians[i, 5] = a, b, c
    return jacobians


class Directions:
    """Motions, as columns that move the scan by about a metre: `held` by its walls, or `free`.

    They come from the scan's own shape, so a bad guess cannot change them.
    """

    def __init__(self, frame: Frame) -> None:
        scale = np.repeat([1 / frame.typical_range, 1.0], 3)
        jacobians = _own_jacobians(frame.outline)
        scatter = jacobians.T @ jacobians * scale * scale[:, None]
        shares, vectors = np.linalg.eigh(scatter / max(np.trace(scatter[3:, 3:]), 1))
        free = vectors[:, shares < FREE_SHARE]
        if free.shape[1] > 1:  # in a pipe, part the slide from the roll
            free = free @ np.linalg.svd(free[:3])[2][::-1].T
        self.slides = np.linalg.norm(free[3:], axis=0) > 0.8
        self.free = scale[:, None] * free
        self.held = scale[:, None] * vectors[:, shares >= FREE_SHARE]
        axis = (
            self.free[3:, np.argmax(self.slides)]
            if self.slides.any()
            else np.linalg.eigh(scatter[3:, 3:])[1][:, 0]
        )
        self.axis = axis / np.linalg.norm(axis)


@dataclass(frozen=True)
class _WallFit:
    step: Array
    gain: Array  # from a pull to a step along the held directions
    pulls: Array
    residuals: Array  # infinite where unmatched

    @property
    def covariance(self) -> Array:
        return CORRELATION * self.gain @ (self.pulls.T @ self.pulls) @ self.gain.T


def _reach(frame: Frame) -> float:
    return max(0.15, 2 * frame.spacing)


class _Walls:
    """Some of a frame's samples against a surface. Their partners last while they barely move."""

    def __init__(self, frame: Frame, most: int, target: Surface, held: Array) -> None:
        self._frame, self._most, self._target, self._held = frame, most, target, held
        self._matched: tuple[Array, float, Array] | None = None  # transform, slack and partners

    @cached_property
    def _samples(self) -> Array:
        return evenly(self._frame.samples, self._most)

    def _partners(self, moved: Array, transform: Array, slack: float) -> Array:
        frame = self._frame
        if self._matched and self._matched[1] == slack and not frame.beams:
            distance, turn = separation(self._matched[0], transform)
            if distance + turn * frame.typical_range < SAME_PARTNERS * frame.spacing:
                return self._matched[2]
        self._matched = transform, slack, self._target.match(moved, _reach(frame) + 2 * slack)
        return self._matched[2]

    def fit(self, transform: Array, slack: float) -> _WallFit | None:
        """A Gauss-Newton step along the held directions, that allows for `slack` metres."""
        samples, held, organised = self._samples, self._held, bool(self._frame.beams)
        moved = moved_by(transform, samples, True)
        matches = self._partners(moved, transform, slack)
        system, pulls, distances, count = wall_system(
            samples, moved, self._target.surfels, matches, transform, slack, organised
        )
        if count < FEWEST_MATCHES:
            return None
        hessian = held.T @ system[:, :6] @ held
        inverse = np.linalg.inv(hessian + 1e-6 * hessian.trace() * np.eye(len(hessian))) @ held.T
        return _WallFit(-held @ (inverse @ system[:, 6]), inverse, pulls, distances)


@kernel
def _votes(samples: Array, jacobians: Array, residuals: Array, tolerance: float) -> Array:
    """The weighted Jacobians, by columns, of the flat surfels; and of those among them that fit."""
    votes = np.zeros((2, jacobians.shape[1], len(samples)))
    for i in range(len(samples)):
        if samples[i, THICKNESS] < tolerance / 2:
            lever = 0.0
            for k in range(jacobians.shape[1]):
                lever += jacobians[i, k] ** 2
            # One vote a surfel: the far ones have the longest levers, but seldom a partner.
            weight = 1 / max(lever, 1.0)
            square = samples[i, 0] ** 2 + samples[i, 1] ** 2 + samples[i, 2] ** 2
            fits = residuals[i] ** 2 < max(tolerance**2, 0.0125**2 * square)
            for k in range(jacobians.shape[1]):
                votes[0, k, i] = weight * jacobians[i, k]
                votes[1, k, i] = weight * jacobians[i, k] * fits
    return votes


def _support(frame: Frame, fit: _WallFit, held: Array) -> float:
    """Floor and ceiling fit at any heading, so count the fit where it is worst."""
    jacobians = _own_jacobians(frame.samples) @ held
    votes = _votes(frame.samples, jacobians, fit.residuals, max(0.06, 0.4 * frame.spacing))
    whole, fitting = votes @ jacobians
    whole += 1e-6 * np.eye(len(whole))
    return float(np.linalg.eigvals(np.linalg.solve(whole, fitting)).real.min())


def _follow(
    cues: Iterable[Cue], target: Surface, transform: Array, reach: float
) -> tuple[float, dict[str, float]]:
    """The cues' joint step, and the information that each adds."""
    steps = [(cue.name, step) for cue in cues if (step := cue.step(target, transform, reach))]
    if not steps:
        return 0.0, {}
    votes = [(min(max(step.length, -0.05), 0.05), 1 / step.variance) for _, step in steps]
    joint = sum(length * weight for length, weight in votes) / sum(weight for _, weight in votes)
    discord = sum((length - joint) ** 2 * weight for length, weight in votes) / len(steps)
    information: dict[str, float] = {}
    for name, step in steps:
        information[name] = information.get(name, 0.0) + 1 / (step.variance * max(discord, 1.0))
    return joint, information


class _Solver:
    def __init__(self, frame: Frame, target: Surface) -> None:
        self.frame, self.target, self.reach = frame, target, _reach(frame)
        self.directions = Directions(frame)
        self._sizes = np.repeat([frame.typical_range, 1.0], 3)

    def approach(self, transform: Array, slack: float) -> Array | None:
        """Bring the walls together from afar."""
        frame, held = self.frame, self.directions.held
        rough, coarse = (
            _Walls(frame, n, self.target, held) for n in (ROUGH_SAMPLES, COARSE_SAMPLES)
        )
        for _ in range(3 * MOST_ITERATIONS if slack > CLOSE_ENOUGH * frame.typical_range else 0):
            walls = rough if slack > frame.spacing and not frame.beams else coarse
            if (fit := walls.fit(transform, slack)) is None:
                return None
            transform = transform @ from_vector(fit.step)
            if np.linalg.norm(fit.step * self._sizes) < 0.05 * slack + 0.005:
                if slack < 0.08:
                    break
                slack /= 2.5 if frame.beams else 4
        return transform

    def settle(self, transform: Array, places: list[Place]) -> Alignment | None:
        """Converge from a place on each free direction, with the cues that proved it."""
        frame, target, directions = self.frame, self.target, self.directions
        held, free = directions.held, directions.free.T
        transform = transform @ from_vector(np.array([place.shift for place in places]) @ free)
        walls = _Walls(frame, len(frame.samples), target, held)
        for _ in range(MOST_ITERATIONS):
            if (fit := walls.fit(transform, 0.0)) is None:
                return None
            followed = [_follow(place.proofs, target, transform, self.reach) for place in places]
            step = fit.step + np.array([length for length, _ in followed]) @ free
            transform = transform @ from_vector(step)
            if np.linalg.norm(step * self._sizes) < SETTLED[frame.sketch] * frame.spacing:
                break

        assert fit is not None
        least_sigma = LEAST_SIGMA[bool(frame.beams)] * frame.spacing
        covariance = held @ (fit.covariance + least_sigma**2 * np.eye(held.shape[1])) @ held.T
        for twist, (_, information) in zip(free, followed, strict=True):
            total = sum(information.values()) or 1 / UNKNOWN_VARIANCE
            covariance += np.outer(twist, twist) / total
        axis = directions.axis
        held_by = {GEOMETRY: 1 / float(axis @ covariance[3:, 3:] @ axis)}
        if len(slides := np.flatnonzero(directions.slides)):
            weakest = min(slides, key=lambda k: sum(followed[k][1].values()))
            axis, held_by = (
                free[weakest, 3:] / np.linalg.norm(free[weakest, 3:]),
                followed[weakest][1],
            )
        proofs = (max(place.proofs.values(), default=0.0) for place in places)
        return Alignment(
            transform,
            covariance,
            _support(frame, fit, held),
            axis,
            held_by,
            free_axis=len(slides) > 0,
            proof=min(compress(proofs, directions.slides), default=1.0),
            guessed=any(place.rivalled for place in places),
        )


def _loosened(found: Alignment) -> Alignment:
    if not found.free_axis:
        return found
    covariance = found.covariance + along_axis(found.axis, STANDING_SIGMA**2)
    total = sum(found.held_by.values())
    held_by = {cue: own / (1 + total * STANDING_SIGMA**2) for cue, own in found.held_by.items()}
    return replace(found, covariance=covariance, held_by=held_by, standing=GEOMETRY not in held_by)


def align(
    frame: Frame,
    target: Surface,
    guess: Array,
    slack: float,
    window: float,
    cues: Collection[str] = ALL_CUES,
    forward: Array | None = None,
) -> Alignment | None:
    """Refine target_from_source; None if the clouds do not meet.

    `slack` is how far the guess may put points off their surfaces, and `window` how far it may be
    wrong along a direction that the walls leave free. With no window, that stays as guessed.
    So it does among repeats, unless `forward` is given: then the repeat nearest to the guess is
    taken, of two the one in that direction, and the result is marked as `guessed`.
    """
    solver = _Solver(frame, target)
    directions, reach = solver.directions, solver.reach
    if not directions.held.size or (start := solver.approach(orthonormal(guess), slack)) is None:
        return None
    free = np.ascontiguousarray(directions.free.T)
    if not (len(free) and window):
        return solver.settle(start, [Place()] * len(free))

    lining = Lining(frame.outline, directions.axis)
    searches = [
        Search(
            cues_along(frame, twist, lining, cues),
            target,
            start,
            twist,
            window,
            reach,
            forward is not None,
        )
        for twist in free
    ]
    leans = np.zeros(len(free)) if forward is None else LEAN * free[:, 3:] @ forward
    moving: set[Cue] = set()
    while True:
        places = [search.place(moving, lean) for search, lean in zip(searches, leans, strict=True)]
        if (found := solver.settle(start, places)) is None:
            return None
        distance = np.linalg.norm(found.transform[:3, 3])
        if distance > NEAR or not found.held_by:
            break
        # It says that little moved, as anything that travels with the sensor would. Either the
        # walls show that all is calm, or the pattern must have shared in what motion there was.
        if distance < STANDING:
            found = _loosened(found)
            if only_slid(found.transform, found.axis):
                return replace(found, guessed=False)
        refuted = {
            cue
            for place in places
            for cue in place.proofs
            if (place.rivalled and distance < STANDING)
            or cue.follows_sensor(target, found.transform, reach, window > WIDE)
        }
        if refuted <= moving:
            break
        moving |= refuted
    if found.guessed and forward is None:
        return solver.settle(start, [Place() if place.rivalled else place for place in places])
    return found
