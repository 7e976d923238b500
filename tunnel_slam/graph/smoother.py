"""The factor graph: a pose, a velocity and IMU biases for every scan, at the middle of its sweep.

iSAM2 solves a window of recent scans, so that a step's cost is bounded. Every factor is also
logged, for a new window after a failure and for one solution of the whole run at its end.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import gtsam
import numpy as np
from gtsam.symbol_shorthand import B, V, X

from tunnel_slam.geometry import Array, adjoint, invert, orthonormal

WINDOW, OVERLAP = 600, 100  # scans
FIRST_SPEED_SIGMA = 5.0
BIAS_SIGMAS = np.repeat([0.15, 0.02], 3)  # accelerometer, gyro
BIAS_WALK = np.repeat([1e-3, 5e-5], 3)  # per root second
TILT_SIGMA = 0.05  # the first readings may include acceleration
PINNED = 1e-5
SOLVER_ERRORS = (RuntimeError, IndexError, ValueError)


@dataclass(frozen=True)
class State:
    pose: Array  # world_from_lidar
    velocity: Array = field(default_factory=lambda: np.zeros(3))  # in the world
    bias: Array = field(default_factory=lambda: np.zeros(6))


@dataclass(frozen=True)
class Edge:
    """One cue's measurement of earlier_from_later."""

    cue: str
    earlier: int
    later: int
    transform: Array
    covariance: Array

    def factor(self) -> Any:
        # Tracking has been verified against the whole scan; the others may be outvoted.
        losses = gtsam.noiseModel.mEstimator
        loss = losses.Huber.Create(4.0) if self.cue == "tracking" else losses.Cauchy.Create(4.0)
        noise = gtsam.noiseModel.Robust.Create(loss, _gaussian(self.covariance))
        pose = gtsam.Pose3(orthonormal(self.transform))
        return gtsam.BetweenFactorPose3(X(self.earlier), X(self.later), pose, noise)


def _gaussian(covariance: Array) -> Any:
    return gtsam.noiseModel.Gaussian.Covariance((covariance + covariance.T) / 2)


def as_bias(vector: Array) -> Any:
    return gtsam.imuBias.ConstantBias(vector[:3], vector[3:])


def _state(values: Any, node: int) -> State:
    return State(
        values.atPose3(X(node)).matrix(),
        values.atVector(V(node)),
        values.atConstantBias(B(node)).vector(),
    )


@dataclass
class _Node:
    state: State
    motion: list[Any]  # the factors that tie it to the node before
    edges: list[Edge]
    covariance: Array  # of the pose since the start, as known at the time


