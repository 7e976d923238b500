"""Turns the graph's LiDAR states at mid-sweep into poses of the base at the end of each scan."""

import math
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import (
    Array,
    adjoint,
    along_axis,
    from_vector,
    invert,
    orthonormal,
    rigid,
    to_vector,
)
from tunnel_slam.graph.factors import State
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.results import Estimate
from tunnel_slam.sensors import SECOND_NS, Rig, Trajectory
from tunnel_slam.tracking.deskew import LONGEST_INTERVAL
from tunnel_slam.tracking.keyframe import Sweep

# One sigma of the error in each cue's scale. It adds up along the way, which the graph, with its
# independent edges, does not see.
SCALE_SIGMAS = {"reflectivity": 0.0006, "geometry": 0.0015, "camera": 0.001, "wheels": 0.002}
SMEAR_SIGMA = 0.006  # added to the camera's by a wholly dirty lens, which holds its features back


@dataclass(frozen=True)
class Evidence:
    """What the cues made of a scan."""

    tracking: str
    held_by: dict[str, float]
    axis: Array | None = None  # in the LiDAR's frame; None: as before
    camera_gap: float | None = None
    turn_rate_sigma: float = 1.0
    inertial: bool = False
    doubt: float = 0.0  # one sigma along the axis that the graph does not know of
    speed_doubt: float = 0.0
    smear: float = 0.0  # how dirty the lens has lately been, from 0 to 1


@dataclass(frozen=True)
class _SecondHalf:
    """A sweep from its middle to its end, as it was deskewed."""

    seconds: float
    motion: Array
    velocity: Array
    middle_ns: int
    inertial: bool

    @classmethod
    def of(cls, sweep: Sweep, inertial: bool) -> "_SecondHalf":
        seconds = (sweep.scan.end_ns - sweep.scan.middle_ns) / SECOND_NS
        return cls(
            seconds,
            sweep.motion.at(seconds),
            sweep.motion.twist(0.0)[3:],
            sweep.scan.middle_ns,
            inertial,
        )

    def given(self, state: State) -> Array:
        """middle_from_end, with the velocity that the graph has found since."""
        surplus = state.own_velocity - self.velocity
        return rigid(self.motion[:3, :3], self.motion[:3, 3] + surplus * self.seconds)


class Logbook:
    def __init__(self, rig: Rig) -> None:
        self._stamps: list[int] = []
        self._rig = rig
        self._halves: list[_SecondHalf] = []
        self._odom_from_lidar: list[Array] = []
        self._axis = np.eye(3)[0]
        self._mounting = np.eye(4)
        self._remounted = np.eye(4)
        self._scale_errors = {cue: np.zeros(3) for cue in SCALE_SIGMAS}

    def _covariance(self, graph: Smoother, evidence: Evidence) -> Array:
        pose, covariance = graph.newest.pose, graph.covariance.copy()
        step = (pose - graph.pose(max(len(graph) - 2, 0)))[:3, 3]
        for cue, sigma in SCALE_SIGMAS.items():
            smear = SMEAR_SIGMA * evidence.smear * (cue == "camera")
            self._scale_errors[cue] += (sigma + smear) * evidence.held_by.get(cue, 0.0) * step
            error = self._scale_errors[cue] @ pose[:3, :3]
            covariance[3:, 3:] += np.outer(error, error)
        return covariance + along_axis(self._axis, evidence.doubt**2)

    def _odom_pose(self, graph: Smoother, reference: int) -> Array:
        """Only the motion since the keyframe enters, so corrections of the past cause no jump."""
        pose, past = graph.newest.pose, self._odom_from_lidar
        if len(past) == 1:  # the first sweep's end was published before any speed was known
            half = self._halves[0]
            past[0] = past[0] @ half.given(State(pose)) @ invert(half.given(graph.newest))
        if past:
            pose = orthonormal(past[reference] @ invert(graph.pose(reference)) @ pose)
        if past and not np.array_equal(self._mounting, self._rig.base_from_lidar):
            shift = invert(self._mounting) @ self._rig.base_from_lidar
            self._remounted = self._remounted @ past[-1] @ shift @ invert(past[-1])
        self._mounting = self._rig.base_from_lidar
        past.append(pose)
        return self._remounted @ pose

    def enter(self, graph: Smoother, sweep: Sweep, reference: int, evidence: Evidence) -> Estimate:
        state, half = graph.newest, _SecondHalf.of(sweep, evidence.inertial)
        self._halves.append(half)
        lidar_from_base = half.given(state) @ invert(self._rig.base_from_lidar)
        to_base, lidar_from_world = adjoint(invert(lidar_from_base)), state.pose[:3, :3].T

        twist = sweep.motion.twist(half.seconds)
        twist[3:] += state.own_velocity - half.velocity
        twist_covariance = evidence.turn_rate_sigma**2 * np.eye(6)
        twist_covariance[3:, 3:] = lidar_from_world @ graph.velocity_covariance @ lidar_from_world.T
        self._axis = self._axis if evidence.axis is None else evidence.axis
        twist_covariance += along_axis(self._axis, evidence.speed_doubt**2)
        covariance = self._covariance(graph, evidence)
        estimate = Estimate(
            sweep.scan.end_ns,
            state.pose @ lidar_from_base,
            self._odom_pose(graph, reference) @ lidar_from_base,
            to_base @ covariance @ to_base.T,
            to_base @ twist,
            to_base @ twist_covariance @ to_base.T,
            to_base[:3, :3] @ self._axis,
            math.sqrt(max(self._axis @ covariance[3:, 3:] @ self._axis, 0.0)),
            evidence.held_by,
            evidence.tracking,
            evidence.camera_gap,
        )
        self._stamps.append(estimate.stamp_ns)
        return estimate

    def _end_pose(self, node: int, states: list[State]) -> Array:
        """Without an IMU, the way to the next scan says more than the way from the last."""
        half, pose = self._halves[node], states[node].pose
        first = min(node, len(states) - 2)
        if not half.inertial and first >= 0:
            interval = (
                self._halves[first + 1].middle_ns - self._halves[first].middle_ns
            ) / SECOND_NS
            if interval < LONGEST_INTERVAL:
                step = to_vector(invert(states[first].pose) @ states[first + 1].pose)
                return pose @ from_vector(step * half.seconds / interval)
        return pose @ half.given(states[node])

    def trajectory(self, states: list[State]) -> Trajectory:
        """The base's poses, in the graph's world."""
        ends = [self._end_pose(node, states) for node in range(len(states))]
        poses = np.array(ends) @ invert(self._rig.base_from_lidar)
        return Trajectory(np.array(self._stamps, np.int64), poses)
