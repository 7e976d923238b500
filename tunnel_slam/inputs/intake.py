"""Decodes messages, times them and mounts their sensors. It tracks nothing."""

import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats import images, messages
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.geometry import Array
from tunnel_slam.graph.inertial import force_unit
from tunnel_slam.inputs.mountings import Mountings
from tunnel_slam.inputs.sweeps import SweepDecoder
from tunnel_slam.inputs.timing import Timing, spread_evenly
from tunnel_slam.sensors import Image, ImuSample, Rig, WheelSample
from tunnel_slam.settings import Settings
from tunnel_slam.tracking.preparation import PreparedScan

DEPTHS = {"imu": 20_000, "wheels": 10_000, "image": 32}  # messages that may wait for a cloud
LATEST_NS = 2**62  # so that sums of two times fit in 64 bits


class Letter(NamedTuple):
    """A message that is yet to be decoded."""

    kind: str
    arrival_ns: int
    message: Any  # an InputError if it could not be read


@dataclass(frozen=True)
class Arrival:
    kind: str  # a key of `Topics`, or "static_transforms"
    arrival_ns: int
    content: Any  # an InputError if it cannot be used
    stamp_ns: int = 0
    frame: str = ""
    mark: int = 0  # tells apart two messages with one stamp


def _mark(data: Any) -> int:
    view = memoryview(data).cast("B")
    return zlib.crc32(view[:: len(view) // 1021 | 1].tobytes())


class Intake:
    def __init__(self, settings: Settings, rig: Rig, tree: StaticTree, image_topic: str) -> None:
        self.rig, self.timing, self.mountings = rig, Timing(), Mountings(settings, tree)
        self.sweeps = SweepDecoder(settings.input.ranges)
        self.camera_info: Any = None
        self.image_shape: tuple[int, ...] = ()
        self.force: Array | None = None  # the IMU's first readings, N x 3
        self._base, self._rectified = settings.frames.base, "image_rect" in image_topic
        self._waiting = {kind: deque[tuple[int, Any]](maxlen=n) for kind, n in DEPTHS.items()}
        self._unseen: list[tuple[int, int]] = []  # time and stamp of images that are not passed on
        self._decode_wheels = messages.WheelDecoder()
        self._last_imu_ns: int | None = None
        self._mounted = False
        self._mounting_problems: list[str] = []
        self._camera_problem = ""

    def decode(self, kind: str, arrival_ns: int, message: Any) -> Arrival:
        """One other thread may call this, ahead of the rest."""
        arrival_ns = min(arrival_ns, LATEST_NS)
        if kind in ("static_transforms", "camera_info") or isinstance(message, InputError):
            return Arrival(kind, arrival_ns, message)
        frame, mark = messages.frame_of(message), 0
        content: Any
        try:
            if kind == "points":
                content, mark = self.sweeps(message), _mark(message.data)
            elif kind == "image":
                content, mark = images.decode_image(message), _mark(message.data)
            elif kind == "imu":
                content = messages.decode_imu(message)
                mark = hash((*content.acceleration, *content.angular_velocity))
            else:
                content, frame = message, str(message.child_frame_id).lstrip("/") or self._base
                mark = hash((message.pose.pose.position.x, message.twist.twist.linear.x))
        except InputError as error:
            content = error
        return Arrival(kind, arrival_ns, content, messages.stamp_of(message), frame, mark)

    def admit(self, arrival: Arrival) -> PreparedScan | None:
        """Take messages in order of arrival. A cloud comes back timed, unless it is a repeat."""
        kind, content = arrival.kind, arrival.content
        if kind == "static_transforms":
            self.mountings.tree.add(content)
            self._mounted = False
        elif kind == "camera_info":
            self.camera_info = content
        elif (time_ns := self._time_of(arrival)) is not None:
            self._note_frame(arrival)
            if kind == "points":
                return replace(content, scan=content.scan.at(time_ns))
            if kind == "image" and len(waiting := self._waiting[kind]) == DEPTHS[kind]:
                self._unseen.append((waiting[0][0], waiting[0][1].stamp_ns))
            self._waiting[kind].append((time_ns, content))
        return None

    def _time_of(self, arrival: Arrival) -> int | None:
        scan = arrival.content.scan if arrival.kind == "points" else None
        duration_ns = scan.end_ns - scan.stamp_ns if scan else 0
        return self.timing.time_of(
            arrival.kind, arrival.stamp_ns, arrival.arrival_ns, arrival.mark, duration_ns
        )

    def _note_frame(self, arrival: Arrival) -> None:
        kind, frame, frames = arrival.kind, arrival.frame, self.mountings.frames
        if kind == "image" and self.camera_info and not frame:
            frame = messages.frame_of(self.camera_info)
        if frames.get(kind) != frame and (kind != "points" or arrival.content.scan.points.size):
            frames[kind], self._mounted = frame, False

    def release(self) -> Iterator[ImuSample | WheelSample | Image]:
        """All that has waited, on the LiDAR's clock. The rig is brought up to date."""
        self.timing.relate()
        times, samples = self._taken("imu")
        if times:
            times = spread_evenly(times, self._last_imu_ns)
            self._last_imu_ns = times[-1]
            if self.force is None or force_unit(self.force) is None:
                self.force = np.array([sample.acceleration for sample in samples])
                self._mounted = False
        if not self._mounted and "points" in self.mountings.frames:
            self._mount()
        for time_ns, sample in zip(times, samples, strict=True):
            yield ImuSample(time_ns, sample.acceleration, sample.angular_velocity)
        for time_ns, odometry in zip(*self._taken("wheels"), strict=True):
            yield self._decode_wheels(odometry, time_ns)
        times, pictures = self._taken("image")
        if pictures:
            self.image_shape = pictures[-1].pixels.shape
            self._calibrate()
        for time_ns, image in zip(times, pictures, strict=True):
            if image.pixels.shape == self.image_shape:
                yield Image(time_ns, image.pixels, image.stamp_ns)
            else:
                self._unseen.append((time_ns + self.timing.offsets_ns["image"], image.stamp_ns))

    def unreadable_image(self, stamp_ns: int) -> None:
        self._unseen.append((stamp_ns + self.timing.clocks["image"].shift_ns, stamp_ns))

    def unseen_images(self) -> list[tuple[int, int]]:
        """Since the last call: the time on the LiDAR's clock, and the stamp, of each."""
        unseen, self._unseen = self._unseen, []
        return [(time_ns - self.timing.offsets_ns["image"], own_ns) for time_ns, own_ns in unseen]

    def _mount(self) -> None:
        self.mountings.apply_to(self.rig)
        self._mounted, self._mounting_problems = True, self.mountings.problems()
        if self.force is None:
            return
        if force_unit(self.force) is None:
            self._mounting_problems.append(
                "the IMU is left out: its acceleration does not hold gravity in m/s^2 or in g; "
                "choose the driver's raw topic with topics.imu"
            )
        elif self.mountings.upright(self.force) < -0.7:
            self.rig.lidar_from_imu = None
            self._mounting_problems.append(
                "the IMU contradicts its mounting and is left out: it feels +g downward, not "
                "upward; correct its sign, /tf_static, mountings.lidar or mountings.imu"
            )

    def _taken(self, kind: str) -> tuple[list[int], list[Any]]:
        waiting = sorted(self._waiting[kind], key=lambda item: item[0])
        self._waiting[kind].clear()
        offset_ns = self.timing.offsets_ns[kind]
        return [time_ns - offset_ns for time_ns, _ in waiting], [item for _, item in waiting]

    def _calibrate(self) -> None:
        self.rig.camera, self._camera_problem = None, ""
        try:
            if self.camera_info is None:
                raise InputError("no camera_info has come; record it, or set topics.camera_info")
            self.rig.camera = images.decode_camera(
                self.camera_info, self.image_shape, self._rectified
            )
        except InputError as error:
            self._camera_problem = f"the camera is left out: {error}"

    def problems(self) -> list[str]:
        """Each names its cause and its remedy. Live, what is missing may yet arrive."""
        found = [*self.sweeps.problems(), *self._mounting_problems, self._camera_problem]
        return [*filter(None, found), *self.timing.problems()]