class Smoother:
    def __init__(self, first: State) -> None:
        self._nodes = [_Node(first, [], [], np.zeros((6, 6)))]
        self.factors: Counter[str] = Counter()
        self.failures = 0
        self.levelled = False
        self.velocity_covariance = FIRST_SPEED_SIGMA**2 * np.eye(3)
        self._open_window(0)

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def newest(self) -> State:
        return self._nodes[-1].state

    @property
    def covariance(self) -> Array:
        return self._nodes[-1].covariance

    def pose(self, node: int) -> Array:
        if node >= self._first or node in self._guests:
            return np.asarray(self._isam.calculateEstimatePose3(X(node)).matrix())
        return self._nodes[node].state.pose

    def level(self, turn: Array) -> None:
        """Rotate the world so that z is roughly up. From now on gravity refines that."""
        self._collect()
        for node in self._nodes:
            state = node.state
            node.state = replace(
                state, pose=turn @ state.pose, velocity=turn[:3, :3] @ state.velocity
            )
        self.levelled = True
        self._reopen()

    def add_node(self, start: State, preintegrated: Any, inertial: bool, edges: list[Edge]) -> None:
        """Add a scan, with `start` as the first guess, and any edges that have arrived."""
        new = len(self._nodes)
        old = new - 1
        walk = gtsam.noiseModel.Diagonal.Sigmas(BIAS_WALK * np.sqrt(preintegrated.deltaTij()))
        motion = [
            gtsam.ImuFactor(X(old), V(old), X(new), V(new), B(old), preintegrated),
            gtsam.BetweenFactorConstantBias(B(old), B(new), as_bias(np.zeros(6)), walk),
        ]
        self._nodes.append(_Node(start, motion, [], self.covariance))
        self.factors["imu" if inertial else "steady_motion"] += 1
        self.add_edges(edges)
        try:
            if new - self._first >= WINDOW:
                self._collect()
                self._reopen()
            else:
                self._update(*self._problem(range(new, new + 1)))
        except SOLVER_ERRORS:
            self.failures += 1
            self._reopen()

    def add_edges(self, edges: list[Edge]) -> None:
        """Log edges with the newest node."""
        for edge in edges:
            finite = np.isfinite(edge.transform).all() and np.isfinite(edge.covariance).all()
            if finite and np.linalg.eigvalsh(edge.covariance)[0] > 0:
                self._nodes[-1].edges.append(edge)
                self.factors[edge.cue] += 1
            else:
                self.failures += 1

    def _priors(self, node: int) -> list[Any]:
        """They fix position and heading. Tilt is left to gravity once there is an IMU."""
        state = self._nodes[node].state
        up = state.pose[2, :3]
        covariance = PINNED**2 * np.eye(6)
        covariance[:3, :3] += self.levelled * TILT_SIGMA**2 * (np.eye(3) - np.outer(up, up))
        sigmas = gtsam.noiseModel.Diagonal.Sigmas
        velocity, bias = (state.velocity, state.bias) if node else (np.zeros(3), np.zeros(6))
        return [
            gtsam.PriorFactorPose3(X(node), gtsam.Pose3(state.pose), _gaussian(covariance)),
            gtsam.PriorFactorVector(V(node), velocity, sigmas(np.full(3, FIRST_SPEED_SIGMA))),
            gtsam.PriorFactorConstantBias(B(node), as_bias(bias), sigmas(BIAS_SIGMAS)),
        ]

    def _problem(self, nodes: range) -> tuple[Any, Any]:
        """The factors and first guesses that these nodes add to the window."""
        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        for number in nodes:
            node = self._nodes[number]
            values.insert(X(number), gtsam.Pose3(orthonormal(node.state.pose)))
            values.insert(V(number), node.state.velocity)
            values.insert(B(number), as_bias(node.state.bias))
            opening = number == self._first
            edges = [] if opening else [edge for edge in node.edges if edge.later > self._first]
            for factor in self._priors(number) if opening else node.motion:
                graph.add(factor)
            for edge in edges:
                graph.add(edge.factor())
                if edge.earlier < self._first and edge.earlier not in self._guests:
                    self._guests.add(edge.earlier)
                    graph.add(self._tie(edge.earlier))
                    values.insert(
                        X(edge.earlier), gtsam.Pose3(self._nodes[edge.earlier].state.pose)
                    )
        return graph, values

    def _tie(self, guest: int) -> Any:
        """A pose from before the window joins it rigidly."""
        relative = invert(self._nodes[guest].state.pose) @ self._opening_pose
        return Edge("tracking", guest, self._first, relative, 1e-8 * np.eye(6)).factor()

    def _begin(self, first: int) -> tuple[Any, Any]:
        self._first, self._opening_pose = first, self._nodes[first].state.pose
        self._guests: set[int] = set()
        return self._problem(range(first, len(self._nodes)))

    def _open_window(self, first: int) -> None:
        parameters = gtsam.ISAM2Params()
        parameters.setRelinearizeThreshold(0.05)
        parameters.relinearizeSkip = 1
        parameters.setOptimizationParams(gtsam.ISAM2GaussNewtonParams(0.005))
        parameters.setFactorization("QR")  # Cholesky fails once the axis is metres uncertain
        self._isam = gtsam.ISAM2(parameters)
        self._carried = self._nodes[first].covariance
        self._update(*self._begin(first))

    def _reopen(self) -> None:
        """A window on the recent scans or, failing that, on the newest alone."""
        try:
            self._open_window(max(len(self._nodes) - 1 - OVERLAP, 0))
        except SOLVER_ERRORS:
            self.failures += 1
            self._open_window(len(self._nodes) - 1)

    def _update(self, graph: Any, values: Any) -> None:
        isam, number = self._isam, len(self._nodes) - 1
        isam.update(graph, values)
        state = State(
            isam.calculateEstimatePose3(X(number)).matrix(),
            isam.calculateEstimateVector(V(number)),
            isam.calculateEstimateConstantBias(B(number)).vector(),
        )
        carry = adjoint(invert(state.pose) @ self._opening_pose)
        covariance = isam.marginalCovariance(X(number)) + carry @ self._carried @ carry.T
        if not np.isfinite(state.pose.sum() + state.velocity.sum() + covariance.sum()):
            raise ValueError("the solution is not finite")
        self.velocity_covariance = isam.marginalCovariance(V(number))
        self._nodes[-1].state, self._nodes[-1].covariance = state, covariance

    def _collect(self) -> None:
        """Keep the window's smoothed states, before it is closed."""
        values = self._isam.calculateEstimate()
        for number in range(self._first, len(self._nodes)):
            if values.exists(V(number)):
                self._nodes[number].state = _state(values, number)

    def solve_all(self) -> list[State]:
        """Every node's state, given every factor. More nodes may follow."""
        self._collect()
        try:
            parameters = gtsam.LevenbergMarquardtParams()
            parameters.setMaxIterations(8)
            parameters.setRelativeErrorTol(1e-3)
            parameters.setlambdaInitial(1e-9)
            parameters.setLinearSolverType("MULTIFRONTAL_QR")
            values = gtsam.LevenbergMarquardtOptimizer(*self._begin(0), parameters).optimize()
            for number, node in enumerate(self._nodes):
                node.state = _state(values, number)
        except SOLVER_ERRORS:
            self.failures += 1
        states = [node.state for node in self._nodes]
        self._reopen()
        return states
