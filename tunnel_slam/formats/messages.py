"""Decoders of ROS messages. They serve rclpy's message objects and those of `rosbags` alike."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.point_times import PointTimes, point_times
from tunnel_slam.geometry import Array, from_quaternion, rigid
from tunnel_slam.pointops import kernel
from tunnel_slam.sensors import SECOND_NS, ImuSample, Scan, WheelSample

FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))
TIME_FIELDS = ("t", "time", "timestamp", "offset_time", "time_stamp", "timestamps", "times")
SHADE_FIELDS = ("reflectivity", "intensity", "signal")
MOST_POINTS = 5_000_000


def stamp_of(message: Any) -> int:
    return int(message.header.stamp.sec) * SECOND_NS + int(message.header.stamp.nanosec)


def frame_of(message: Any) -> str:
    return str(message.header.frame_id).lstrip("/")


def xyz(vector: Any) -> Array:
    return np.array([vector.x, vector.y, vector.z])


def transform_of(stamped: Any) -> Array:
    """parent_from_child of a TransformStamped."""
    turn = stamped.transform.rotation
    return rigid(from_quaternion([*xyz(turn), turn.w]), xyz(stamped.transform.translation))


def pose_of(pose: Any) -> Array | None:
    """Of a Pose; None if it is not one."""
    with np.errstate(invalid="ignore"):
        turn = from_quaternion([*xyz(pose.orientation), pose.orientation.w])
    matrix = rigid(turn, xyz(pose.position))
    return matrix if np.isfinite(matrix).all() else None


def _fields(cloud: Any, names: tuple[str, ...]) -> Iterator[Array]:
    """A view of each of these fields that the cloud has, with a row a beam if it is organised."""
    by_name = {field.name.lower(): field for field in cloud.fields}
    shape = (cloud.height, cloud.width)
    strides = (max(cloud.row_step, cloud.width * cloud.point_step), cloud.point_step)
    for field in (by_name[name] for name in names if name in by_name):
        try:
            kind = np.dtype(("<", ">")[bool(cloud.is_bigendian)] + FIELD_TYPES[field.datatype])
            if field.offset + kind.itemsize > cloud.point_step:
                raise ValueError
            view: Array = np.ndarray(shape, kind, cloud.data, field.offset, strides)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"a cloud's data does not match its field '{field.name}'") from error
        yield view.T if cloud.height > cloud.width else view


def _varies(values: Array) -> bool:
    probe = values.flat[:: values.size // 449 | 1]
    probe = probe[probe > 0]
    return bool(len(probe) and probe.min() < probe.max())


def _typed(values: Array, *kinds: str) -> Array:
    """Read-only, and of the last kind unless of another, so that few kernels are compiled."""
    view = (values if values.dtype in kinds else values.astype(kinds[-1])).view()
    view.flags.writeable = False
    return view


@kernel
def _unpack(
    x: Array,
    y: Array,
    z: Array,
    shade: Array,
    time: Array,
    origin: float,
    unit: float,
    low: float,
    high: float,
) -> tuple[Array, Array, Array]:
    """All fields in one pass over the message, which is larger than the cache."""
    points = np.empty((*x.shape, 3), np.float32)
    shades, seconds = np.empty(x.shape, np.float32), np.empty(x.shape, np.float32)
    for row in range(len(x)):
        for i in range(x.shape[1]):
            points[row, i, 0], points[row, i, 1] = x[row, i], y[row, i]
            points[row, i, 2], shades[row, i], value = z[row, i], shade[row, i], time[row, i]
            seconds[row, i] = (value - origin) * unit if low <= value <= high else np.nan
    return points, shades, seconds


def decode_cloud(cloud: Any) -> Scan:
    stamp_ns, count = stamp_of(cloud), int(cloud.height) * int(cloud.width)
    if count > MOST_POINTS:
        raise InputError(f"a cloud has {count:,} points; the limit is {MOST_POINTS:,}")
    if not count:
        return Scan(stamp_ns, np.empty((0, 3)))
    if len(columns := list(_fields(cloud, ("x", "y", "z")))) < 3:
        raise InputError("a cloud lacks one of the fields x, y and z")
    with np.errstate(over="ignore", invalid="ignore"):
        shade = next(filter(_varies, _fields(cloud, SHADE_FIELDS)), None)
        timed = (point_times(stamp_ns, field) for field in _fields(cloud, TIME_FIELDS))
        times = next(filter(None, timed), None)
        values, *scale = times or PointTimes(columns[0], 0.0, 0.0, 0.0, 0.0)
        x, y, z = (_typed(column, "f4") for column in columns)
        extras = _typed(x if shade is None else shade, "u2", "f4"), _typed(values, "u4", "f4", "f8")
    points, shades, seconds = _unpack(x, y, z, *extras, *scale)
    return Scan(stamp_ns, points, None if shade is None else shades, seconds if times else None)


def decode_imu(message: Any) -> ImuSample:
    return ImuSample(
        stamp_of(message), xyz(message.linear_acceleration), xyz(message.angular_velocity)
    )


class WheelDecoder:
    """Poses lose nothing to filters or lost messages, but some drivers fill only the twist."""

    def __init__(self) -> None:
        self._before: tuple[int, Array] | None = None
        self._poses_move = False

    def __call__(self, odometry: Any, stamp_ns: int) -> WheelSample:
        pose = odometry.pose.pose
        position, turn = xyz(pose.position), [*xyz(pose.orientation), pose.orientation.w]
        before, self._before = self._before, (stamp_ns, position)
        if before and before[0] < stamp_ns and np.isfinite(position).all() and any(turn):
            step = position - before[1]
            self._poses_move |= bool(step.any())
            if self._poses_move:
                seconds = (stamp_ns - before[0]) / SECOND_NS
                speed = float(from_quaternion(turn)[:, 0] @ step) / seconds
                return WheelSample((before[0] + stamp_ns) // 2, speed)
        return WheelSample(stamp_ns, np.nan if self._poses_move else odometry.twist.twist.linear.x)
