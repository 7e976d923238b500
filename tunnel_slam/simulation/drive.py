"""A whole drive: every sensor's output, in the order in which a recorder would get it."""

import heapq
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tunnel_slam.formats.bag_writer import BagWriter
from tunnel_slam.formats.stations import PrismTrack
from tunnel_slam.geometry import Array, invert
from tunnel_slam.progress import Progress, silent
from tunnel_slam.sensors import SECOND_NS, Image, ImuSample, Rig, Scan, Trajectory, WheelSample
from tunnel_slam.simulation.camera import HeadlightCamera
from tunnel_slam.simulation.instruments import Station, imu_readings, wheel_readings
from tunnel_slam.simulation.lidar import SWEEP, Lidar
from tunnel_slam.simulation.motion import DriveSpec, drive_through
from tunnel_slam.simulation.nuisances import Nuisances
from tunnel_slam.simulation.robot import Robot
from tunnel_slam.simulation.tunnel import Tunnel, TunnelSpec
from tunnel_slam.threads import ahead

START_NS = 1_750_000_000 * SECOND_NS
IMAGE_PERIOD = 0.1


@dataclass(frozen=True)
class PrismFix:
    stamp_ns: int
    position: Array


Reading = Scan | ImuSample | Image | WheelSample | PrismFix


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
        nuisances: Nuisances | None = None,
        wheels: bool = False,
        lidar_size: tuple[int, int] = (128, 1024),
    ) -> None:
        self._seed, self.nuisances = tunnel.seed + drive.visit * 2**40, nuisances or Nuisances()
        rng = np.random.default_rng([self._seed, 5])
        self.tunnel = Tunnel(tunnel, drive.length)
        self.motion = drive_through(self.tunnel, drive, rng)
        self.robot = robot = Robot(rng, companion)
        self.lidar = Lidar(rng, *lidar_size)
        self.station = Station(self.motion, robot.base_from_prism, rng)
        self._imu = imu_readings(self.motion, robot.base_from_sensor @ robot.sensor_from_imu, rng)
        self.scan_starts = np.arange(0.02, self.motion.duration - SWEEP, SWEEP)
        self._image_times = np.arange(
            rng.uniform(0, IMAGE_PERIOD), self.motion.duration, IMAGE_PERIOD
        )
        self.camera = HeadlightCamera(rng, *image_size) if image_size else None

        rng = np.random.default_rng([self._seed, 9])
        self._stated_camera = robot.base_from_camera @ self.nuisances.mounting_error(rng)
        self._wheels = wheel_readings(self.motion, self.nuisances.wheel_slip, rng)
        self._has_wheels = wheels
        self.lidar.suffer(self.nuisances, rng)
        if self.camera:
            self.camera.suffer(self.nuisances, rng)

    @property
    def rig(self) -> Rig:
        robot = self.robot
        return Rig(
            robot.base_from_lidar,
            invert(robot.sensor_from_lidar) @ robot.sensor_from_imu,
            invert(robot.base_from_lidar) @ self._stated_camera,
            self.camera.model if self.camera else None,
            invert(robot.base_from_lidar),
        )

    @property
    def prism_track(self) -> PrismTrack:
        station = self.station
        stamps = np.array([_stamp(time + station.clock_offset) for time in station.times])
        return PrismTrack(stamps, station.positions, self.robot.base_from_prism[:3, 3])

    @property
    def camera_poses(self) -> Array:
        """The exact world_from_camera of each image."""
        return self.motion.poses(self._image_times) @ self.robot.base_from_camera

    def truth(self, stamps_ns: Array) -> Trajectory:
        """The exact poses of the base."""
        return Trajectory(stamps_ns, self.motion.poses((stamps_ns - START_NS) / SECOND_NS))

    def _views(
        self, sensor: Lidar | HeadlightCamera, mount: Array, times: Array, during: Array | float
    ) -> Iterator[Any]:
        """What a sensor sees at each time. Nothing is cast again that cannot have changed."""
        carried, view, poses = None, None, np.empty(0)
        for time in times:
            before, poses = poses, self.motion.poses(np.atleast_1d(time + during)) @ mount
            if restless := carried is None or self.robot.companion is not None:
                carried = self.robot.carried(mount, sensor.beams, time)
            if restless or np.abs(poses - before).max() > 1e-7:
                view = sensor.view(self.tunnel.world, poses.squeeze(), carried)
            yield view

    def _scans(self) -> Iterator[tuple[float, Reading]]:
        rng, lidar, starts = np.random.default_rng([self._seed, 6]), self.lidar, self.scan_starts
        views = self._views(lidar, self.robot.base_from_lidar, starts, lidar.column_times)
        for start, (distance, incidence, albedo) in zip(starts, views, strict=True):
            sweep = lidar.measure(distance, incidence, albedo, rng)
            yield (
                start + SWEEP + 0.012,
                Scan(_stamp(start), sweep.points, sweep.reflectivity, sweep.times),
            )

    def _images(self) -> Iterator[tuple[float, Reading]]:
        if self.camera is None:
            return
        rng, times = np.random.default_rng([self._seed, 7]), self._image_times
        camera = copy(self.camera)  # its exposure adapts
        jitter = np.random.default_rng([self._seed, 10]).exponential(0.05, len(times))
        stamps = times + self.nuisances.camera_delay * (0.95 + jitter)
        views = self._views(camera, self.robot.base_from_camera, times, 0.0)
        for stamp, radiance in zip(stamps, views, strict=True):
            yield stamp + 0.01, Image(_stamp(stamp), camera.capture(radiance, rng))

    def readings(self) -> Iterator[tuple[float, Reading]]:
        """Each reading with the second of its arrival."""
        imu = (
            (t + 0.001, ImuSample(_stamp(t), row[:3], row[3:]))
            for t, row in zip(*self._imu, strict=True)
        )
        track = self.prism_track
        fixes = (
            (time + 0.05, PrismFix(stamp_ns, position))
            for time, stamp_ns, position in zip(
                self.station.times, track.stamps_ns.tolist(), track.positions, strict=True
            )
        )
        wheels = (
            (time + 0.02, WheelSample(_stamp(time), speed))
            for time, speed in zip(*self._wheels, strict=True)
            if self._has_wheels
        )
        streams = ahead(self._scans(), 2), ahead(self._images(), 2), imu, wheels, fixes
        return heapq.merge(*streams, key=lambda item: item[0])

    def record(self, path: Path, progress: Progress = silent) -> None:
        """Write a ROS 2 bag with the drivers' topics, frames and layouts."""
        for arrival, reading in self.recording(path):
            if isinstance(reading, Scan):
                progress(arrival / self.motion.duration)

    def recording(self, path: Path) -> Iterator[tuple[float, Reading]]:
        """The `readings`, each after it has gone into the bag."""
        robot = self.robot
        with BagWriter.create(path) as bag:
            bag.static_transforms(
                START_NS,
                [
                    ("base_link", "os_sensor", robot.base_from_sensor),
                    ("os_sensor", "os_lidar", robot.sensor_from_lidar),
                    ("os_sensor", "os_imu", robot.sensor_from_imu),
                    ("base_link", "camera_optical", self._stated_camera),
                    ("base_link", "prism", robot.base_from_prism),
                ],
            )
            for arrival, reading in self.readings():
                if isinstance(reading, Scan):
                    bag.scan(_stamp(arrival), reading)
                elif isinstance(reading, ImuSample):
                    bag.imu(_stamp(arrival), reading)
                elif isinstance(reading, WheelSample):
                    bag.wheels(_stamp(arrival), reading)
                elif isinstance(reading, PrismFix):
                    bag.prism(_stamp(arrival), reading.stamp_ns, reading.position)
                elif self.camera:
                    bag.image(_stamp(arrival), reading, self.camera.model)
                yield arrival, reading
