"""Where the camera was for each image."""

import numpy as np

from tunnel_slam.geometry import Array, from_vector, invert, rigid, rotation_exp, to_vector
from tunnel_slam.inspection.centre_line import CentreLine
from tunnel_slam.results import Conclusion, PlacedImages
from tunnel_slam.sensors import SECOND_NS, Image, Rig, Trajectory
from tunnel_slam.tracking.deskew import KNOTS
from tunnel_slam.tracking.keyframe import Sweep
from tunnel_slam.vision.calibration import FIRST_SIGMAS, Calibration, jitter_of

KEPT = slice(None, None, 2)  # of the knots of a sweep's motion
OVERHANG = 0.15  # seconds from the nearest scan's end, up to which an image is placed
LONGEST_GAP = 3.5  # usual intervals between two scans, across which it is placed too


def _between(times: Array, poses: Array, time: float) -> Array:
    """The cubic through the poses around `time`; a straight line beyond them."""
    after = int(np.searchsorted(times, time))
    half = 2 if 0 < after < len(times) else 1
    first = max(min(after - half, len(times) - 2 * half), 0)
    rows = np.arange(first, min(first + 2 * half, len(times)))
    base = poses[rows[len(rows) // 2]]
    vectors = np.array([to_vector(motion) for motion in invert(base) @ poses[rows]])
    return base @ from_vector(np.linalg.solve(np.vander(times[rows] - time), vectors)[-1])


class ImageLog:
    """Keeps the images' stamps, and how the gyro turned within each sweep."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._stamps: list[tuple[int, int]] = []
        self._size = (0, 0)
        self._turns: list[tuple[float, Array] | None] = []

    def add(self, image: Image) -> None:
        own_ns = image.stamp_ns if image.header_ns is None else image.header_ns
        self._stamps.append((image.stamp_ns, own_ns))
        self._size = image.pixels.shape[1], image.pixels.shape[0]

    def add_stamps(self, stamps: list[tuple[int, int]]) -> None:
        """Of images whose pixels were not used: the time on the LiDAR's clock, and the header's."""
        self._stamps += stamps

    def add_sweep(self, sweep: Sweep, inertial: bool) -> None:
        end = (sweep.scan.end_ns - sweep.scan.middle_ns) / SECOND_NS
        turns = sweep.motion.vectors[KEPT, :3].astype(np.float32)
        self._turns.append((end, turns) if inertial and end else None)

    def _gyro_turn(self, scan: int, seconds: float) -> Array | None:
        """end_from_then, for a time within the sweep. Rocking is faster than scans can show."""
        if (kept := self._turns[scan]) is None or not -2.1 * kept[0] <= seconds <= 0:
            return None
        end, then = np.transpose(
            [np.interp([kept[0], kept[0] + seconds], KNOTS[KEPT], turn) for turn in kept[1].T]
        )
        return rotation_exp(end).T @ rotation_exp(then)

    def _lidar_poses(self, trajectory: Trajectory, scans: Array, times_ns: Array) -> Array:
        found = np.full((len(times_ns), 4, 4), np.nan)
        if not len(scans):
            return found
        poses = trajectory.poses @ self._rig.base_from_lidar
        ends, times = ((t - times_ns[0]) / SECOND_NS for t in (trajectory.stamps_ns, times_ns))
        longest = LONGEST_GAP * np.median(np.diff(ends)) if len(ends) > 1 else 0.0
        for rows in np.split(np.arange(len(ends)), np.flatnonzero(np.diff(ends) > longest) + 1):
            own_ends, own_poses = ends[rows], poses[rows]
            within = (times > own_ends[0] - OVERHANG) & (times < own_ends[-1] + OVERHANG)
            for image in np.flatnonzero(within):
                found[image] = pose = _between(own_ends, own_poses, times[image])
                row = rows[min(np.searchsorted(own_ends, times[image]), len(rows) - 1)]
                if (turn := self._gyro_turn(scans[row], times[image] - ends[row])) is not None:
                    found[image] = rigid(poses[row, :3, :3] @ turn, pose[:3, 3])
        return found

    def placed(
        self, end: Conclusion, sigma_along: Array, learnt: Calibration, earlier_ns: int
    ) -> PlacedImages | None:
        """None without images, or without the camera's intrinsics and mounting."""
        rig, trajectory, line = self._rig, end.trajectory, end.map.centre_line
        if not self._stamps or rig.camera is None or rig.lidar_from_camera is None:
            return None
        times_ns, stamps_ns = np.array(sorted(self._stamps), np.int64).T
        # Walls look the same from further along them, so a shift that way was not learnt well.
        forward = (rig.base_from_lidar @ rig.lidar_from_camera)[0, :3]
        error = np.append(learnt.values[:3], learnt.values[3:6] * (1 - forward**2))
        sigmas = np.sqrt(np.diag(learnt.covariance))
        sigmas[3:6] = np.maximum(sigmas[3:6], FIRST_SIGMAS[3:6] * np.abs(forward))
        sigmas[6] = np.hypot(sigmas[6], jitter_of(times_ns.tolist()))
        times_ns = times_ns - earlier_ns - round(learnt.delay * SECOND_NS)
        poses = self._lidar_poses(trajectory, np.flatnonzero(end.localised), times_ns)
        poses = poses @ rig.lidar_from_camera @ from_vector(error)
        (along, doubt), known = np.full((2, len(poses)), np.nan), np.isfinite(poses[:, 0, 0])
        if known.any():
            for values, of_scans in ((along, end.chainage), (doubt, sigma_along[end.localised])):
                values[known] = np.interp(times_ns[known], trajectory.stamps_ns, of_scans)
            if line is not None:  # the camera is not abreast of the base
                along[known] = CentreLine(line).of_route(poses[known, :3, 3])
        return PlacedImages(
            stamps_ns, times_ns, poses, along, doubt, rig.camera, self._size, sigmas
        )
