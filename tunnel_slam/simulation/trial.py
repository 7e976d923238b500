"""A run on a simulated drive, set against what really happened."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tunnel_slam.evaluation.score import score
from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.pointops import Neighbours
from tunnel_slam.results import Result
from tunnel_slam.sensors import Image, ImuSample, Scan, Trajectory, WheelSample
from tunnel_slam.simulation.drive import Drive, Reading
from tunnel_slam.slam import Slam
from tunnel_slam.tracking.preparation import Preparer


@dataclass(frozen=True)
class Trial:
    """Arrays have a row for each scan. Errors are since the first scan; nothing is fitted."""

    drive: Drive
    result: Result

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Those of `eval`, against the drive's total station."""
        return score(self.result.trajectory, self.drive.prism_track).figures

    @cached_property
    def _truth(self) -> Array:
        poses = self.drive.truth(self.result.trajectory.stamps_ns).poses
        return invert(poses[0]) @ poses

    @cached_property
    def _poses(self) -> Array:
        poses = self.result.trajectory.poses
        return invert(poses[0]) @ poses

    @cached_property
    def _axes(self) -> Array:
        own = [estimate.axis for estimate in self.result.estimates]
        axes = np.einsum("nij,nj->ni", self._truth[:, :3, :3], own)
        return axes * np.sign(axes[:, :1])

    @cached_property
    def along(self) -> Array:
        return np.einsum("ni,ni->n", (self._poses - self._truth)[:, :3, 3], self._axes)

    @property
    def across(self) -> Array:
        errors = (self._poses - self._truth)[:, :3, 3]
        return np.linalg.norm(errors - self.along[:, None] * self._axes, axis=1)

    @property
    def turn_errors(self) -> Array:
        traces = np.einsum("nij,nij->n", self._poses[:, :3, :3], self._truth[:, :3, :3])
        return np.arccos(((traces - 1) / 2).clip(-1, 1))

    @property
    def sigmas(self) -> Array:
        return np.array([estimate.sigma_along for estimate in self.result.estimates])

    @property
    def flagged(self) -> Array:
        return np.array([estimate.degenerate for estimate in self.result.estimates])

    @property
    def within_three_sigma(self) -> Array:
        return (np.abs(self.along) <= 3 * self.sigmas)[1:]

    @property
    def creep(self) -> float:
        """The farthest that either trajectory strays during the robot's longest halt."""
        still = np.linalg.norm(np.diff(self._truth[:, :3, 3], axis=0), axis=1) < 1e-5
        halts = np.cumsum(~still)
        rows = still & (halts == np.bincount(halts[still]).argmax())
        tracks = (t.positions[1:][rows] for t in (self.result.trajectory, self.result.odometry))
        return max(float(np.linalg.norm(track - track[0], axis=1).max()) for track in tracks)

    def end_error(self, trajectory: Trajectory) -> float:
        """Of the last position, seen from the first pose."""
        first, last = trajectory.poses[[0, -1]]
        return separation(invert(first) @ last, self._truth[-1])[0]

    @cached_property
    def _true_poses(self) -> Array:
        return self.drive.truth(self.result.odometry.stamps_ns).poses

    @property
    def driven_unlocalised(self) -> float:
        """Metres before the first pose in a saved map."""
        first = int(np.argmax([estimate.localised for estimate in self.result.estimates]))
        return separation(self._true_poses[0], self._true_poses[first])[0]

    def errors_in_map_of(self, earlier: "Trial") -> tuple[Array, Array]:
        """Of the poses given at the time, and at the end. The map's own drift does not count."""
        ours, theirs = self._true_poses, earlier._true_poses
        nearest = Neighbours(theirs[:, :3, 3]).query(ours[:, :3, 3])[:, 0]
        map_from_world = earlier.result.trajectory.poses[nearest] @ np.linalg.inv(theirs[nearest])
        true = (map_from_world @ ours)[:, :3, 3]
        live = np.linalg.norm([e.pose[:3, 3] for e in self.result.estimates] - true, axis=1)
        final = self.result.trajectory.positions - true[self.result.localised]
        return live[np.isfinite(live)], np.linalg.norm(final, axis=1)

    def blank_rows(self, margin: float) -> Array:
        """The scans that are at least `margin` metres inside the tunnel's bare stretch."""
        assert self.drive.tunnel.spec.blank
        start, end = self.drive.tunnel.spec.blank
        chainage = np.linalg.norm(self._truth[:, :3, 3], axis=1)
        return np.flatnonzero((chainage > start + margin) & (chainage < end - margin))


def play(readings: Iterable[Reading], slams: Sequence[Slam]) -> list[Result]:
    """Give the same readings to each."""
    prepare = Preparer(slams[0].settings.input.ranges)
    for reading in readings:
        prepared = prepare(reading) if isinstance(reading, Scan) else None
        for slam in slams:
            if prepared:
                slam.add_scan(prepared)
            elif isinstance(reading, ImuSample):
                slam.add_imu(reading)
            elif isinstance(reading, WheelSample):
                slam.add_wheels(reading)
            elif isinstance(reading, Image):
                slam.add_image(reading)
    return [slam.finish() for slam in slams]
