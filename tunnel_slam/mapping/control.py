"""A survey as control: its fixes bend the trajectory, and place the map in its grid."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunnel_slam.evaluation.readings import match
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.geometry import Array, apply, invert, rigid, yaw_rotation
from tunnel_slam.graph.pose_graph import Fix
from tunnel_slam.sensors import SECOND_NS, Trajectory

STATION_SIGMA = 0.002  # metres
CLOCK_SIGMA = 0.002  # seconds
STRAIGHT = 0.5  # metres across its length, below which a track leaves the roll open
MIRRORED = "the control's grid is mirrored (Northing before Easting?); results have x and y swapped"


@dataclass(frozen=True)
class Control:
    fixes: list[Fix]  # in the map's frame
    grid_from_map: Array  # a turn about the vertical, and a shift
    facts: dict[str, Any]
    warnings: list[str]

    @classmethod
    def of(
        cls, track: PrismTrack, trajectory: Trajectory, lidar_poses: Array, levelled: bool
    ) -> "Control":
        found = match(trajectory, track)
        ours, theirs = found.estimate, found.truth
        flat = [(p - p.mean(0)) @ [1, 1j, 0] for p in (ours, theirs)]
        turn = yaw_rotation(float(np.angle(np.vdot(*flat))))
        grid_from_map = rigid(turn, theirs.mean(0) - turn @ ours.mean(0))

        times = (trajectory.stamps_ns - trajectory.stamps_ns[0]) / SECOND_NS
        nodes = np.rint(np.interp(found.times, times, np.arange(len(times)))).astype(int)
        speeds = np.linalg.norm(np.gradient(trajectory.positions, times, axis=0), axis=1)
        fixes = [
            Fix(
                int(node),
                apply(invert(lidar_poses[node]), prism),
                position,
                math.hypot(STATION_SIGMA, CLOCK_SIGMA * speeds[node]),
            )
            for node, prism, position in zip(
                nodes, ours, apply(invert(grid_from_map), theirs), strict=True
            )
        ]
        warnings = [MIRRORED if "is mirrored" in text else text for text in found.warnings]
        if np.linalg.eigvalsh(np.cov(theirs.T))[1] < STRAIGHT**2:
            source = "the IMU's, to about a degree" if levelled else "that of a level start"
            warnings.append(f"a straight track leaves the roll about it open; it is {source}")
        facts = {
            "fixes": len(fixes),
            "rmse_before": round(found.error, 4),
            "clock_offset": None if found.offset is None else round(found.offset, 4),
            "lever_arm": found.lever_arm.round(4).tolist(),
            "grid_from_map": grid_from_map.tolist(),
        }
        return cls(fixes, grid_from_map, facts, [f"control: {text}" for text in warnings])

    def rmse(self, lidar_poses: Array) -> float:
        misses = [apply(lidar_poses[fix.node], fix.lever) - fix.position for fix in self.fixes]
        return float(np.sqrt(np.square(misses).sum(1).mean()))
