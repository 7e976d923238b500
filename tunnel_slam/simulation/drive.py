"""A whole drive: every sensor's output, in the order in which a recorder would get it."""

import heapq
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tunnel_slam.formats.bag_writer import BagWriter
from tunnel_slam.geometry import Array, invert
from tunnel_slam.progress import Progress, silent
from tunnel_slam.sensors import SECOND_NS, Image, ImuSample, Rig, Scan, Trajectory
from tunnel_slam.simulation.camera import HeadlightCamera
from tunnel_slam.simulation.instruments import Station, imu_readings
from tunnel_slam.simulation.lidar import SWEEP, Lidar
from tunnel_slam.simulation.motion import DriveSpec, drive_through
from tunnel_slam.simulation.robot import Robot
from tunnel_slam.simulation.tunnel import Tunnel, TunnelSpec

START_NS = 1_750_000_000 * SECOND_NS
IMAGE_PERIOD = 0.1


@dataclass(frozen=True)
class PrismFix:
    stamp_ns: int
    position: Array


Reading = Scan | ImuSample | Image | PrismFix


def _stamp(time: float) -> int:
    return START_NS + round(time * SECOND_NS)


class Drive:
    """The same arguments give the same readings."""

    def __init__(
        self,
        tunnel: TunnelSpec,
        drive: DriveSpec,
        companion: str | None = None,
        image_size: tuple[int, int] | None = (1600, 1100),
    ) -> None:
        rng = np.random.default_rng([tunnel.seed, 5])
        self._seed = tunnel.seed
        self.tunnel = Tunnel(tunnel, drive.length)
        self.motion = drive_through(self.tunnel, drive, rng)
        self.robot = robot = Robot(rng, companion)
        self.lidar = Lidar(rng)
        self.station = Station(self.motion, robot.base_from_prism, rng)
        self._imu = imu_readings(self.motion, robot.base_from_sensor @ robot.sensor_from_imu, rng)
        self._scan_starts = np.arange(0.02, self.motion.duration - SWEEP, SWEEP)
        self._image_times = np.arange(
            rng.uniform(0, IMAGE_PERIOD), self.motion.duration, IMAGE_PERIOD
        )
        self.camera = None
        if image_size:
            self.camera = HeadlightCamera(rng, robot.carried(robot.base_from_camera), *image_size)

    @property
    def rig(self) -> Rig:
        robot = self.robot
        return Rig(
            robot.base_from_lidar,
            invert(robot.sensor_from_lidar) @ robot.sensor_from_imu,
            invert(robot.base_from_lidar) @ robot.base_from_camera,
            self.camera.model if self.camera else None,
        )

    def truth(self, stamps_ns: Array) -> Trajectory:
        """The exact poses of the base."""
        return Trajectory(stamps_ns, self.motion.poses((stamps_ns - START_NS) / SECOND_NS))

    def _scans(self) -> Iterator[tuple[float, Reading]]:
        rng, mount = np.random.default_rng([self._seed, 6]), self.robot.base_from_lidar
        carried = self.lidar.carried_hits(self.robot.carried(mount))
        for start in self._scan_starts:
            poses = self.motion.poses(start + self.lidar.column_times) @ mount
            sweep = self.lidar.sweep(self.tunnel.world, poses, rng, carried)
            yield (
                start + SWEEP + 0.012,
                Scan(_stamp(start), sweep.points, sweep.reflectivity, sweep.times),
            )

    def _images(self) -> Iterator[tuple[float, Reading]]:
        if self.camera is None:
            return
        rng, camera = (
            np.random.default_rng([self._seed, 7]),
            copy(self.camera),
        )  # its exposure adapts
        for time in self._image_times:
            pose = self.motion.pose(time) @ self.robot.base_from_camera
            yield time + 0.01, Image(_stamp(time), camera.capture(self.tunnel.world, pose, rng))

    def readings(self) -> Iterator[tuple[float, Reading]]:
        """Each reading with the second of its arrival."""
        imu = (
            (t + 0.001, ImuSample(_stamp(t), row[:3], row[3:]))
            for t, row in zip(*self._imu, strict=True)
        )
        station = self.station
        fixes = (
            (time + 0.05, PrismFix(_stamp(time + station.clock_offset), position))
            for time, position in zip(station.times, station.positions, strict=True)
        )
        return heapq.merge(self._scans(), self._images(), imu, fixes, key=lambda item: item[0])

    def record(self, path: Path, progress: Progress = silent) -> None:
        """Write a ROS 2 bag with the drivers' topics, frames and layouts."""
        robot = self.robot
        with BagWriter.create(path) as bag:
            bag.static_transforms(
                START_NS,
                [
                    ("base_link", "os_sensor", robot.base_from_sensor),
                    ("os_sensor", "os_lidar", robot.sensor_from_lidar),
                    ("os_sensor", "os_imu", robot.sensor_from_imu),
                    ("base_link", "camera_optical", robot.base_from_camera),
                    ("base_link", "prism", robot.base_from_prism),
                ],
            )
            for arrival, reading in self.readings():
                if isinstance(reading, Scan):
                    bag.scan(_stamp(arrival), reading)
                    progress(arrival / self.motion.duration)
                elif isinstance(reading, ImuSample):
                    bag.imu(_stamp(arrival), reading)
                elif isinstance(reading, PrismFix):
                    bag.prism(_stamp(arrival), reading.stamp_ns, reading.position)
                elif self.camera:
                    bag.image(_stamp(arrival), reading, self.camera.model)
