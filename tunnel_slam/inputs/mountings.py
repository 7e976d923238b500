"""Where each sensor sits: as the settings say, or else as the static transforms do."""

import numpy as np

from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.geometry import Array, from_quaternion, invert, rigid, rotation_exp, yaw_rotation
from tunnel_slam.inputs.timing import SENSORS
from tunnel_slam.sensors import Rig
from tunnel_slam.settings import Settings

# Every Ouster is built so, to within a centimetre or two.
OUSTER_FROM_IMU = {"os_sensor": np.eye(4), "os_lidar": rigid(yaw_rotation(np.pi), (0, 0, -0.03))}
SETTING = {"points": "lidar", "imu": "imu", "image": "camera"}


def _pose(text: str) -> Array:
    numbers = np.array(text.split(), float)
    if len(numbers) == 7:
        return rigid(from_quaternion(numbers[3:]), numbers[:3])
    roll, pitch, yaw = map(rotation_exp, np.diag(numbers[3:]))
    return rigid(yaw @ pitch @ roll, numbers[:3])


class Mountings:
    def __init__(self, settings: Settings, tree: StaticTree) -> None:
        self.tree = tree
        self.frames: dict[str, str] = {}  # of each sensor's messages
        self._base = settings.frames.base
        texts = {kind: getattr(settings.mountings, name) for kind, name in SETTING.items()}
        self._given = {kind: _pose(text) for kind, text in texts.items() if text}

    def base_from(self, kind: str) -> Array | None:
        if kind in self._given:
            return self._given[kind]
        return self.tree.lookup(self._base, self.frames[kind])

    def lidar_from(self, kind: str) -> Array | None:
        if kind not in self.frames:
            return None
        lidar, frame = self.frames["points"], self.frames[kind]
        base_from_lidar, base_from_sensor = self.base_from("points"), self.base_from(kind)
        if kind in self._given and base_from_lidar is None:
            return base_from_sensor  # the LiDAR stands for the base
        if base_from_lidar is not None and base_from_sensor is not None:
            # A mounting that is set for the LiDAR moves the IMU inside it too.
            built_in = kind == "imu" and kind not in self._given
            if not built_in or self._built_in(lidar, frame) is None:
                return invert(base_from_lidar) @ base_from_sensor
        joined = self.tree.lookup(lidar, frame) if frame else None
        return self._built_in(lidar, frame) if joined is None else joined

    @staticmethod
    def _built_in(lidar: str, frame: str) -> Array | None:
        names = (
            name for name in OUSTER_FROM_IMU if frame == lidar.replace(name, "os_imu") != lidar
        )
        return OUSTER_FROM_IMU.get(next(names, ""))

    def upright(self, forces: Array) -> float:
        """The cosine between what the IMU feels and the base's z; 1 if that cannot be told."""
        base_from_lidar, lidar_from_imu = self.base_from("points"), self.lidar_from("imu")
        if base_from_lidar is None or lidar_from_imu is None:
            return 1.0
        force = (base_from_lidar @ lidar_from_imu)[:3, :3] @ np.nanmedian(forces, axis=0)
        return float(force[2] / (np.linalg.norm(force) + 1e-9))

    def apply_to(self, rig: Rig) -> None:
        base_from_lidar = self.base_from("points")
        rig.base_from_lidar = np.eye(4) if base_from_lidar is None else base_from_lidar
        rig.lidar_from_imu, rig.lidar_from_camera, rig.lidar_from_wheels = map(
            self.lidar_from, ("imu", "image", "wheels")
        )

    def problems(self) -> list[str]:
        lidar = self.frames["points"]
        found = [
            f"the {SENSORS[kind]} is left out: /tf_static does not join '{frame}' to '{lidar}'; "
            f"publish that transform or set mountings.{SETTING.get(kind, 'lidar')}"
            for kind, frame in self.frames.items()
            if kind != "points" and self.lidar_from(kind) is None
        ]
        if self.base_from("points") is None:
            found.append(
                f"poses are the LiDAR's: /tf_static does not join '{lidar}' to '{self._base}'; "
                "publish that transform, or set mountings.lidar or frames.base"
            )
        return found
