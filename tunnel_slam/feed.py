"""Hands ROS messages to `Slam`, from a bag or live. A bad message is skipped and counted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats import messages
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.geometry import Array, rigid, yaw_rotation
from tunnel_slam.results import Estimate
from tunnel_slam.slam import Slam
from tunnel_slam.tracking.shading import PreparedScan, Preparer

# Every Ouster is built so, to within a centimetre or two.
OUSTER_FROM_IMU = {"os_sensor": np.eye(4), "os_lidar": rigid(yaw_rotation(np.pi), (0, 0, -0.03))}


@dataclass(frozen=True)
class Cloud:
    frame: str
    content: PreparedScan | InputError


class Feed:
    def __init__(self, slam: Slam, tree: StaticTree) -> None:
        self.slam, self.tree = slam, tree
        self._prepare = Preparer()
        self._decode_wheels = messages.WheelDecoder()
        self._frames: dict[str, str] = {}
        self._mounted = False

    def static_transforms(self, message: Any) -> None:
        self.tree.add(message)
        self._mounted = False

    def camera_info(self, message: Any) -> None:
        try:
            self.slam.rig.camera = messages.decode_camera(message)
        except InputError as error:
            self.slam.warn(str(error))

    def imu(self, message: Any) -> None:
        self._note("IMU", messages.frame_of(message))
        self.slam.add_imu(messages.decode_imu(message))

    def wheels(self, message: Any) -> None:
        frame = str(message.child_frame_id).lstrip("/") or self.slam.settings.frames.base
        self._note("wheel odometry", frame)
        self.slam.add_wheels(self._decode_wheels(message))

    def image(self, message: Any) -> None:
        self._note("camera", messages.frame_of(message))
        try:
            self.slam.add_image(messages.decode_image(message))
        except InputError as error:
            self.slam.skip("images", str(error))

    def decode(self, message: Any) -> Cloud:
        """One other thread may call this, ahead of `cloud`."""
        try:
            return Cloud(messages.frame_of(message), self._prepare(messages.decode_cloud(message)))
        except InputError as error:
            return Cloud(messages.frame_of(message), error)

    def cloud(self, cloud: Cloud) -> Estimate | None:
        if isinstance(cloud.content, InputError):
            self.slam.skip("scans", str(cloud.content))
            return None
        if cloud.content.scan.points.size:
            self._note("LiDAR", cloud.frame)
        if not self._mounted and "LiDAR" in self._frames:
            self._mount()
        return self.slam.add_scan(cloud.content)

    def _note(self, sensor: str, frame: str) -> None:
        if self._frames.get(sensor) != frame:
            self._frames[sensor], self._mounted = frame, False

    def _lidar_from(self, sensor: str) -> Array | None:
        if sensor not in self._frames:
            return None
        lidar, frame = self._frames["LiDAR"], self._frames[sensor]
        found = self.tree.lookup(lidar, frame)
        return OUSTER_FROM_IMU.get(lidar) if found is None and frame == "os_imu" else found

    def _base_from_lidar(self) -> Array | None:
        return self.tree.lookup(self.slam.settings.frames.base, self._frames["LiDAR"])

    def _mount(self) -> None:
        rig, base_from_lidar = self.slam.rig, self._base_from_lidar()
        rig.base_from_lidar = np.eye(4) if base_from_lidar is None else base_from_lidar
        rig.lidar_from_imu, rig.lidar_from_camera = (
            self._lidar_from("IMU"),
            self._lidar_from("camera"),
        )
        rig.lidar_from_wheels = self._lidar_from("wheel odometry")
        self._mounted = True

    def warn_of_problems(self) -> None:
        """At the end of a run, what is still missing becomes its warnings."""
        for problem in self.problems():
            self.slam.warn(problem)

    def problems(self) -> list[str]:
        """What is missing for each sensor to be used. Live, it may yet arrive."""
        if "LiDAR" not in self._frames:
            return []
        lidar, base = self._frames["LiDAR"], self.slam.settings.frames.base
        found = [
            f"the {sensor} is left out: /tf_static does not join '{frame}' to '{lidar}'"
            for sensor, frame in self._frames.items()
            if self._lidar_from(sensor) is None
        ]
        if "camera" in self._frames and self.slam.rig.camera is None:
            found.append("the camera is left out: it has no usable camera_info")
        if self._base_from_lidar() is None:
            found.append(f"poses are the LiDAR's: /tf_static does not join '{lidar}' to '{base}'")
        return found
