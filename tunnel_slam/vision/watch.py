"""The camera's part in a step: it is told what the LiDAR found, and checked against that."""

import math

import numpy as np

from tunnel_slam.geometry import (
    Array,
    along_axis,
    invert,
    only_slid,
    separation,
    slid_to,
)
from tunnel_slam.graph.factors import Edge
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.sensors import Image, Rig
from tunnel_slam.tracking.keyframe import Sweep
from tunnel_slam.tracking.solver import Alignment, Directions
from tunnel_slam.tracking.tracker import Tracked
from tunnel_slam.vision.aim import Aim
from tunnel_slam.vision.anchor import KNOWN_SPREAD, Situation
from tunnel_slam.vision.calibration import Calibration
from tunnel_slam.vision.odometry import CameraOdometry
from tunnel_slam.vision.resection import Expectation

STEADY = 5  # scans in a row with a camera factor
TOLERANCE = (0.15, math.radians(3))
ANCHOR_SIGMAS = np.repeat([0.0003, 0.002], 3)  # of the anchor's own pose
FRESH_VIEW = 0.25  # metres after which the walls fill the image anew
ROCKING_SCANS = 3  # the same, at an unknown speed
LONGEST_REST = (4, 0.36)  # scans and metres


def _expectation(motion: Array, found: Alignment | None) -> Expectation:
    if found is None:
        return Expectation(motion, np.eye(6), np.zeros((6, 6)))
    covariance = found.covariance + np.diag(ANCHOR_SIGMAS**2)
    free = covariance + along_axis(found.axis)
    return Expectation(
        motion, covariance if found.proved else free, found.free_axis * np.linalg.inv(free)
    )


class Watch:
    def __init__(self, rig: Rig) -> None:
        self.refuted = 0
        self._odometry, self._aim = CameraOdometry(rig), Aim()
        self._streak = self._unsteady_scans = self._last_shot = 0
        self._spread, self._distrusted = 0.0, False
        self._viewpoint = self._tracked_pose = np.eye(4)

    @property
    def steady(self) -> bool:
        return self._streak >= STEADY

    @property
    def calibration(self) -> Calibration:
        return self._odometry.calibration

    @property
    def smear(self) -> float:
        return self._odometry.smear

    def add(self, image: Image) -> None:
        if not self._distrusted:
            self._odometry.add(image)

    def forget(self) -> None:
        self._odometry.forget()

    def begin(self, sweep: Sweep, graph: Smoother) -> None:
        self._viewpoint = graph.newest.pose
        self._odometry.look(0, sweep, moved=False)
        if self._odometry.shot:
            directions = Directions(sweep.frame)
            self._odometry.renew(0, sweep, None, directions.axis, bool(directions.slides.any()))

    def _moved(self, tracked: Tracked, graph: Smoother, pose: Array, spread: float) -> bool:
        found = tracked.alignment
        if spread < KNOWN_SPREAD:
            return separation(self._viewpoint, pose)[0] > FRESH_VIEW
        calm = found is None or only_slid(invert(graph.newest.pose) @ pose, found.axis)
        self._unsteady_scans += not calm
        return self._unsteady_scans >= ROCKING_SCANS

    def _resting(self, found: Alignment | None, graph: Smoother, pose: Array) -> bool:
        """While the LiDAR holds well, a few images are enough. Testing the aim takes close ones."""
        scans = len(graph) - self._last_shot
        if not (found and found.unique) or scans >= (LONGEST_REST[0] if self._aim.settled else 2):
            return False
        return scans == 1 or separation(graph.pose(self._last_shot), pose)[0] < LONGEST_REST[1]

    def measure(
        self, tracked: Tracked, graph: Smoother, pose: Array, spread: float, may_guess: bool
    ) -> tuple[Edge | None, float | None]:
        """The camera's edge, unless the LiDAR refutes it, and how far apart the two are.

        `pose` is the scan's as tracked, and `spread` the sigma of its prediction.
        """
        found, odometry = tracked.alignment, self._odometry
        if self._distrusted:
            self._streak = 0
            return None, None
        moved, self._tracked_pose = self._moved(tracked, graph, pose, spread), pose
        odometry.look(len(graph), tracked.sweep, moved, self._resting(found, graph, pose))
        self._last_shot = len(graph) if odometry.shot else self._last_shot
        if moved and odometry.shot:
            self._viewpoint, self._unsteady_scans = pose, 0
        held = bool(found and found.proved)
        self._spread = 0.01 if held else self._spread + spread
        seen = gap = None
        if (anchor := odometry.anchor_node) is not None:
            motion = invert(graph.pose(anchor)) @ pose
            axis = found.axis if found else np.eye(3)[0]
            situation = Situation(_expectation(motion, found), axis, self._spread, not may_guess)
            seen = odometry.measure(len(graph), situation)
        if seen and found:
            comparable = motion if held else slid_to(seen.transform, motion, axis)
            gap, turn = separation(seen.transform, comparable)
            if gap > TOLERANCE[0] or turn > TOLERANCE[1]:
                self.refuted += 1
                odometry.forget()
                seen = None
        proved = seen is not None and seen.guessed_axis is None
        self._streak = self._streak + 1 if proved else 0
        self._spread *= not proved
        return seen if proved or may_guess else None, gap

    def review(self, graph: Smoother) -> str:
        """Why the camera is not trusted from now on; empty if nothing has changed."""
        fault = self._aim.fault or "it is turned by over 5 degrees" * self.calibration.exhausted
        fault = fault or "its features fit no mounting near it" * self._odometry.strained
        if self._distrusted or not fault:
            return ""
        self._distrusted, self._odometry.shot = True, None
        graph.withdraw("camera")
        return fault

    def renew(self, tracked: Tracked, graph: Smoother, speed_known: bool) -> None:
        """The work that can wait until the scan is in the graph, and answered."""
        found, before = tracked.alignment, self._odometry.anchor_node
        if found and (shot := self._odometry.shot):
            self._aim.add(shot, self._tracked_pose, graph, None if found.proved else found.axis)
        self._odometry.renew(
            len(graph) - 1,
            tracked.sweep,
            graph.newest.own_velocity if speed_known else None,
            found.axis if found else np.eye(3)[0],
            bool(found and found.free_axis),
        )
        if self._odometry.anchor_node != before:
            self._spread = 0.0
