"""What the cues together make of one scan's place along the axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.footing import Support
from tunnel_slam.geometry import Array, slid_to
from tunnel_slam.graph.factors import Edge, Roll
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.tracking.solver import Alignment


@dataclass(frozen=True)
class Findings:
    alignment: Alignment | None  # None: the scan is lost
    sighting: Edge | None
    roll: Roll | None = None

    @property
    def _lidar(self) -> dict[str, float]:
        found = self.alignment
        return found.held_by if found and found.proved else {}

    @property
    def _camera(self) -> Edge | None:
        return self.sighting if self.sighting and self.sighting.guessed_axis is None else None

    @property
    def seen(self) -> bool:
        """The LiDAR or the camera has proved the place."""
        return bool(self._lidar or self._camera)

    @cached_property
    def information(self) -> dict[str, float]:
        """What each cue has proved along the axis."""
        found, camera, roll = self.alignment, self._camera, self.roll
        information = dict(self._lidar)
        if camera:
            axis = found.axis if found else np.eye(3)[0]
            information["camera"] = 1 / float(axis @ camera.covariance[3:, 3:] @ axis)
        if roll and (found is None or abs(found.axis @ roll.lidar_from_wheels[:3, 0]) > 0.5):
            information["wheels"] = 1 / roll.sigma_over_a_metre**2
        return information

    @cached_property
    def held_by(self) -> dict[str, float]:
        """Each cue's share of that."""
        total = sum(self.information.values())
        return {cue: amount / total for cue, amount in self.information.items()}

    def support(self, sure: bool) -> Support:
        """`sure`: the speed has been proved before."""
        found = self.alignment
        if found and found.standing and not (self._camera or self.roll or sure):
            return Support.STANDING
        return Support.PROOF if self.held_by else Support.NONE

    def placed(self, pose: Array, graph: Smoother) -> Array:
        """The tracked pose; if the LiDAR leaves the axis open, slid to where others put it."""
        found, sighting = self.alignment, self.sighting
        if self._lidar:
            return pose
        if found and self.roll and not self._camera:
            return slid_to(self.roll.moved(graph.newest.pose, graph.wheel_scale), pose, found.axis)
        if sighting and (self._camera or not (found and found.guessed)):
            goal = graph.pose(sighting.earlier) @ sighting.transform
            return slid_to(goal, pose, found.axis) if found else goal
        return pose

    def edges(self, reference: int, node: int, support: Support) -> list[Edge]:
        """Beside a proof, guesses are left out."""
        edges = [self.sighting] if self.sighting else []
        if found := self.alignment:
            guess = found.axis if found.guessed or support is Support.STANDING else None
            edges.insert(
                0, Edge("tracking", reference, node, found.transform, found.covariance, guess)
            )
        return [edge.without_guess() for edge in edges] if support is Support.PROOF else edges
