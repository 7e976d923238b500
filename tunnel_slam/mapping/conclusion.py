"""The end of a run: its poses and keyframes, in the frame that they are reported in."""

import math

import numpy as np

from tunnel_slam.geometry import Array, invert, rigid, yaw_rotation
from tunnel_slam.mapping.atlas import Atlas
from tunnel_slam.mapping.keyframe_map import KeyframeMap
from tunnel_slam.sensors import Trajectory


def conclude(
    odometry: Trajectory, lidar_poses: list[Array], atlas: Atlas, levelled: bool
) -> tuple[Trajectory, KeyframeMap, Array]:
    """The base's poses, the keyframes, and which scans have a pose."""
    lidar_from_base = np.linalg.inv(lidar_poses) @ odometry.poses
    poses = np.array(atlas.solved(lidar_poses, levelled))
    if not atlas.saved:  # a new map begins at the base, heading along x
        first = poses[0] @ lidar_from_base[0]
        poses = (
            invert(rigid(yaw_rotation(math.atan2(first[1, 0], first[0, 0])), first[:3, 3])) @ poses
        )
    localised = atlas.localised(len(poses))
    trajectory = Trajectory(odometry.stamps_ns[localised], (poses @ lidar_from_base)[localised])
    return trajectory, atlas.keyframes(poses, localised), localised
