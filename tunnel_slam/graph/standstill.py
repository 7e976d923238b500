"""Evidence that the robot stands still. A featureless view and a quiet IMU alone are none."""

import math

import numpy as np

from tunnel_slam.geometry import Array, invert, only_slid
from tunnel_slam.graph.factors import State

CALM_SECONDS = 1.0
SURE_SPEED = 0.05  # m/s; a speed less well known says nothing
CREEP = 0.004  # m/s
DRIVING = 0.2  # m/s
FEWEST_DRIVEN = 10  # scans


class Standstill:
    """The known speed must be zero, and the walls must show neither rocking nor weaving.

    Where no cue holds the axis, that counts only for a robot that was seen to rock as it drove.
    """

    def __init__(self) -> None:
        self._calm: tuple[Array, float] | None = None  # the pose and time at which it began
        self._slow: list[tuple[int, float]] = []  # nodes and times since then
        self._driven = self._glided = 0

    def nodes(
        self, node: int, time: float, state: State, speed_sigma: float, axis: Array, held: bool
    ) -> list[int]:
        """Those at which it stood. They lag, because setting off shows only after a while."""
        if self._calm is None or not only_slid(invert(self._calm[0]) @ state.pose, axis):
            self._calm, self._slow = (state.pose, time), []
        speed, known = float(np.linalg.norm(state.velocity)), speed_sigma < SURE_SPEED
        if known and speed > DRIVING:
            self._driven += 1
            self._glided += time - self._calm[1] > CALM_SECONDS
        rocks = self._driven >= FEWEST_DRIVEN and not self._glided
        if not (known and (held or rocks) and speed < math.hypot(CREEP, 3 * speed_sigma)):
            self._slow = []
            return []
        self._slow.append((node, time))
        if time - self._slow[0][1] < CALM_SECONDS:
            return []
        return [self._slow.pop(len(self._slow) // 2)[0]]
