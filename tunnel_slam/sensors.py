"""What the sensors deliver, as plain data. Absolute times are integer nanoseconds."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array

SECOND_NS = 1_000_000_000
GRAVITY = 9.80665
USUAL_SWEEP = 0.1  # seconds
SMALLEST_IMAGE = 8


@dataclass(frozen=True)
class Scan:
    """One LiDAR sweep, in the LiDAR's frame. Misses are NaN or zero.

    `points` is beams x columns x 3 (organised) or N x 3. `reflectivity`, at any scale, and
    `times`, in seconds after `stamp_ns`, have one value a point.
    """

    stamp_ns: int
    points: Array
    reflectivity: Array | None = None
    times: Array | None = None

    def __post_init__(self) -> None:
        shape = np.shape(self.points)
        if len(shape) not in (2, 3) or shape[-1] != 3:
            raise InputError(f"points must be N x 3 or beams x columns x 3, not {shape}")
        for name in ("points", "reflectivity", "times"):
            values = getattr(self, name)
            if values is None:
                continue
            if name != "points" and np.shape(values) != shape[:-1]:
                raise InputError(f"{name} must have shape {shape[:-1]}, not {np.shape(values)}")
            object.__setattr__(self, name, np.require(values, np.float32, ["C", "W", "A"]))

    @cached_property
    def sweep(self) -> tuple[float, float]:
        """Seconds from the stamp to the first and to the last point."""
        if self.times is None or self.times.size == 0:
            return 0.0, 0.0
        first, last = (
            float(np.fmin.reduce(self.times, None)),
            float(np.fmax.reduce(self.times, None)),
        )
        return (first, last) if np.isfinite([first, last]).all() else (0.0, 0.0)

    def at(self, stamp_ns: int) -> "Scan":
        return self if stamp_ns == self.stamp_ns else replace(self, stamp_ns=stamp_ns)

    @cached_property
    def middle_ns(self) -> int:
        return self.stamp_ns + round(sum(self.sweep) / 2 * SECOND_NS)

    @property
    def end_ns(self) -> int:
        return self.stamp_ns + round(self.sweep[1] * SECOND_NS)


@dataclass(frozen=True)
class ImuSample:
    """Specific force (m/s^2, +g upward at rest) and turn rate (rad/s) in the IMU's frame."""

    stamp_ns: int
    acceleration: Array
    angular_velocity: Array


@dataclass(frozen=True)
class WheelSample:
    """The forward speed (m/s) that wheel odometry reports. Its scale may be a few percent off."""

    stamp_ns: int
    speed: float


@dataclass(frozen=True)
class Image:
    """A grey image, 8 or 16 bits."""

    stamp_ns: int
    pixels: Array
    header_ns: int | None = None  # its own stamp, if `stamp_ns` was moved to the LiDAR's clock

    def __post_init__(self) -> None:
        if np.ndim(self.pixels) != 2 or min(np.shape(self.pixels)) < SMALLEST_IMAGE:
            raise InputError(
                f"an image must be grey and at least {SMALLEST_IMAGE} pixels each way, "
                f"not {np.shape(self.pixels)}"
            )


@dataclass(frozen=True)
class Camera:
    """Intrinsics of the raw image, with OpenCV's distortion coefficients."""

    matrix: Array
    distortion: Array = field(default_factory=lambda: np.zeros(5))
    fisheye: bool = False


@dataclass
class Rig:
    """Where the sensors sit. A sensor whose mounting is None is left out."""

    base_from_lidar: Array = field(default_factory=lambda: np.eye(4))
    lidar_from_imu: Array | None = None
    lidar_from_camera: Array | None = None  # the optical frame: z forward, x right, y down
    camera: Camera | None = None
    lidar_from_wheels: Array | None = None  # the frame along whose x the wheels measure


@dataclass(frozen=True)
class Trajectory:
    """Stamped poses: N integer nanoseconds and N x 4 x 4."""

    stamps_ns: Array
    poses: Array

    @property
    def positions(self) -> Array:
        return self.poses[:, :3, 3]
