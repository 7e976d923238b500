"""Writes ROS 2 bags in the layouts of the Ouster, camera and total-station drivers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import (
    Connection,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from tunnel_slam.formats.atomic import atomic, refuse_existing
from tunnel_slam.formats.messages import FIELD_TYPES
from tunnel_slam.geometry import Array, to_quaternion
from tunnel_slam.sensors import SECOND_NS, Camera, Image, ImuSample, Scan, WheelSample

OUSTER_POINT = np.dtype(
    {
        "names": ["x", "y", "z", "intensity", "t", "reflectivity", "ring", "ambient", "range"],
        "formats": ["<f4", "<f4", "<f4", "<f4", "<u4", "<u2", "<u2", "<u2", "<u4"],
        "offsets": [0, 4, 8, 16, 20, 24, 26, 28, 32],
        "itemsize": 48,
    }
)
PLAIN_POINT = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])


def _records(scan: Scan) -> Array:
    """Ouster's `original` points for an organised scan with times; otherwise xyz and intensity."""
    ouster = scan.times is not None and scan.points.ndim == 3
    records = np.zeros(scan.points.shape[:-1], OUSTER_POINT if ouster else PLAIN_POINT)
    records["x"], records["y"], records["z"] = np.moveaxis(scan.points, -1, 0)
    records["intensity"] = 0 if scan.reflectivity is None else scan.reflectivity
    if ouster and scan.times is not None:
        distance = np.nan_to_num(np.linalg.norm(scan.points, axis=-1))
        records["reflectivity"] = records["intensity"]
        records["intensity"] *= 400 / np.maximum(distance, 1) ** 2  # the signal falls with range
        records["t"] = np.round(scan.times.astype(float) * SECOND_NS)
        records["ring"] = np.arange(len(records))[:, None]
        records["range"] = np.round(distance * 1000)
    return np.atleast_2d(records)


def _offer(durability: QosDurability) -> Qos:
    never = QosTime(0, 0)
    return Qos(
        QosHistory.KEEP_LAST,
        10,
        QosReliability.RELIABLE,
        durability,
        never,
        never,
        QosLiveliness.AUTOMATIC,
        never,
        avoid_ros_namespace_conventions=False,
    )


class BagWriter:
    """Times are in nanoseconds."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._store = get_typestore(Stores.ROS2_HUMBLE)
        self._connections: dict[str, Connection] = {}

    @classmethod
    @contextmanager
    def create(cls, path: Path) -> Iterator["BagWriter"]:
        refuse_existing(path)
        with (
            atomic(path) as scratch,
            Writer(scratch, version=8, storage_plugin=StoragePlugin.MCAP) as writer,
        ):
            yield cls(writer)

    def _new(self, kind: str, *fields: Any) -> Any:
        return self._store.types[kind.replace("/", "/msg/")](*fields)

    def _header(self, stamp_ns: int, frame: str) -> Any:
        time = self._new("builtin_interfaces/Time", *divmod(stamp_ns, SECOND_NS))
        return self._new("std_msgs/Header", time, frame)

    def _write(self, topic: str, arrival_ns: int, kind: str, *fields: Any) -> None:
        self.message(topic, arrival_ns, self._new(kind, *fields))

    def message(self, topic: str, arrival_ns: int, message: Any) -> None:
        """Any message of `rosbags`."""
        if topic not in self._connections:
            latched = topic == "/tf_static"
            offer = _offer(QosDurability.TRANSIENT_LOCAL if latched else QosDurability.VOLATILE)
            self._connections[topic] = self._writer.add_connection(
                topic, message.__msgtype__, typestore=self._store, offered_qos_profiles=[offer]
            )
        data = self._store.serialize_cdr(message, message.__msgtype__)
        self._writer.write(self._connections[topic], arrival_ns, data)

    def static_transforms(self, arrival_ns: int, edges: list[tuple[str, str, Array]]) -> None:
        """Each edge is (parent, child, parent_from_child)."""
        transforms = [
            self._new(
                "geometry_msgs/TransformStamped",
                self._header(arrival_ns, parent),
                child,
                self._new(
                    "geometry_msgs/Transform",
                    self._new("geometry_msgs/Vector3", *pose[:3, 3]),
                    self._new("geometry_msgs/Quaternion", *to_quaternion(pose)),
                ),
            )
            for parent, child, pose in edges
        ]
        self._write("/tf_static", arrival_ns, "tf2_msgs/TFMessage", transforms)

    def scan(self, arrival_ns: int, scan: Scan, topic: str = "/ouster/points") -> None:
        records = _records(scan)
        codes = {np.dtype(kind): code for code, kind in FIELD_TYPES.items()}
        fields = [
            self._new("sensor_msgs/PointField", name, layout[1], codes[layout[0]], 1)
            for name, layout in (records.dtype.fields or {}).items()
        ]
        header, data = self._header(scan.stamp_ns, "os_lidar"), records.view(np.uint8).ravel()
        layout = (*records.shape, fields, False, records.itemsize, records.strides[0])
        self._write(topic, arrival_ns, "sensor_msgs/PointCloud2", header, *layout, data, False)

    def imu(self, arrival_ns: int, sample: ImuSample) -> None:
        self._write(
            "/ouster/imu",
            arrival_ns,
            "sensor_msgs/Imu",
            self._header(sample.stamp_ns, "os_imu"),
            self._new("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0),
            np.full(9, -1.0),
            self._new("geometry_msgs/Vector3", *sample.angular_velocity),
            6e-4 * np.eye(3).ravel(),
            self._new("geometry_msgs/Vector3", *sample.acceleration),
            0.01 * np.eye(3).ravel(),
        )

    def wheels(self, arrival_ns: int, sample: WheelSample, topic: str = "/odom") -> None:
        """Odometry with a twist and no pose."""
        new, unknown = self._new, np.zeros(36)
        origin, level = new("geometry_msgs/Point", 0, 0, 0), (0, 0, 0, 1)
        pose = new("geometry_msgs/Pose", origin, new("geometry_msgs/Quaternion", *level))
        velocities = (new("geometry_msgs/Vector3", x, 0, 0) for x in (sample.speed, 0))
        twist = new("geometry_msgs/Twist", *velocities)
        self._write(
            topic,
            arrival_ns,
            "nav_msgs/Odometry",
            self._header(sample.stamp_ns, "odom"),
            "base_link",
            new("geometry_msgs/PoseWithCovariance", pose, unknown),
            new("geometry_msgs/TwistWithCovariance", twist, unknown),
        )

    def image(self, arrival_ns: int, image: Image, camera: Camera) -> None:
        header, (height, width) = self._header(image.stamp_ns, "camera_optical"), image.pixels.shape
        self._write(
            "/camera/camera_info",
            arrival_ns,
            "sensor_msgs/CameraInfo",
            *(header, height, width, "plumb_bob", camera.distortion, camera.matrix.ravel()),
            *(np.eye(3).ravel(), (camera.matrix @ np.eye(3, 4)).ravel(), 0, 0),
            self._new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
        )
        layout = (height, width, "mono8", 0, width)
        self._write(
            "/camera/image_raw",
            arrival_ns,
            "sensor_msgs/Image",
            header,
            *layout,
            image.pixels.ravel(),
        )

    def prism(self, arrival_ns: int, stamp_ns: int, position: Array) -> None:
        header, point = (
            self._header(stamp_ns, "station"),
            self._new("geometry_msgs/Point", *position),
        )
        self._write("/leica/position", arrival_ns, "geometry_msgs/PointStamped", header, point)
