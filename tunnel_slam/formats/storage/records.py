"""The records that MCAP and ROS 1 bags have in common, and a walk along them past damage."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from tunnel_slam.formats.storage.part import Bytes, DamageError
from tunnel_slam.geometry import Array

SEARCH_STEP, LONGEST_MARK = 1 << 20, 64  # bytes

Read = Callable[[int, int], Bytes]  # of offset and length; short at the end


class Message(NamedTuple):
    start: int  # of its content, as in all records
    end: int
    channel: int
    time_ns: int


class Chunk(NamedTuple):
    start: int
    end: int  # past the file's end, if that is cut
    codec: str  # empty for none
    size: int  # unpacked
    crc: int  # 0 for none
    first_ns: int
    last_ns: int


class Listing(NamedTuple):
    """One channel's messages in the chunk before it."""

    start: int
    end: int
    channel: int
    times_ns: Array
    offsets: Array


class Other(NamedTuple):
    start: int
    end: int
    opcode: int
    fields: dict[bytes, bytes]


class Gap(NamedTuple):
    start: int
    end: int


Item = Message | Chunk | Listing | Other


def file_reader(file: BinaryIO) -> Read:
    return lambda offset, length: os.pread(file.fileno(), length, offset)


def memory_reader(data: Bytes) -> Read:
    view = memoryview(data)
    return lambda offset, length: view[offset : offset + length]


def matches(mark: re.Pattern[bytes], read: Read, start: int, end: int) -> Iterator[int]:
    """Every offset at which the mark begins."""
    for base in range(start, end, SEARCH_STEP):
        window, at = read(base, min(SEARCH_STEP + LONGEST_MARK, end - base)), 0
        while (found := mark.search(window, at)) and found.start() < SEARCH_STEP:
            yield base + found.start()
            at = found.start() + 1


class Grammar(NamedTuple):
    parse: Callable[[Read, int, int], Item]  # the record at an offset, given where the data ends
    mark: re.Pattern[bytes]  # what a record is searched by
    mark_offset: int

    def item(self, read: Read, at: int, end: int) -> Item | None:
        try:
            return self.parse(read, at, end)
        except (DamageError, struct.error, KeyError):
            return None

    def walk(self, read: Read, at: int, end: int) -> Iterator[tuple[int, Item | Gap]]:
        trusted = at
        while at < end:
            item: Item | Gap | None = self.item(read, at, end)
            if item is None:
                # The fault may be the length of the record before, so the search begins in that.
                resumed = self._resume(read, trusted + 1, end)
                item = Gap(at if resumed > at else trusted, resumed)
            yield at, item
            trusted, at = item.end - 1 if isinstance(item, Chunk) else at, item.end

    def _resume(self, read: Read, start: int, end: int) -> int:
        for found in matches(self.mark, read, start + self.mark_offset, end):
            item = self.item(read, found - self.mark_offset, end)
            if item and (
                isinstance(item, Chunk) or item.end == end or self.item(read, item.end, end)
            ):
                return found - self.mark_offset
        return end
