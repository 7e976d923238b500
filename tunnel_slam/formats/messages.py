"""Decoders of ROS messages. They serve rclpy's message objects and those of `rosbags` alike."""

from typing import Any

import cv2
import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, from_quaternion, rigid
from tunnel_slam.sensors import SECOND_NS, Camera, Image, ImuSample, Scan, WheelSample

FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8"}
TIME_FIELDS = ("t", "time", "timestamp", "offset_time")
LONGEST_SWEEP = 1.0  # seconds

# Encoding: channels, and the conversion to grey. OpenCV names a mosaic by its second row.
ENCODINGS = {
    "mono": (1, None),
    "rgb": (3, cv2.COLOR_RGB2GRAY),
    "bgr": (3, cv2.COLOR_BGR2GRAY),
    "rgba": (4, cv2.COLOR_RGBA2GRAY),
    "bgra": (4, cv2.COLOR_BGRA2GRAY),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2GRAY),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2GRAY),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2GRAY),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2GRAY),
}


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


def _field(cloud: Any, names: tuple[str, ...]) -> Array | None:
    """A height x width view of the first of these fields that the cloud has."""
    by_name = {field.name.lower(): field for field in cloud.fields}
    field = next((by_name[name] for name in names if name in by_name), None)
    if field is None:
        return None
    try:
        kind = np.dtype(("<", ">")[bool(cloud.is_bigendian)] + FIELD_TYPES[field.datatype])
        strides = (max(cloud.row_step, cloud.width * cloud.point_step), cloud.point_step)
        return np.ndarray((cloud.height, cloud.width), kind, cloud.data, field.offset, strides)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"a cloud's data does not match its field '{field.name}'") from error


def _seconds_after(stamp_ns: int, times: Array) -> Array | None:
    """Drivers count seconds or nanoseconds, from the stamp or from the epoch."""
    probe = times.ravel()[:: max(1, times.size // 251)].astype(float)
    typical = (
        float(np.sort(probe[probe != 0])[np.count_nonzero(probe) // 2]) if probe.any() else 0.0
    )
    unit = 1e-9 if times.dtype.kind in "iu" else 1.0
    for scale, origin in ((unit, 0.0), (1.0, stamp_ns / SECOND_NS), (1e-9, stamp_ns), (1e-9, 0.0)):
        if abs(typical - origin) * scale < LONGEST_SWEEP:
            seconds = (times - np.float64(origin) if origin else times).astype(np.float32)
            seconds *= scale
            if not max(-seconds.min(), seconds.max()) < LONGEST_SWEEP:
                seconds[~(np.abs(seconds) < LONGEST_SWEEP)] = np.nan
            return seconds
    return None


def decode_cloud(cloud: Any) -> Scan:
    stamp_ns = stamp_of(cloud)
    if cloud.height * cloud.width == 0:
        return Scan(stamp_ns, np.empty((0, 3)))
    columns = [column for name in "xyz" if (column := _field(cloud, (name,))) is not None]
    if len(columns) < 3:
        raise InputError("a cloud lacks one of the fields x, y and z")
    points = np.stack(columns, axis=-1)
    reflectivity, times = _field(cloud, ("reflectivity", "intensity")), _field(cloud, TIME_FIELDS)
    return Scan(
        stamp_ns, points, reflectivity, None if times is None else _seconds_after(stamp_ns, times)
    )


def decode_imu(message: Any) -> ImuSample:
    return ImuSample(
        stamp_of(message), xyz(message.linear_acceleration), xyz(message.angular_velocity)
    )


class WheelDecoder:
    """Poses lose nothing to filters or lost messages, but some drivers fill only the twist."""

    def __init__(self) -> None:
        self._before: tuple[int, Array] | None = None
        self._poses_move = False

    def __call__(self, odometry: Any) -> WheelSample:
        stamp_ns, pose = stamp_of(odometry), odometry.pose.pose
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


def decode_image(message: Any) -> Image:
    """A raw or a compressed image, as grey."""
    if hasattr(message, "format"):
        data = np.frombuffer(message.data, np.uint8)
        pixels = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH) if len(data) else None
        if pixels is None:
            raise InputError(f"a compressed image ('{message.format}') cannot be decoded")
        layout = message.format.split(";")[0].rstrip("0123456789")
        conversion = ENCODINGS[layout][1] if layout in ENCODINGS and "bayer" in layout else None
    else:
        encoding = {"8uc1": "mono8", "16uc1": "mono16", "8uc3": "bgr8"}.get(
            message.encoding.lower(), message.encoding.lower()
        )
        layout = encoding.rstrip("0123456789")
        if layout not in ENCODINGS:
            raise InputError(f"the image encoding '{message.encoding}' is not supported")
        channels, conversion = ENCODINGS[layout]
        kind = np.dtype(
            ("<u2", ">u2")[bool(message.is_bigendian)] if encoding.endswith("16") else "u1"
        )
        shape = (message.height, message.width, channels)
        strides = (message.step, channels * kind.itemsize, kind.itemsize)
        try:
            view: Array = np.ndarray(shape, kind, message.data, 0, strides)
        except (TypeError, ValueError) as error:
            raise InputError("an image's data is shorter than its size declares") from error
        pixels = view.astype(kind.newbyteorder("="), copy=False)
    grey = (
        pixels.reshape(pixels.shape[:2]) if conversion is None else cv2.cvtColor(pixels, conversion)
    )
    return Image(stamp_of(message), grey)


def decode_camera(info: Any) -> Camera:
    ros1 = hasattr(info, "K")
    matrix = np.array(info.K if ros1 else info.k, float).reshape(3, 3)
    if not matrix[0, 0] > 0:
        raise InputError("the camera is uncalibrated (its camera_info has no focal length)")
    binning = np.array([max(info.binning_x, 1), max(info.binning_y, 1)])
    matrix[:2, 2] -= (info.roi.x_offset, info.roi.y_offset)
    matrix[:2] /= binning[:, None]
    fisheye = info.distortion_model == "equidistant"
    given = np.array(info.D if ros1 else info.d, float)
    return Camera(matrix, np.append(given, np.zeros(8))[: 4 if fisheye else 8], fisheye)
