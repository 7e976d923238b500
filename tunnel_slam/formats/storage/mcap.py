"""MCAP's records, as specified at mcap.dev/spec."""

import re
import struct
from functools import cached_property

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

FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, MESSAGE_INDEX, STATISTICS, DATA_END = *range(2, 8), 11, 15
UNFINISHED = 2**64 - 1  # the length that a writer leaves in a chunk until it is full
MARK = re.compile(
    rb"\x03.{4}\0{4}..[^\0]\0{3}\w{3}"  # a schema, up to its name
    rb"|\x04.{4}\0{4}.{4}[^\0]\0{3}[/\w]\w"  # a channel, up to its topic
    rb"|\x05.{4}\0{4}.{22}(?:\0\x01\0|\x28\xb5\x2f\xfd)"  # a message of CDR or zstd
    rb"|\x06.{4}\0{4}.{20}\0{4}.{4}(?:\0{4}|\x03\0{3}lz4|\x04\0{3}zstd)",
    re.DOTALL,
)


def _chunk(header: Bytes, at: int, length: int) -> Chunk:
    first_ns, last_ns, size, crc, letters = struct.unpack_from("<QQQII", header, 9)
    codec = text_of(header[41 : 41 + letters])
    (stored,) = struct.unpack_from("<Q", header, 41 + letters)
    if length == UNFINISHED:
        size, crc = LONGEST_CHUNK, 0
    elif length != 40 + letters + stored or max(size, stored) > LONGEST_CHUNK:
        raise DamageError
    if codec not in ("", "lz4", "zstd"):
        raise DamageError
    last_ns = min(last_ns, LATEST_NS)
    return Chunk(at + 49 + letters, at + 9 + length, codec, size, crc, first_ns, last_ns)


def _parse(read: Read, at: int, size: int) -> Item:
    header = read(at, 53)
    opcode, length = struct.unpack_from("<BQ", header)
    start, end = at + 9, at + 9 + length
    if opcode == CHUNK:
        return _chunk(header, at, length)
    if opcode == 0 or length == 0 or end > size:
        raise DamageError
    if opcode == MESSAGE:
        channel, _, time_ns = struct.unpack_from("<HIQ", header, 9)
        if not 22 <= length <= LONGEST_MESSAGE or time_ns >= LATEST_NS:
            raise DamageError
        return Message(start + 22, end, channel, time_ns)
    if opcode == MESSAGE_INDEX:
        channel, listed = struct.unpack_from("<HI", header, 9)
        if listed % 16 or length != listed + 6 or listed > LONGEST_MESSAGE:
            raise DamageError
        pairs = np.frombuffer(read(start + 6, listed), "<u8")
        return Listing(start, end, channel, pairs[::2], pairs[1::2])
    return Other(start, end, opcode, {})


def _texts(content: Bytes, at: int, count: int) -> list[str]:
    texts = []
    for _ in range(count):
        (length,) = struct.unpack_from("<I", content, at)
        at += 4 + length
        if at > len(content):
            raise DamageError
        texts.append(text_of(content[at - length : at]))
    return texts


class McapPart(ChunkedPart):
    STORAGE, MAGIC, GRAMMAR = "MCAP", b"\x89MCAP0\r\n", Grammar(_parse, MARK, 0)

    @cached_property
    def _schemas(self) -> dict[int, tuple[str, str]]:
        return {0: ("", "")}  # a channel may have none

    @cached_property
    def _topics(self) -> dict[int, tuple[int, str, str]]:
        """Channels whose schema is yet to be found."""
        return {}

    def _learn(self, read: Read, record: Other) -> None:
        length = record.end - record.start
        if (record.opcode, length) in ((DATA_END, 4), (FOOTER, 20)):
            self._data_end = min(self._data_end, record.start)
        if record.opcode not in (SCHEMA, CHANNEL, STATISTICS) or length > LONGEST_TEXT:
            return
        content = read(record.start, length)
        number, schema = struct.unpack_from("<HH", content)
        if record.opcode == STATISTICS:
            (listed,) = struct.unpack_from("<I", content, 42)
            for channel, count in struct.iter_unpack("<HQ", content[46 : 46 + listed]):
                self.declared[channel] = count
        elif record.opcode == SCHEMA:
            name, language, definition = _texts(content, 2, 3)
            self._schemas.setdefault(number, (name, definition * language.endswith("msg")))
        else:
            topic, encoding = _texts(content, 4, 2)
            self._topics[number] = schema, topic, encoding
        for number, (schema, topic, encoding) in list(self._topics.items()):
            if schema in self._schemas:
                name, definition = self._schemas[schema]
                self.channels.setdefault(number, Channel(topic, name, encoding, definition))
                del self._topics[number]
