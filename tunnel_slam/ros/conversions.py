"""Our poses and clouds as ROS messages."""

from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import Odometry
from sensor_msgs.msg import PointField
from sensor_msgs_py.point_cloud2 import create_cloud
from std_msgs.msg import ColorRGBA, Header
from tf_transformations import quaternion_from_matrix
from visualization_msgs.msg import Marker

from tunnel_slam.geometry import Array, rigid
from tunnel_slam.pointops import as_float32
from tunnel_slam.results import Estimate
from tunnel_slam.sensors import SECOND_NS

CLOUD_FIELDS = [
    PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
    for index, name in enumerate(("x", "y", "z", "intensity"))
]


def header(stamp_ns: int, frame: str) -> Any:
    seconds, nanoseconds = divmod(max(stamp_ns, 0), SECOND_NS)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame)


def _named(kind: type, values: Any) -> Any:
    return kind(**dict(zip("xyzw", map(float, values), strict=False)))


def pose(matrix: Array) -> Any:
    return Pose(
        position=_named(Point, matrix[:3, 3]),
        orientation=_named(Quaternion, quaternion_from_matrix(matrix)),
    )


def transform(stamp_ns: int, parent: str, child: str, matrix: Array) -> Any:
    rotation = _named(Quaternion, quaternion_from_matrix(matrix))
    moved = Transform(translation=_named(Vector3, matrix[:3, 3]), rotation=rotation)
    return TransformStamped(header=header(stamp_ns, parent), child_frame_id=child, transform=moved)


def _covariance(ours: Array, rotation: Array) -> list[float]:
    """ROS puts translation first, and gives a pose's covariance along the fixed axes."""
    reorder = np.kron([[0, 1], [1, 0]], rotation)
    return list((reorder @ ours @ reorder.T).ravel().tolist())


def odometry(estimate: Estimate, frame_from_base: Array, frame: str, base: str) -> Any:
    message = Odometry(header=header(estimate.stamp_ns, frame), child_frame_id=base)
    message.pose.pose = pose(frame_from_base)
    message.pose.covariance = _covariance(estimate.covariance, frame_from_base[:3, :3])
    message.twist.twist.angular = _named(Vector3, estimate.twist[:3])
    message.twist.twist.linear = _named(Vector3, estimate.twist[3:])
    message.twist.covariance = _covariance(estimate.twist_covariance, np.eye(3))
    return message


def status(estimate: Estimate, frame: str) -> Any:
    """A label above the robot: what holds the axis, and how well; red if nothing does."""
    held_by = ", ".join(estimate.held_by) or "NOTHING HOLDS THE AXIS"
    place = estimate.pose[:3, 3] if estimate.localised else np.zeros(3)
    held_by = held_by if estimate.localised else "NOT LOCALISED"
    good = estimate.localised and not estimate.degenerate
    red, green, blue = (0.3, 0.9, 0.6) if good else (1.0, 0.3, 0.1)
    return Marker(
        header=header(estimate.stamp_ns, frame),
        type=Marker.TEXT_VIEW_FACING,
        pose=pose(rigid(None, np.add(place, [0, 0, 2.5]))),
        scale=Vector3(z=0.4),
        color=ColorRGBA(r=red, g=green, b=blue, a=1.0),
        text=f"{held_by}\nsigma along {estimate.sigma_along:.3f} m",
    )


def cloud(stamp_ns: int, frame: str, points: Array) -> Any:
    return create_cloud(header(stamp_ns, frame), CLOUD_FIELDS, as_float32(points))
