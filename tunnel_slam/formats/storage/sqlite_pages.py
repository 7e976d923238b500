"""Tables of an SQLite file, as specified at sqlite.org/fileformat.html.

SQLite itself gives up on the rows under a lost page, and writes beside a file that has a log.
"""

import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tunnel_slam.formats.storage.part import LONGEST_MESSAGE, Bytes, DamageError
from tunnel_slam.formats.storage.records import Read, file_reader, memory_reader

MAGIC = b"SQLite format 3\0"
INTERIOR, LEAF = 5, 13
RUN = 128  # pages read at a time
FLAWS = (DamageError, struct.error, IndexError)


class Cell(NamedTuple):
    """A row."""

    key: int
    size: int
    local: bytes  # the part of it that lies in its leaf
    overflow: int  # the page of the next part


class Log(NamedTuple):
    """What a write-ahead log has committed."""

    offsets: dict[int, int]  # of each page's latest copy
    unfinished: int  # bytes


def varint(data: Bytes, at: int) -> tuple[int, int]:
    """The value, and the offset after it."""
    value = 0
    for place in range(at, at + 8):
        value = value << 7 | data[place] & 127
        if data[place] < 128:
            return value, place + 1
    return value << 8 | data[at + 8], at + 9


def log_of(path: Path) -> Path:
    return path.with_name(path.name + "-wal")


def has_open_journal(path: Path) -> bool:
    """It is not rolled back: rows that were only appended are as good as committed ones."""
    journal = path.with_name(path.name + "-journal")
    return journal.is_file() and journal.stat().st_size > 0


def read_log(path: Path) -> Log:
    committed: dict[int, int] = {}
    pending: dict[int, int] = {}
    if not log_of(path).is_file() or (size := log_of(path).stat().st_size) < 32:
        return Log({}, 0)
    with log_of(path).open("rb") as file:
        read = file_reader(file)
        page_size, salt = struct.unpack(">8xI4x8s8x", read(0, 32))
        end = 32
        for at in range(32, size - 23, 24 + page_size):
            page, commits, frame_salt = struct.unpack(">II8s", read(at, 16))
            if frame_salt != salt:  # left from before the last checkpoint
                size = at
                break
            pending[page] = at + 24
            if commits and at + 24 + page_size <= size:
                committed |= pending
                pending, end = {}, at + 24 + page_size
    return Log(committed, size - end)


class Pages:
    def __init__(self, read: Read, file_size: int, read_log: Read, log: Log) -> None:
        self._read, self._read_log, self._logged = read, read_log, log.offsets
        header = read_log(log.offsets[1], 100) if 1 in log.offsets else read(0, 100)
        size, reserved, self.declared = struct.unpack_from(">16xH2xB7xI", header)
        self.size = 65536 if size == 1 else size
        if self.size < 512 or self.size.bit_count() != 1:
            raise DamageError
        self._usable = self.size - reserved
        self.count = max([file_size // self.size, *log.offsets])

    @classmethod
    @contextmanager
    def open(cls, path: Path, log: Log) -> Iterator["Pages"]:
        with ExitStack() as files:
            read, logged = file_reader(files.enter_context(path.open("rb"))), memory_reader(b"")
            if log.offsets:
                logged = file_reader(files.enter_context(log_of(path).open("rb")))
            yield cls(read, path.stat().st_size, logged, log)

    def run(self, first: int, count: int = 1) -> bytes:
        """At least one page and at most `count`."""
        if first in self._logged:
            data = self._read_log(self._logged[first], self.size)
        else:
            if self._logged:
                count = next((k for k in range(count) if first + k in self._logged), count)
            data = self._read((first - 1) * self.size, count * self.size) if first else b""
        if len(data) < self.size:
            raise DamageError
        return bytes(data[: len(data) // self.size * self.size])

    def leaves(self, root: int) -> Iterator[tuple[int, bytes | None]]:
        """A table's leaves in the order of their keys, with None for each broken branch."""
        stack, seen = [root], set()
        while stack:
            number = stack.pop()
            try:
                page, base = self.run(number), 100 * (number == 1)
                if number in seen or page[base] not in (INTERIOR, LEAF):
                    raise DamageError
                seen.add(number)
                if page[base] == LEAF:
                    yield number, page
                else:
                    places = (*self.places(number, page), base + 8)
                    stack += [struct.unpack_from(">I", page, at)[0] for at in reversed(places)]
            except FLAWS:
                yield number, None

    def loose_leaves(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        """What looks like a leaf of any table among these pages."""
        while start < end:
            try:
                data = self.run(start, min(RUN, end - start))
            except DamageError:
                return
            for k, kind in enumerate(data[:: self.size]):
                if kind == LEAF:
                    yield start + k, data[k * self.size : (k + 1) * self.size]
            start += len(data) // self.size

    @staticmethod
    def places(number: int, page: bytes) -> tuple[int, ...]:
        """Where a page's cells begin."""
        base = 100 * (number == 1)
        kind, count = struct.unpack_from(">B2xH", page, base)
        return struct.unpack_from(f">{count}H", page, base + (8 if kind == LEAF else 12))

    def cell(self, page: bytes, at: int) -> Cell:
        size, at = varint(page, at)
        key, at = varint(page, at)
        most, least = self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        local = size if size <= most else least + (size - least) % (self._usable - 4)
        local = least if local > most else local
        if size > LONGEST_MESSAGE or at + local > self.size or key >= 2**63:
            raise DamageError
        overflow = struct.unpack_from(">I", page, at + local)[0] if local < size else 0
        return Cell(key, size, page[at : at + local], overflow)

    def content(self, cell: Cell, length: int) -> Bytes:
        """A row's first bytes. Its pages mostly follow each other, so they are read in runs."""
        if length <= len(cell.local):
            return cell.local[:length]
        room, at, number = self._usable - 4, len(cell.local), cell.overflow
        content = np.empty(length + room, np.uint8)
        content[:at] = np.frombuffer(cell.local, np.uint8)
        while at < length:
            data = self.run(number, min(RUN, -((at - length) // room)))
            pages = np.frombuffer(data, np.uint8).reshape(-1, self.size)
            links = pages.view(">u4")[:, 0]
            jumps = np.flatnonzero(links[:-1] != number + np.arange(1, len(pages)))
            count = int(jumps[0]) + 1 if len(jumps) else len(pages)
            content[at : at + count * room].reshape(count, room)[:] = pages[:count, 4 : 4 + room]
            at, number = at + count * room, int(links[count - 1])
        return content[:length].data.toreadonly()


def columns(content: Bytes, size: int) -> list[int | slice]:
    """Of a row of this size: the integers, and where everything else lies."""
    header_end, at = varint(content, 0)
    values: list[int | slice] = []
    start = header_end
    while at < header_end:
        kind, at = varint(content, at)
        end = start + ((kind - 12) // 2 if kind > 11 else (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)[kind])
        if 1 <= kind <= 6:
            values.append(int.from_bytes(content[start:end], "big", signed=True))
        else:
            values.append(kind - 8 if kind in (8, 9) else slice(start, end))
        start = end
    if start != size:
        raise DamageError
    return values
