"""The pose between two raw scans at mid-sweep, fitted together with each sensor's motion.

A spinning sensor measures each bearing at its own time. A bare cloud says neither when nor how the
sensor moved, so the motion and the bearing at which the sweep starts are unknowns too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, from_vector, rigid, skew
from tunnel_slam.tracking.residuals import robust_weights
from tunnel_slam.tracking.surfels import NORMAL, THICKNESS, Frame, Surface

POSE_SIGMAS = np.repeat([0.03, 0.3], 3)  # radians and metres, about the starting pose
MOTION_SIGMAS = np.repeat([0.02, 0.1], 3)  # in one sweep
STARTS = np.arange(24) / 24  # turns
USUAL_STARTS = STARTS % 0.5 == 0  # drivers start a sweep straight ahead or behind
UNUSUAL_COST = 6.0  # chi-square
ROUNDS = 6
WALL_CORRELATION = 6.0  # neighbouring surfels share beams and their biases


@dataclass(frozen=True)
class Constraints:
    """Given how far its points have moved, `measure` gives directions, residuals and weights.

    A further move m changes a residual by direction . m. All is in the source's frame.
    """

    points: Array
    measure: Callable[[Array], tuple[Array, Array, Array]]


def wall_constraints(
    frame: Frame, target: Surface, transform: Array, along: Callable[[Array], Array]
) -> Constraints:
    """Distances to the target's walls. They say nothing in the direction `along` each point."""
    moved = apply(transform, frame.samples[:, :3])
    partners = target.match(moved, 2 * frame.spacing)
    met = partners < len(target.surfels)
    own, other, moved = frame.samples[met], target.surfels[partners[met]], moved[met]
    normals = own[:, NORMAL : NORMAL + 3] + other[:, NORMAL : NORMAL + 3] @ transform[:3, :3]
    alike = np.linalg.norm(normals, axis=1) > 1.95
    own, other, moved, normals = own[alike], other[alike], moved[alike], normals[alike] / 2
    gaps = np.einsum("ij,ij->i", normals, (moved - other[:, :3]) @ transform[:3, :3])
    flow = along(own[:, :3])
    normals -= flow * np.einsum("ij,ij->i", normals, flow)[:, None]
    roughness = np.square(own[:, THICKNESS]) + np.square(other[:, THICKNESS])

    def measure(moves: Array) -> tuple[Array, Array, Array]:
        residuals = gaps + np.einsum("ij,ij->i", normals, moves)
        variances = (
            roughness + 2.2 * np.median(np.square(residuals)) + 0.003**2 if len(gaps) else gaps
        )
        weights = robust_weights(residuals, 4 * np.sqrt(variances)) / variances
        return normals, residuals, weights / WALL_CORRELATION

    return Constraints(own[:, :3], measure)


def _times(points: Array) -> Array:
    """Starts x points: shares of a sweep from its middle."""
    bearings = np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi)
    since = bearings - STARTS[:, None]
    return since - np.floor(since) - 0.5


def _jacobians(points: Array, directions: Array) -> Array:
    return np.concatenate([np.cross(points, directions), directions], axis=1).T


def _solve(information: Array, pull: Array) -> tuple[Array, Array]:
    """For a batch of normal equations: the unknowns, and their information with the prior's."""
    prior = np.diag(np.concatenate([POSE_SIGMAS, MOTION_SIGMAS, MOTION_SIGMAS]) ** -2)
    information = information + prior
    return np.linalg.solve(information, pull[..., None])[..., 0], information


def _gains(others: Array, side: Array, times: Array, goals: Array) -> Array:
    """The fall in cost for each start of one sweep, whose six rows are `side` times `times`."""
    side, times = side.astype(np.float32), times.astype(np.float32)
    information, pull = np.empty((len(times), 18, 18)), np.empty((len(times), 18))
    information[:, :12, :12], pull[:, :12] = others @ others.T, others @ goals
    squares = np.square(times)
    for row in range(6):
        shared = times @ (others * side[row]).T
        information[:, 12 + row, :12] = information[:, :12, 12 + row] = shared
        information[:, 12 + row, 12:] = squares @ (side * side[row]).T
    pull[:, 12:] = times @ (side * goals).T
    return (_solve(information, pull)[0] * pull).sum(-1)


def fit_sweeps(transform: Array, constraints: list[Constraints]) -> tuple[Array, Array]:
    """target_from_source at mid-sweep, and its covariance."""
    points = np.concatenate([group.points for group in constraints]).astype(float)
    bounds = np.cumsum([len(group.points) for group in constraints])[:-1]
    rotation, seen = transform[:3, :3], apply(transform, points)
    times, starts, moves = [_times(points), -_times(seen)], [0, 0], np.zeros_like(points)
    for round_ in range(ROUNDS):
        parts = [
            g.measure(part) for g, part in zip(constraints, np.split(moves, bounds), strict=True)
        ]
        directions, residuals, weights = map(np.concatenate, zip(*parts, strict=True))
        scale = np.sqrt(weights)
        goals = (scale * (np.einsum("ij,ij->i", directions, moves) - residuals)).astype(np.float32)
        sides = (
            scale * _jacobians(points, directions),
            scale * _jacobians(seen, directions @ rotation.T),
        )
        system = np.concatenate(
            [sides[0], *(sides[k] * times[k][starts[k]] for k in (0, 1))], dtype=np.float32
        )
        for k in (0, 1) if round_ < ROUNDS - 2 else ():
            rows = slice(6 + 6 * k, 12 + 6 * k)
            gains = _gains(np.delete(system, rows, 0), sides[k], times[k], goals)
            starts[k] = int(np.argmax(gains + UNUSUAL_COST * USUAL_STARTS))
            system[rows] = sides[k] * times[k][starts[k]]
        unknowns, information = _solve(system @ system.T, system @ goals)
        pose, ours, theirs = unknowns.reshape(3, 6)
        moves = (
            _flow(pose, points)
            + times[0][starts[0], :, None] * _flow(ours, points)
            + times[1][starts[1], :, None] * _flow(theirs, seen) @ rotation
        )
    return transform @ from_vector(pose), np.linalg.inv(information)[:6, :6]


def _flow(twist: Array, points: Array) -> Array:
    return apply(rigid(skew(twist[:3]), twist[3:]), points)
