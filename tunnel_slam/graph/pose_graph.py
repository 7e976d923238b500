"""Poses alone, joined by odometry and by what is known from outside it: loops, a map, a survey."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import gtsam
import numpy as np

from tunnel_slam.geometry import Array, invert, orthonormal
from tunnel_slam.graph.factors import gaussian

TILT_SIGMA = 0.01  # of each pose that is tied to gravity; their errors are far from independent
ROUNDS = 8


@dataclass(frozen=True)
class Tie:
    """A measurement of earlier_from_later; with no earlier one, of the pose itself."""

    earlier: int | None
    later: int
    transform: Array
    covariance: Array

    def factor(self, loss: Any) -> Any:
        pose = gtsam.Pose3(orthonormal(self.transform))
        noise = gtsam.noiseModel.Robust.Create(loss, gaussian(self.covariance))
        if self.earlier is None:
            return gtsam.PriorFactorPose3(self.later, pose, noise)
        return gtsam.BetweenFactorPose3(self.earlier, self.later, pose, noise)


@dataclass(frozen=True)
class Fix:
    """Where a point that is fixed to a pose was measured to be."""

    node: int
    lever: Array
    position: Array
    sigma: float

    def factor(self, loss: Any) -> Any:
        noise = gtsam.noiseModel.Isotropic.Sigma(3, self.sigma)
        robust = gtsam.noiseModel.Robust.Create(loss, noise)
        return gtsam.GPSFactorArm(self.node, self.position, self.lever, robust)


@dataclass
class Chain:
    """Odometry: poses, and the covariance that the step to each has added."""

    poses: list[Array] = field(default_factory=list)
    covariances: list[Array] = field(default_factory=list)
    level: list[int] = field(default_factory=list)  # the poses whose tilt is known


def _odometry(chain: Chain, anchor: Array | None) -> Any:
    graph, poses = gtsam.NonlinearFactorGraph(), chain.poses
    for node in range(1, len(poses)):
        step = gtsam.Pose3(orthonormal(invert(poses[node - 1]) @ poses[node]))
        graph.add(gtsam.BetweenFactorPose3(node - 1, node, step, gaussian(chain.covariances[node])))
    tilt, up = gtsam.noiseModel.Isotropic.Sigma(2, TILT_SIGMA), gtsam.Unit3(np.eye(3)[2])
    for node in chain.level:
        graph.add(gtsam.AttitudeFactorPose3(node, up, tilt, gtsam.Unit3(poses[node][2, :3])))
    if anchor is not None:
        graph.add(gtsam.PriorFactorPose3(0, gtsam.Pose3(anchor), gaussian(1e-10 * np.eye(6))))
    return graph


def solve(
    chain: Chain, outside: Sequence[Tie | Fix], start: Sequence[Array], anchored: bool
) -> list[Array]:
    """First all that comes from outside may pull, and then what still disagrees is outvoted.

    GTSAM holds the interpreter while it solves, so it is asked for one iteration at a time.
    """
    odometry, values = _odometry(chain, start[0] if anchored else None), gtsam.Values()
    for node, pose in enumerate(start):
        values.insert(node, gtsam.Pose3(orthonormal(pose)))
    parameters, losses = gtsam.LevenbergMarquardtParams(), gtsam.noiseModel.mEstimator
    parameters.setlambdaInitial(1e-7)
    for loss in (losses.Huber.Create(30.0), losses.Cauchy.Create(4.0)):
        graph = gtsam.NonlinearFactorGraph(odometry)
        for measurement in outside:
            graph.add(measurement.factor(loss))
        optimiser = gtsam.LevenbergMarquardtOptimizer(graph, values, parameters)
        for _ in range(ROUNDS):
            before = optimiser.error()
            optimiser.iterate()
            if optimiser.error() > 0.999 * before - 0.01:
                break
        values = optimiser.values()
    return [values.atPose3(node).matrix() for node in range(len(start))]
