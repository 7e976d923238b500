"""What `Slam` returns: an estimate for each scan, and the result of the whole run."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.sensors import Camera, Trajectory

CUES = ("geometry", "reflectivity", "camera", "wheels")


@dataclass(frozen=True)
class Estimate:
    """The base at the end of a scan. Six-vectors are (rotation, translation) in its own frame."""

    stamp_ns: int
    pose: Array  # map_from_base; NaN while the place in a saved map is not known
    odom_pose: Array  # odom_from_base, which never jumps
    covariance: Array  # of the pose, since the start
    twist: Array
    twist_covariance: Array
    axis: Array  # the direction that the walls resist least, in the base's frame
    sigma_along: float  # metres along `axis`, since the start
    held_by: dict[str, float]  # each cue's share of the information along `axis`
    tracking: str  # tracked, recovered or lost
    camera_gap: float | None  # metres between the camera's motion and the LiDAR's

    @property
    def degenerate(self) -> bool:
        """Nothing but prediction holds the axis."""
        return not self.held_by

    @property
    def localised(self) -> bool:
        return bool(np.isfinite(self.pose[0, 0]))


@dataclass(frozen=True)
class PlacedImages:
    """A row an image, in order. Where the robot's place is not known, the values are NaN."""

    stamps_ns: Array  # of the images' own headers
    times_ns: Array  # of the exposures, on the trajectory's clock
    poses: Array  # map_from_camera, of the optical frame
    chainage: Array
    sigma_along: Array  # metres, since the start; against the saved map, if there is one
    camera: Camera
    size: tuple[int, int]  # width and height
    sigmas: Array  # of the mounting's turn (3, radians) and shift (3, metres), and of a time (s)


@dataclass(frozen=True)
class Conclusion:
    trajectory: Trajectory  # of the base, for the scans that are localised
    localised: Array
    chainage: Array
    map: KeyframeMap
    control: dict[str, Any] | None
    warnings: list[str]


@dataclass(frozen=True)
class Result:
    trajectory: Trajectory  # optimised with all the data
    estimates: list[Estimate]  # as known at the time
    linked: Array  # for each scan, whether a registrar factor ends at it
    map: KeyframeMap
    summary: dict[str, Any]
    localised: Array  # for each scan, whether `trajectory` has it
    chainage: Array  # of each pose of `trajectory`
    images: PlacedImages | None
    saved: KeyframeMap | None = None  # the map in whose frame all this is, if not its own

    @property
    def in_grid(self) -> Trajectory:
        """`trajectory` in the survey's grid, if the map has been placed in one."""
        grid = self.map.grid_from_map
        poses = self.trajectory.poses
        return replace(self.trajectory, poses=poses if grid is None else grid @ poses)

    @property
    def odometry(self) -> Trajectory:
        poses = np.array([estimate.odom_pose for estimate in self.estimates])
        return Trajectory(np.array([e.stamp_ns for e in self.estimates], np.int64), poses)


def chainage(positions: Array, step: float = 0.25) -> Array:
    """Metres along the route. Backing up counts down, and jitter while parked adds nothing."""
    result = np.zeros(len(positions))
    mark, at_mark, heading, waiting = positions[0], 0.0, None, 0
    for index, position in enumerate(positions):
        offset = position - mark
        distance = float(np.linalg.norm(offset))
        if distance > step or (index == len(positions) - 1 and heading is None and distance):
            backwards = heading is not None and offset @ heading < -0.5 * distance
            heading = offset / (-distance if backwards else distance)
            result[waiting : index + 1] = (
                at_mark + (positions[waiting : index + 1] - mark) @ heading
            )
            mark, at_mark, waiting = position, result[index], index + 1
    if heading is not None:
        result[waiting:] = at_mark + (positions[waiting:] - mark) @ heading
    return result
