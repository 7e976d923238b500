"""Dense alignment of a frame to a surface, with a covariance that is honest about the axis."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tunnel_slam.geometry import Array, apply, from_vector, orthonormal
from tunnel_slam.pointops import evenly, kernel
from tunnel_slam.tracking.cues import CORRELATION, GEOMETRY, Cue, cues_along
from tunnel_slam.tracking.residuals import wall_system
from tunnel_slam.tracking.search import search_along
from tunnel_slam.tracking.surfels import NORMAL, THICKNESS, Frame, Surface

FREE_SHARE = 0.025  # a direction that less than this share of the surface resists is free
UNKNOWN_VARIANCE = 1e4  # square metres
FEWEST_MATCHES = 30
COARSE_SAMPLES = 600
MOST_ITERATIONS = 12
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

    @property
    def unique(self) -> bool:
        """A pattern that does not repeat holds the axis: stains or rough rock, not fixtures."""
        return self.proof > 1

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
        jacobians = _own_jacobians(frame.outline) * scale
        scatter = jacobians.T @ jacobians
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
    covariance: Array  # along the held directions
    residuals: Array  # infinite where unmatched


def _reach(frame: Frame) -> float:
    return max(0.15, 2 * frame.spacing)


def _fit_walls(
    frame: Frame, most: int, target: Surface, transform: Array, held: Array, slack: float
) -> _WallFit | None:
    """One Gauss-Newton step along the held directions. `slack` is the misalignment to allow for."""
    samples = evenly(frame.samples, most)
    moved = apply(transform, samples[:, :3])
    matches = target.match(moved, _reach(frame) + 2 * slack)
    system, distances = wall_system(
        samples, moved, target.surfels, matches, transform[:3, :3].copy(), slack, bool(frame.beams)
    )
    if np.isfinite(distances).sum() < FEWEST_MATCHES:
        return None
    hessian, scatter = held.T @ system[:12].reshape(2, 6, 6) @ held
    inverse = np.linalg.inv(hessian + 1e-6 * np.trace(hessian) * np.eye(len(hessian)))
    return _WallFit(
        -held @ inverse @ held.T @ system[12], CORRELATION * inverse @ scatter @ inverse, distances
    )


def _support(frame: Frame, fit: _WallFit, held: Array) -> float:
    """Floor and ceiling fit at any heading, so count the fit where it is worst."""
    tolerance = max(0.06, 0.4 * frame.spacing)
    flat = frame.samples[:, THICKNESS] < tolerance / 2
    jacobians = _own_jacobians(frame.samples[flat]) @ held
    # One vote a surfel: the far ones have the longest levers, but seldom a partner.
    jacobians /= np.maximum(np.linalg.norm(jacobians, axis=1, keepdims=True), 1)
    ranges = np.linalg.norm(frame.samples[flat, :3], axis=1)
    fitting = jacobians[np.abs(fit.residuals[flat]) < np.maximum(tolerance, 0.0125 * ranges)]
    whole = jacobians.T @ jacobians + 1e-6 * np.eye(held.shape[1])
    return float(np.linalg.eigvals(np.linalg.solve(whole, fitting.T @ fitting)).real.min())


def _follow(
    cues: Iterable[Cue], target: Surface, transform: Array, reach: float
) -> tuple[float, dict[str, float]]:
    """The cues' joint step, and the information that each adds."""
    information: dict[str, float] = {}
    pull = 0.0
    for cue in cues:
        if step := cue.step(target, transform, reach):
            information[cue.name] = information.get(cue.name, 0.0) + 1 / step.variance
            pull += np.clip(step.length, -0.05, 0.05) / step.variance
    return (pull / sum(information.values()) if information else 0.0), information


def align(
    frame: Frame, target: Surface, guess: Array, slack: float, window: float
) -> Alignment | None:
    """Refine target_from_source; None if the clouds do not meet.

    `slack` is how far the guess may put points off their surfaces, and `window` how far it may be
    wrong along a direction that the walls leave free. With no window, that stays as guessed.
    """
    directions = Directions(frame)
    held, free = directions.held, directions.free.T
    if not held.size:
        return None
    transform, reach, unit = orthonormal(guess), _reach(frame), frame.typical_range
    sizes = np.repeat([unit, 1.0], 3)

    for _ in range(3 * MOST_ITERATIONS if slack > CLOSE_ENOUGH * unit else 0):
        if (fit := _fit_walls(frame, COARSE_SAMPLES, target, transform, held, slack)) is None:
            return None
        transform = transform @ from_vector(fit.step)
        if np.linalg.norm(fit.step * sizes) < 0.05 * slack + 0.005:
            if slack < 0.08:
                break
            slack /= 2.5

    proved = []
    for twist in free:
        offered = (
            cues_along(frame.surfels, np.ascontiguousarray(twist), frame.sketch) if window else []
        )
        transform, cues = search_along(offered, target, transform, twist, window, reach)
        proved.append(cues)

    for _ in range(MOST_ITERATIONS):
        if (fit := _fit_walls(frame, len(frame.samples), target, transform, held, 0.0)) is None:
            return None
        followed = [_follow(cues, target, transform, reach) for cues in proved]
        step = fit.step + np.array([length for length, _ in followed]) @ free
        transform = transform @ from_vector(step)
        if np.linalg.norm(step * sizes) < 0.012 * frame.spacing:
            break

    assert fit is not None
    least_sigma = 0.015 * frame.spacing  # beam biases and sampling, which no averaging removes
    covariance = held @ (fit.covariance + least_sigma**2 * np.eye(held.shape[1])) @ held.T
    for twist, (_, information) in zip(free, followed, strict=True):
        covariance += np.outer(twist, twist) / (sum(information.values()) or 1 / UNKNOWN_VARIANCE)
    slides = [information for _, information in compress(followed, directions.slides)]
    by_walls = {GEOMETRY: 1 / float(directions.axis @ covariance[3:, 3:] @ directions.axis)}
    return Alignment(
        transform,
        covariance,
        _support(frame, fit, held),
        directions.axis,
        min(slides, key=lambda information: sum(information.values()), default=by_walls),
        free_axis=bool(slides),
        proof=min(
            (max(cues.values(), default=0.0) for cues in compress(proved, directions.slides)),
            default=1.0,
        ),
    )
