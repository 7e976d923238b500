"""What ties one scan to the next: the IMU or, without it, the assumption of steady motion."""

import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any

import gtsam
import numpy as np

from tunnel_slam.geometry import (
    Array,
    cross,
    from_vector,
    invert,
    rigid,
    rotation_exp,
    to_vector,
)
from tunnel_slam.graph.audit import Seen
from tunnel_slam.graph.factors import State, as_bias
from tunnel_slam.graph.imu_trust import TrustedImu
from tunnel_slam.graph.inertial import Readings
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.sensors import GRAVITY, SECOND_NS, Rig, Scan
from tunnel_slam.tracking.deskew import KNOTS, SweepMotion
from tunnel_slam.tracking.solver import Alignment

# Noise densities of acceleration (m/s^2) and turn rate (rad/s), per root hertz.
LEAST_IMU_NOISE = np.array([0.003, 0.0003])
LEAST_STEADY_NOISE = np.array([0.6, 0.03])
SCALE_NOISE = 0.002  # root seconds; errors of scale and alignment act as noise in brisk motion
STEADY_HORIZON = 0.6  # seconds for which a turn is assumed to go on


@dataclass(frozen=True)
class Prediction:
    state: State
    sweep: SweepMotion
    seconds: float
    readings: Readings | None
    noise: Array
    position_sigma: float
    rotation_sigma: float
    preintegrated: Any

    @property
    def inertial(self) -> bool:
        return self.readings is not None

    def corrected(self, pose: Array, last: State) -> State:
        """With the pose as tracked. The nearer to the solution, the less iSAM2 relinearises."""
        way = (pose - last.pose)[:3, 3]
        velocity = self.state.velocity if self.inertial else way / self.seconds
        return State(pose, velocity, self.state.bias)


def _preintegrate(readings: Readings | None, seconds: float, bias: Array, noise: Array) -> Any:
    """Steady motion is an IMU that feels nothing, in a world without gravity."""
    parameters = gtsam.PreintegrationParams.MakeSharedU(GRAVITY if readings else 0.0)
    parameters.setAccelerometerCovariance(noise[0] ** 2 * np.eye(3))
    parameters.setGyroscopeCovariance(noise[1] ** 2 * np.eye(3))
    parameters.setIntegrationCovariance(1e-8 * np.eye(3))
    result = gtsam.PreintegratedImuMeasurements(parameters, as_bias(bias))
    if readings:
        inner = readings.times[(readings.times > 1e-6) & (readings.times < seconds - 1e-6)]
        knots = np.concatenate([[0], inner if len(inner) else [seconds / 2], [seconds]])
        rows = readings.over(knots)
        # GTSAM turns a reading by the attitude at its interval's start, not at its middle.
        rows[:, :3] += cross(rows[:, 3:] - bias[3:], rows[:, :3]) * np.diff(knots)[:, None] / 2
    else:
        knots, rows = np.linspace(0, seconds, 4), np.tile(bias, (3, 1))
    for row, step in zip(rows, np.diff(knots), strict=True):
        result.integrateMeasurement(row[:3], row[3:], step)
    return result


