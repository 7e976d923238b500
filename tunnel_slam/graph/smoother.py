"""The factor graph: a pose, a velocity and IMU biases for every scan, at the middle of its sweep.

iSAM2 solves a window of recent scans, so that a step's cost is bounded. Every factor is also
logged, for a new window after a failure and for one solution of the whole run at its end.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import gtsam
import numpy as np
from gtsam.symbol_shorthand import B, V, X

from tunnel_slam.geometry import Array, invert, orthonormal
from tunnel_slam.graph.factors import (
    BIAS,
    POSE,
    SCALE,
    VELOCITY,
    WHEEL_SCALE,
    Belief,
    Edge,
    Roll,
    State,
    as_bias,
    keys_of,
    standing,
    state_in,
)

WINDOW, OVERLAP, RECENT = 600, 100, 6  # scans
FIRST_SPEED_SIGMA = 5.0
BIAS_SIGMAS = np.repeat([0.15, 0.02], 3)  # accelerometer, gyro
BIAS_WALK = np.repeat([5e-4, 4e-5], 3)  # per root second
TILT_SIGMA = 0.05  # the first readings may include acceleration
WHEEL_SCALE_SIGMA = 0.1
PINNED = 1e-5
SOLVER_ERRORS = (RuntimeError, IndexError, ValueError)


@dataclass
class _Node:
    state: State
    motion: list[Any]  # the factors that tie it to the node before, or to the ground
    covariance: Array  # of the pose since the start, as known at the time
    inertial: bool = False
    edges: list[Edge] = field(default_factory=list)
    guesses: list[Any] = field(default_factory=list)  # factors that may be withdrawn
    step: Array = field(default_factory=lambda: np.eye(4))  # from the node before, as last smoothed
    belief: Belief | None = None  # kept where a window may open


def _motion_factor(node: int, preintegrated: Any) -> Any:
    return gtsam.ImuFactor(X(node - 1), V(node - 1), X(node), V(node), B(node - 1), preintegrated)


class Smoother:
    def __init__(self, first: State) -> None:
        self._nodes = [_Node(first, [], np.zeros((6, 6)))]
        self.factors: Counter[str] = Counter()
        self.failures = 0
        self.levelled, self._origin = False, first.pose
        self.velocity_covariance = FIRST_SPEED_SIGMA**2 * np.eye(3)
        self.wheel_scale, self.wheel_scale_sigma = 1.0, WHEEL_SCALE_SIGMA
        self._open_window(0)

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def newest(self) -> State:
        return self._nodes[-1].state

    @property
    def covariance(self) -> Array:
        return self._nodes[-1].covariance

    @property
    def speed_sigma(self) -> float:
        """In the direction that is least known."""
        return float(np.sqrt(np.linalg.eigvalsh(self.velocity_covariance)[-1]))

    def pose(self, node: int) -> Array:
        if node >= self._first or node in self._guests:
            if node not in self._asked:
                self._asked[node] = self._isam.calculateEstimatePose3(X(node)).matrix()
            return self._asked[node]
        return self._nodes[node].state.pose

    def level(self, turn: Array, by_gravity: bool = True) -> None:
        """Rotate the world so that z is roughly up. From now on gravity may refine that."""
        self._collect()
        for node in self._nodes:
            state = node.state
            node.state = replace(
                state, pose=turn @ state.pose, velocity=turn[:3, :3] @ state.velocity
            )
            node.belief = None
        self.levelled, self._origin = by_gravity, self._nodes[0].state.pose
        self._reopen()

    def withdraw_guesses(self, after: int = 0) -> None:
        """Forget what was only guessed after this node."""
        self._collect()
        for node in self._nodes[after + 1 :]:
            node.edges = [edge.without_guess() for edge in node.edges]
            node.guesses, node.belief = [], None
        self._reopen(min(after // OVERLAP * OVERLAP, self._first))

    def withdraw(self, cue: str) -> None:
        """Forget a cue's edges in the window."""
        self._collect()
        first = self._first
        for node in self._nodes[first + 1 :]:
            self.factors[cue] -= sum(edge.cue == cue for edge in node.edges)
            kept = [edge.misplaced() for edge in node.edges if edge.cue != cue]
            node.edges, node.belief = kept, None
        if not first:  # they may have tilted the world, to make gravity explain them
            self.level(self._origin @ invert(self._nodes[0].state.pose), self.levelled)
        self._reopen(first)

    def withdraw_imu(self, after: int, steady: Callable[[float], Any]) -> None:
        """After this node, assume `steady` motion over each interval instead."""
        self._collect()
        for number, node in enumerate(self._nodes[after + 1 :], after + 1):
            seconds = node.motion[0].preintegratedMeasurements().deltaTij()
            node.motion[0], node.belief = _motion_factor(number, steady(seconds)), None
            self.factors.update(imu=-node.inertial, steady_motion=+node.inertial)
            node.inertial = False
        self._reopen(min(after // OVERLAP * OVERLAP, self._first))

    def stood_at(self, nodes: Iterable[int], guessed: bool) -> None:
        """The robot stood still at these recent nodes. It counts from the next scan on."""
        for number in nodes:
            if number > self._first:
                node, factor = self._nodes[number], standing(number)
                (node.guesses if guessed else node.motion).append(factor)
                self._late.append(factor)
                self.factors["standstill"] += 1

    def add_node(
        self, start: State, preintegrated: Any, inertial: bool, roll: Roll | None, edges: list[Edge]
    ) -> None:
        """Add a scan, with `start` as the first guess, and any edges that have arrived."""
        new = len(self._nodes)
        old = new - 1
        walk = gtsam.noiseModel.Diagonal.Sigmas(BIAS_WALK * np.sqrt(preintegrated.deltaTij()))
        motion = [
            _motion_factor(new, preintegrated),
            gtsam.BetweenFactorConstantBias(B(old), B(new), as_bias(np.zeros(6)), walk),
        ]
        if roll:
            motion.append(roll.factor(new))
            self.factors["wheels"] += 1
        self._nodes.append(_Node(start, motion, self.covariance, inertial))
        self._nodes[new].step = invert(self._nodes[old].state.pose) @ start.pose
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

    def _belief(self, number: int) -> Belief:
        """Where none was kept, the pose alone is known. Tilt is left to gravity, given an IMU."""
        node = self._nodes[number]
        if node.belief:
            return node.belief
        up, covariance = node.state.pose[2, :3], np.zeros((SCALE.stop, SCALE.stop))
        covariance[POSE, POSE] = PINNED**2 * np.eye(6) + (node.covariance if number else 0.0)
        covariance[:3, :3] += self.levelled * TILT_SIGMA**2 * (np.eye(3) - np.outer(up, up))
        covariance[VELOCITY, VELOCITY] = FIRST_SPEED_SIGMA**2 * np.eye(3)
        covariance[BIAS, BIAS] = np.diag(BIAS_SIGMAS**2)
        covariance[SCALE, SCALE] = WHEEL_SCALE_SIGMA**2
        if number:
            return Belief(node.state, self.wheel_scale, covariance)
        return Belief(State(node.state.pose), 1.0, covariance)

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
            if opening:
                values.insert(WHEEL_SCALE, np.array([self.wheel_scale]))
            own = [self._belief(number).factor(number)] if opening else node.motion + node.guesses
            for factor in own:
                graph.add(factor)
            for edge in edges:
                graph.add(edge.factor)
                if edge.earlier < self._first and edge.earlier not in self._guests:
                    self._guests.add(edge.earlier)
                    self._tie(edge.earlier, graph, values)
        return graph, values

    def _tie(self, guest: int, graph: Any, values: Any) -> None:
        """A pose from before the window joins it rigidly. The window may have moved since."""
        steps = (node.step for node in self._nodes[guest + 1 : self._first + 1])
        relative = orthonormal(reduce(np.matmul, steps))
        graph.add(Edge("tracking", guest, self._first, relative, 1e-8 * np.eye(6)).factor)
        values.insert(X(guest), gtsam.Pose3(self._opening_pose @ invert(relative)))

    def _begin(self, first: int) -> tuple[Any, Any]:
        self._first, self._opening_pose = first, self._nodes[first].state.pose
        self._guests: set[int] = set()
        self._late: list[Any] = []
        return self._problem(range(first, len(self._nodes)))

    def _open_window(self, first: int) -> None:
        parameters = gtsam.ISAM2Params()
        parameters.setRelinearizeThreshold(0.05)
        parameters.relinearizeSkip = 1
        parameters.enablePartialRelinearizationCheck = True
        parameters.setOptimizationParams(gtsam.ISAM2GaussNewtonParams(0.005))
        parameters.setFactorization("QR")  # Cholesky fails once the axis is metres uncertain
        self._isam = gtsam.ISAM2(parameters)
        self._update(*self._begin(first))

    def _reopen(self, first: int | None = None) -> None:
        """A window on the recent scans or, failing that, on the newest alone."""
        recent = max(len(self._nodes) - 1 - OVERLAP, 0) // OVERLAP * OVERLAP
        try:
            self._open_window(recent if first is None else first)
        except SOLVER_ERRORS:
            self.failures += 1
            self._open_window(len(self._nodes) - 1)

    def _order(self, new_factors: Any) -> Any:
        """iSAM2 is to eliminate the old, the recent, and last what the next scan will touch.

        Left to itself it may keep an old pose near the root, and then solves the window each time.
        """
        newest = len(self._nodes) - 1
        recent = range(max(newest - RECENT, self._first), newest + 1)
        touched = new_factors.keyVector()
        groups = {key: 1 for node in recent for key in keys_of(node)[:-1]}
        groups |= dict.fromkeys(touched if len(touched) < 3 * RECENT else keys_of(newest)[:-1], 2)
        order = gtsam.KeyGroupMap()
        for key, group in groups.items():
            order.insert2(key, group)
        return order

    def _update(self, graph: Any, values: Any) -> None:
        isam, number = self._isam, len(self._nodes) - 1
        while self._late:
            graph.add(self._late.pop())
        self._asked: dict[int, Array] = {}
        isam.update(graph, values, [], self._order(graph))
        state = State(
            isam.calculateEstimatePose3(X(number)).matrix(),
            isam.calculateEstimateVector(V(number)),
            isam.calculateEstimateConstantBias(B(number)).vector(),
        )
        covariance = isam.marginalCovariance(X(number))
        if not np.isfinite(state.pose.sum() + state.velocity.sum() + covariance.sum()):
            raise ValueError("the solution is not finite")
        self.velocity_covariance = isam.marginalCovariance(V(number))
        self._nodes[-1].state, self._nodes[-1].covariance = state, covariance
        if self.factors["wheels"]:
            self.wheel_scale = float(isam.calculateEstimateVector(WHEEL_SCALE)[0])
            self.wheel_scale_sigma = float(np.sqrt(isam.marginalCovariance(WHEEL_SCALE)[0, 0]))
        if number > self._first and number % OVERLAP == 0:
            self._nodes[-1].belief = Belief(state, self.wheel_scale, self._joint(number))

    def _joint(self, number: int) -> Array:
        """Unused, the wheels' scale lies at the far end of the tree, and is slow to ask for."""
        keys, joint = keys_of(number), WHEEL_SCALE_SIGMA**2 * np.eye(SCALE.stop)
        known = self._isam.jointMarginalCovariance(keys if self.factors["wheels"] else keys[:-1])
        size = len(known.fullMatrix())
        joint[:size, :size] = known.fullMatrix()
        return joint

    def _collect(self) -> None:
        """Keep the window's smoothed states, before it is closed."""
        self._take(self._isam.calculateEstimate(), self._first)

    def _take(self, values: Any, first: int) -> None:
        for number, node in enumerate(self._nodes[first:], first):
            if values.exists(V(number)):
                node.state = state_in(values, number)
            if number > first:
                node.step = invert(self._nodes[number - 1].state.pose) @ node.state.pose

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
            self._take(values, 0)
        except SOLVER_ERRORS:
            self.failures += 1
        states = [node.state for node in self._nodes]
        self._reopen()
        return states
