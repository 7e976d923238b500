"""The graph's variables, and the measurements that become its factors."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import gtsam
import numpy as np
from gtsam.symbol_shorthand import B, S, V, X

from tunnel_slam.geometry import (
    UNKNOWN_VARIANCE,
    Array,
    adjoint,
    along_axis,
    invert,
    off_axis_covariance,
    orthonormal,
    rigid,
    separation,
    slid_to,
)

WHEEL_SCALE = S(0)
WRONG_GUESS, MISPLACED = 3.0, 1.0  # metres
STANDING_SPEED_SIGMA = 0.002
POSE, VELOCITY, BIAS, SCALE = slice(6), slice(6, 9), slice(9, 15), slice(15, 16)


@dataclass(frozen=True)
class State:
    pose: Array  # world_from_lidar
    velocity: Array = field(default_factory=lambda: np.zeros(3))  # in the world
    bias: Array = field(default_factory=lambda: np.zeros(6))

    @property
    def own_velocity(self) -> Array:
        """In the LiDAR's frame."""
        return self.pose[:3, :3].T @ self.velocity


def as_bias(vector: Array) -> Any:
    return gtsam.imuBias.ConstantBias(vector[:3], vector[3:])


def keys_of(node: int) -> list[int]:
    return [X(node), V(node), B(node), WHEEL_SCALE]


def state_in(values: Any, node: int) -> State:
    return State(
        values.atPose3(X(node)).matrix(),
        values.atVector(V(node)),
        values.atConstantBias(B(node)).vector(),
    )


def gaussian(covariance: Array) -> Any:
    # GTSAM would invert first. With millimetres beside an unknown axis, the rounding of that alone
    # amounts to a measurement of the axis.
    root = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return gtsam.noiseModel.Gaussian.SqrtInformation(np.linalg.inv(root), False)


def _robust(covariance: Array, outvotable: bool = True) -> Any:
    losses = gtsam.noiseModel.mEstimator
    loss = losses.Cauchy.Create(4.0) if outvotable else losses.Huber.Create(4.0)
    return gtsam.noiseModel.Robust.Create(loss, gaussian(covariance))


@dataclass(frozen=True)
class Edge:
    """One cue's measurement of earlier_from_later."""

    cue: str
    earlier: int
    later: int
    transform: Array
    covariance: Array
    guessed_axis: Array | None = None  # set if the motion along it is only the likeliest of several

    @classmethod
    def at_rest(cls, node: int, first_from_node: Array, axis: Array) -> list["Edge"]:
        """The guess that the robot has not moved along the axis, unless a better one says so."""
        rest = slid_to(np.eye(4), first_from_node, axis)
        if separation(rest, first_from_node)[0] > 0.003 * node:
            return []
        covariance = np.eye(6) - along_axis(axis, 1 - 0.001**2)
        return [cls("rest", 0, node, rest, covariance, axis)]

    @cached_property
    def factor(self) -> Any:
        # Tracking has been verified against the whole scan; the others may be outvoted.
        noise = _robust(self.covariance, outvotable=self.cue != "tracking")
        pose = gtsam.Pose3(orthonormal(self.transform))
        return gtsam.BetweenFactorPose3(X(self.earlier), X(self.later), pose, noise)

    def misplaced(self) -> "Edge":
        """If it leaves the axis open, its walls were fitted wherever a faulty cue had put it."""
        if self.covariance.trace() < UNKNOWN_VARIANCE / 2:
            return self
        return replace(self, covariance=self.covariance + off_axis_covariance(MISPLACED))

    def without_guess(self) -> "Edge":
        if self.guessed_axis is None:
            return self
        covariance = self.covariance + off_axis_covariance(WRONG_GUESS)
        covariance += along_axis(self.guessed_axis)
        return replace(self, covariance=covariance, guessed_axis=None)


@dataclass(frozen=True)
class Roll:
    """How far the wheels turned between a node and the one before, before their scale."""

    distance: float
    sigma: float
    lidar_from_wheels: Array

    @property
    def sigma_over_a_metre(self) -> float:
        """To compare with cues that measure from a keyframe."""
        return self.sigma / math.sqrt(min(max(abs(self.distance), 0.1), 1.0))

    def moved(self, pose: Array, scale: float) -> Array:
        """A pose of the LiDAR, after the roll."""
        return pose @ rigid(None, scale * self.distance * self.lidar_from_wheels[:3, 0])

    def step(self, earlier: Array, later: Array) -> Array:
        """The motion of the wheels' frame between two poses of the LiDAR."""
        return invert(earlier @ self.lidar_from_wheels) @ later @ self.lidar_from_wheels

    def factor(self, node: int) -> Any:
        keys = [X(node - 1), X(node), WHEEL_SCALE]
        to_wheels = adjoint(invert(self.lidar_from_wheels))

        def error(_: Any, values: Any, jacobians: Any) -> Array:
            step = self.step(*(values.atPose3(key).matrix() for key in keys[:2]))
            if jacobians is not None:
                jacobians[0] = np.array([[0, -step[2, 3], step[1, 3], -1, 0, 0]]) @ to_wheels
                jacobians[1] = np.array([[0, 0, 0, *step[0, :3]]]) @ to_wheels
                jacobians[2] = np.array([[-self.distance]])
            return step[0, 3] - self.distance * values.atVector(WHEEL_SCALE)

        return gtsam.CustomFactor(_robust(np.array([[self.sigma**2]])), keys, error)


def standing(node: int) -> Any:
    return gtsam.PriorFactorVector(
        V(node), np.zeros(3), _robust(STANDING_SPEED_SIGMA**2 * np.eye(3))
    )


@dataclass(frozen=True)
class Belief:
    """All that was known at a node: it stands in for the factors up to there."""

    state: State
    wheel_scale: float
    covariance: Array  # of the pose, velocity, biases and wheel scale together

    def factor(self, node: int) -> Any:
        pose, columns = gtsam.Pose3(orthonormal(self.state.pose)), np.eye(SCALE.stop)
        mean = np.concatenate([self.state.velocity, self.state.bias, [self.wheel_scale]])

        def error(_: Any, values: Any, jacobians: Any) -> Array:
            if jacobians is not None:
                for index, part in enumerate((POSE, VELOCITY, BIAS, SCALE)):
                    jacobians[index] = columns[:, part]
            now = state_in(values, node)
            rest = np.concatenate([now.velocity, now.bias, values.atVector(WHEEL_SCALE)])
            return np.concatenate([pose.localCoordinates(values.atPose3(X(node))), rest - mean])

        return gtsam.CustomFactor(gaussian(self.covariance), keys_of(node), error)
