"""The `odom` -> base transform of a robot that publishes its own."""

from collections import deque
from typing import Any

import numpy as np

from tunnel_slam.formats.messages import frame_of, stamp_of, transform_of
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.geometry import Array, from_vector, invert, to_vector
from tunnel_slam.sensors import SECOND_NS
from tunnel_slam.settings import Frames


class RobotOdometry:
    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._recent: deque[Any] = deque(maxlen=1000)

    def add(self, message: Any) -> None:
        self._recent.extend(t for t in message.transforms if frame_of(t) == self._frames.odom)

    def at(self, stamp_ns: int, tree: StaticTree) -> Array | None:
        """odom_from_base. The published child may be any frame that is fixed to the base."""
        recent = self._recent.copy()  # the callbacks go on adding to it
        children = {stamped.child_frame_id for stamped in recent}
        mounts = {child: tree.lookup(child, self._frames.base) for child in children}
        usable = [stamped for stamped in recent if mounts[stamped.child_frame_id] is not None]
        if not usable:
            return None
        stamps = np.array([stamp_of(stamped) for stamped in usable])
        after = int(np.searchsorted(stamps, stamp_ns))
        if after in (0, len(usable)):  # the robot's clock may be another one than the LiDAR's
            after = 0 if 0 <= stamps[0] - stamp_ns < SECOND_NS else -1
            return transform_of(usable[after]) @ mounts[usable[after].child_frame_id]
        start, end = (
            transform_of(t) @ mounts[t.child_frame_id] for t in usable[after - 1 : after + 1]
        )
        share = (stamp_ns - stamps[after - 1]) / (stamps[after] - stamps[after - 1])
        return start @ from_vector(share * to_vector(invert(start) @ end))
