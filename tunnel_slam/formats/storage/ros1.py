"""The records of a ROS 1 bag, format 2.0."""

import re
import struct

import numpy as np

from tunnel_slam.formats.storage.chunked import ChunkedPart
from tunnel_slam.formats.storage.part import (
    LATEST_NS,
    LONGEST_CHUNK,
    LONGEST_MESSAGE,
    LONGEST_TEXT,
    Bytes,
    Channel,
    DamageError,
    text_of,
)
from tunnel_slam.formats.storage.records import Chunk, Grammar, Item, Listing, Message, Other, Read
from tunnel_slam.sensors import SECOND_NS

MESSAGE, BAG_HEADER, INDEX, CHUNK, CHUNK_INFO, CONNECTION = range(2, 8)
CODECS = {b"none": "", b"bz2": "bz2", b"lz4": "lz4"}
LONGEST_HEADER = 1 << 16
# A header's first field, from the second byte of that field's length.
MARK = re.compile(rb"\0\0\0(?:op|conn|compression|size|time|topic)=")


def _fields(header: Bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while at < len(header):
        (length,) = struct.unpack_from("<I", header, at)
        at += 4 + length
        name, equals, value = bytes(header[at - length : at]).partition(b"=")
        if not equals or at > len(header):
            raise DamageError
        fields[name] = value
    return fields


def _number(field: bytes) -> int:
    return int(struct.unpack("<I", field)[0])


def _parse(read: Read, at: int, size: int) -> Item:
    if (header_length := _number(bytes(read(at, 4)))) > LONGEST_HEADER:
        raise DamageError
    header = read(at + 4, header_length + 4)
    (length,) = struct.unpack_from("<I", header, header_length)
    fields = _fields(header[:header_length])
    (opcode,), start = struct.unpack("B", fields[b"op"]), at + 8 + header_length
    end = start + length
    if opcode == CHUNK:
        codec, unpacked = CODECS[fields[b"compression"]], _number(fields[b"size"])
        if max(length, unpacked) > LONGEST_CHUNK or (not codec and length != unpacked):
            raise DamageError
        if codec and not length:  # the recorder fills in both sizes when the chunk is full
            end, unpacked = size + 1, LONGEST_CHUNK
        return Chunk(start, end, codec, unpacked, 0, 0, LATEST_NS)
    if end > size or length > LONGEST_MESSAGE or not MESSAGE <= opcode <= CONNECTION:
        raise DamageError
    if opcode == MESSAGE:
        seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
        return Message(start, end, _number(fields[b"conn"]), seconds * SECOND_NS + nanoseconds)
    if opcode == INDEX:
        if length != 12 * _number(fields[b"count"]):
            raise DamageError
        rows = np.frombuffer(read(start, length), "<u4").reshape(-1, 3).astype(np.int64)
        times_ns = rows[:, 0] * SECOND_NS + rows[:, 1]
        return Listing(start, end, _number(fields[b"conn"]), times_ns, rows[:, 2])
    return Other(start, end, opcode, fields)


class Ros1Part(ChunkedPart):
    STORAGE, MAGIC, GRAMMAR = "", b"#ROSBAG V2.0\n", Grammar(_parse, MARK, 5)

    def _learn(self, read: Read, record: Other) -> None:
        content = read(record.start, min(record.end - record.start, LONGEST_TEXT))
        if record.opcode == BAG_HEADER:
            self._data_end = struct.unpack("<Q", record.fields[b"index_pos"])[0] or self._data_end
        elif record.opcode == CHUNK_INFO:
            self.declared.update(dict(struct.iter_unpack("<II", content)))
        else:
            about = _fields(content)
            topic, name = text_of(record.fields[b"topic"]), text_of(about[b"type"])
            channel = Channel(topic, name, "ros1", text_of(about.get(b"message_definition", b"")))
            self.channels.setdefault(_number(record.fields[b"conn"]), channel)
