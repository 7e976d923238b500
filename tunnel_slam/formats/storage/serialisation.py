"""Turns a message's bytes into its object, or into its stamp alone."""

import struct
from functools import cache, cached_property
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from tunnel_slam.formats.storage.part import Bytes, Channel
from tunnel_slam.sensors import SECOND_NS

STANDARD = {"cdr": Stores.ROS2_HUMBLE, "ros1": Stores.ROS1_NOETIC}
STAMP_END = 12  # a stamp follows four bytes: CDR's encapsulation, or ROS 1's sequence number

_standard_types = cache(get_typestore)


def new_message(kind: str, *fields: Any) -> Any:
    """Of a standard ROS 2 type, such as "std_msgs/Header"."""
    return _standard_types(STANDARD["cdr"]).types[kind.replace("/", "/msg/")](*fields)


class Decoder:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._is_ros1 = channel, channel.encoding == "ros1"
        name = channel.type_name
        self._name = name.replace("/", "/msg/") if name.count("/") == 1 else name
        self.kind = name.rpartition("/")[2]

    @cached_property
    def _types(self) -> Typestore | None:
        """Standard types need no definition, so a bag's may be absent or damaged."""
        if self._channel.encoding not in STANDARD:
            return None
        types = _standard_types(STANDARD[self._channel.encoding])
        if self._name in types.fielddefs:
            return types
        if not self._channel.definition:
            return None
        try:
            defined = get_types_from_msg(self._channel.definition, self._name)
            own = get_typestore(Stores.EMPTY)
            own.register({**types.fielddefs, **defined})
        except Exception:  # the parser has errors of many types
            return None
        return own if self._name in defined else None

    def message(self, data: Bytes) -> Any:
        """None if it cannot be decoded."""
        if (types := self._types) is None:
            return None
        decode = types.deserialize_ros1 if self._is_ros1 else types.deserialize_cdr
        try:
            return decode(memoryview(data), self._name)
        except Exception:  # so has the code that rosbags generates
            return None

    @cached_property
    def _has_header(self) -> bool:
        fields = self._types.fielddefs[self._name][1] if self._types else []
        return bool(fields) and fields[0][1][1] == "std_msgs/msg/Header"

    def stamp(self, head: Bytes) -> int | None:
        if not self._has_header or len(head) < STAMP_END:
            return None
        order = "<" if self._is_ros1 or head[1] else ">"
        seconds, nanoseconds = struct.unpack_from(order + "iI", head, 4)
        return int(seconds * SECOND_NS + nanoseconds)

    def byte_array(self, data: Bytes) -> Bytes:
        """The content of a message that is one `uint8[]`, or of its first bytes."""
        start = 4 if self._is_ros1 else 8
        length = data[start - 4 : start]
        is_little = self._is_ros1 or data[1:2] != b"\0"
        return memoryview(data)[start:][: int.from_bytes(length, "little" if is_little else "big")]
