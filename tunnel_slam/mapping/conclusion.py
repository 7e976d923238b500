"""The end of a run: its poses and keyframes, in the frame that they are reported in."""

import math
from dataclasses import replace

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.geometry import Array, invert, rigid, yaw_rotation
from tunnel_slam.inspection.alignment import centre_line_of_saved, chainage_of, find_centre_line
from tunnel_slam.mapping.atlas import Atlas
from tunnel_slam.results import Conclusion
from tunnel_slam.sensors import Trajectory
from tunnel_slam.settings import Chainage

UNUSED_CONTROL = "the results are not georeferenced"


def _at_origin(first: Array) -> Array:
    """A new map begins at the base, heading along x."""
    return invert(rigid(yaw_rotation(math.atan2(first[1, 0], first[0, 0])), first[:3, 3]))


def _of_localising(localised: Array) -> list[str]:
    if not localised.any():
        return ["the run was never localised in the map: it may be of another place, or too short"]
    left_out = np.count_nonzero(~localised)
    return [f"{left_out} scan(s) were not localised in the map and are left out"] * bool(left_out)


def conclude(
    odometry: Trajectory,
    lidar_poses: Array,
    atlas: Atlas,
    levelled: bool,
    survey: PrismTrack | None,
    wanted: Chainage,
) -> Conclusion:
    lidar_from_base = np.linalg.inv(lidar_poses) @ odometry.poses
    poses, localised = atlas.solved(lidar_poses, levelled), atlas.localised(len(lidar_poses))
    warnings, facts, line, grid = _of_localising(localised), None, None, None
    if atlas.saved:
        line, grid = centre_line_of_saved(atlas.saved, wanted), atlas.saved.grid_from_map
    else:
        poses = _at_origin(poses[0] @ lidar_from_base[0]) @ poses
    if survey:
        from tunnel_slam.mapping.control import Control

        try:
            bases = Trajectory(odometry.stamps_ns, poses @ lidar_from_base)
            control = Control.of(survey, bases, poses, levelled)
        except InputError as error:
            warnings.append(f"{UNUSED_CONTROL}: {error}")
        else:
            poses, grid = atlas.solved(poses, levelled, control.fixes), control.grid_from_map
            facts = control.facts | {"rmse_after": round(control.rmse(poses), 4)}
            warnings += control.warnings
    trajectory = Trajectory(odometry.stamps_ns[localised], (poses @ lidar_from_base)[localised])
    keyframes = atlas.keyframes(poses, localised)
    if not atlas.saved:
        line = find_centre_line(keyframes, trajectory.positions, wanted)
    keyframes = replace(keyframes, centre_line=line, grid_from_map=grid)
    chainage = chainage_of(trajectory.positions, line, wanted)
    return Conclusion(trajectory, localised, chainage, keyframes, facts, warnings)