def _from_middle(increments: Array) -> Array:
    sums = np.zeros((len(increments) + 1, 3))
    increments.cumsum(0, out=sums[1:])
    return sums - sums[len(sums) // 2]


def _inertial_sweep(readings: Readings, middle: float, state: State) -> SweepMotion:
    step, body_from_world = KNOTS[1] - KNOTS[0], state.pose[:3, :3].T
    felt = readings.over(middle + KNOTS) - state.bias
    turned = _from_middle(felt[:, 3:] * step)
    force = felt[:, :3] + cross((turned[1:] + turned[:-1]) / 2, felt[:, :3])
    gained = _from_middle((force - GRAVITY * body_from_world[:, 2]) * step)
    velocity = body_from_world @ state.velocity + (gained[1:] + gained[:-1]) / 2
    return SweepMotion(np.hstack([turned, _from_middle(velocity * step)]))


def _turn_to_level(up: Array) -> Array:
    axis = cross(up, np.eye(3)[2])
    sine = float(np.linalg.norm(axis))
    axis = axis / sine if sine > 1e-9 else np.array([1.0, 0.0, 0.0])
    return rigid(rotation_exp(axis * math.atan2(sine, up[2])))


class MotionModel:
    """Predicts each scan, and learns from the misses how far to trust itself."""

    def __init__(self, rig: Rig) -> None:
        self.imu = TrustedImu(rig)
        self._rig = rig
        self._twist = np.zeros(6)
        self._needed = {inertial: deque[Array](maxlen=7) for inertial in (False, True)}
        self._vibration = np.zeros(2)

    def first_sweep(self, scan: Scan, graph: Smoother) -> SweepMotion:
        readings = self.imu.between(scan.middle_ns, scan.end_ns)
        if readings is None:
            return SweepMotion.steady(np.zeros(6))
        self._level(readings, graph)
        return _inertial_sweep(readings, 0.0, graph.newest)

    def _level(self, readings: Readings, graph: Smoother) -> None:
        if not graph.levelled:
            graph.level(_turn_to_level(graph.newest.pose[:3, :3] @ readings.values[:, :3].mean(0)))

    def predict(self, previous_ns: int, scan: Scan, graph: Smoother) -> Prediction:
        seconds = (scan.middle_ns - previous_ns) / SECOND_NS
        readings = self.imu.between(previous_ns, scan.end_ns)
        noise = LEAST_STEADY_NOISE
        if readings:
            self._level(readings, graph)
            self._vibration += 0.2 * (readings.noise() - self._vibration)
            noise = np.maximum(LEAST_IMU_NOISE, 1.2 * self._vibration)
            noise = np.hypot(noise, SCALE_NOISE * readings.activity())
        if needed := self._needed[readings is not None]:
            noise = np.maximum(noise, np.sort(needed, axis=0)[len(needed) // 2])
        last = graph.newest
        preintegrated = _preintegrate(readings, seconds, last.bias, noise)
        if readings:
            start = gtsam.NavState(gtsam.Pose3(last.pose), last.velocity)
            end = preintegrated.predict(start, as_bias(last.bias))
            state = State(end.pose().matrix(), end.velocity(), last.bias)
            sweep = _inertial_sweep(readings, seconds, state)
        else:
            share = np.repeat([seconds * (seconds < STEADY_HORIZON), seconds], 3)
            state = State(last.pose @ from_vector(self._twist * share), last.velocity, last.bias)
            sweep = SweepMotion.steady(self._twist)
        position_sigma = seconds * math.hypot(graph.speed_sigma, noise[0] * math.sqrt(seconds / 3))
        rotation_sigma = noise[1] * math.sqrt(seconds) + 0.005 * seconds  # and the gyro's bias
        return Prediction(
            state, sweep, seconds, readings, noise, position_sigma, rotation_sigma, preintegrated
        )

    def reconcile(
        self, prediction: Prediction, last: State, pose: Array, found: Alignment | None
    ) -> Any:
        """The preintegrated motion, loosened if the walls contradict it. `pose` is as tracked."""
        if found is None:
            return prediction.preintegrated
        seconds, inertial = prediction.seconds, prediction.inertial
        steady = rigid(last.pose[:3, :3], last.pose[:3, 3] + last.velocity * seconds)
        miss = to_vector(invert(pose) @ (prediction.state.pose if inertial else steady))
        if found.free_axis and (inertial or not found.held_by):
            miss[3:] -= found.axis * (found.axis @ miss[3:])  # only walls may overrule an IMU
        misses = np.array([np.linalg.norm(miss[3:]), np.linalg.norm(miss[:3])])
        if not any(
            self._needed.values()
        ):  # the first step: the speed was unknown, not mispredicted
            misses[0] = 0.0
        unit_noise = np.array([math.sqrt(seconds**3 / 3), math.sqrt(seconds)])
        needed = misses / unit_noise
        if inertial:
            measured = np.sqrt(np.sort(found.covariance.diagonal().reshape(2, 3))[::-1, 1])
            expected = measured + np.array([prediction.position_sigma, prediction.rotation_sigma])
            explained = 4 * expected + np.array([0.005, 0.0])
            needed *= misses > explained
        self._needed[inertial].append(needed)
        if (needed <= prediction.noise).all():
            return prediction.preintegrated
        noise = np.maximum(needed, prediction.noise)
        return _preintegrate(prediction.readings, seconds, last.bias, noise)

    def review(self, seen: Seen, graph: Smoother) -> bool:
        """Check the IMU against the newest scan. True if what it had said was taken back."""
        if not self.imu.review(len(graph) - 1, seen):
            return False
        steady = partial(_preintegrate, None, bias=np.zeros(6), noise=LEAST_STEADY_NOISE)
        graph.withdraw_imu(self.imu.good_until, steady)
        self._needed[True].clear()
        if self.imu.fault and not self.imu.good_until:  # it was no guide to what is up
            graph.level(self._rig.base_from_lidar @ invert(graph.pose(0)), by_gravity=False)
        return True

    def advance(self, previous_from_newest: Array, seconds: float) -> None:
        self._twist = to_vector(previous_from_newest) / seconds
