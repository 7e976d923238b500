"""A file of records in chunks. Its index comes from a walk, so it needs no summary at its end."""

import struct
import zlib
from abc import abstractmethod
from contextlib import suppress

import numpy as np

from tunnel_slam.formats.storage.compression import LONGEST_BLOCK, inflate
from tunnel_slam.formats.storage.part import (
    BLOCK,
    CHANNEL,
    LONGEST_CHUNK,
    OFFSET,
    TIME,
    Bytes,
    DamageError,
    Part,
    Payloads,
)
from tunnel_slam.formats.storage.records import (
    Chunk,
    Gap,
    Grammar,
    Listing,
    Message,
    Other,
    Read,
    file_reader,
    memory_reader,
)
from tunnel_slam.geometry import Array

LOOSE = -1  # the block of a message outside any chunk
MOST_RECORDS = 500_000  # in a chunk that has to be opened
MESSAGE_HEADER = 256  # bytes, at most


class ChunkedPart(Part):
    MAGIC: bytes
    GRAMMAR: Grammar

    @abstractmethod
    def _learn(self, read: Read, record: Other) -> None:
        """Take in channels, declared counts and `_data_end`."""

    def _scan(self) -> str:
        self._size = self.path.stat().st_size
        self._data_end = self._size + 1  # within the file, if that was closed
        self._chunks: list[Chunk] = []
        self._gaps: list[Gap] = []
        with self.path.open("rb") as file:
            self._walk_file(file_reader(file))
            self._find_channels(file_reader(file))
        gaps = [gap for gap in self._gaps if gap.start < self._data_end]
        is_cut = self._data_end > self._size
        tail = gaps.pop() if is_cut and gaps and gaps[-1].end == self._size else Gap(0, 0)
        if gaps:
            size = sum(gap.end - gap.start for gap in gaps)
            self._losses.damage(self.name, gaps[0].start, len(gaps), size)
        if tail.end > tail.start:
            return f"its last {tail.end - tail.start:,} bytes are unreadable"
        return "it was never closed" * is_cut

    def _walk_file(self, read: Read) -> None:
        listings: list[Listing] | None = None  # of the last chunk, while more may follow
        for at, item in self.GRAMMAR.walk(read, len(self.MAGIC), self._size):
            if listings is not None:
                if isinstance(item, Listing):
                    listings.append(item)
                    continue
                self._index_chunk(read, [] if isinstance(item, Gap) else listings)
                listings = None
            if isinstance(item, Chunk):
                self._chunks.append(item)
                self.codecs |= {item.codec} - {""}
                listings = []
            elif isinstance(item, Message):
                self._rows.extend((item.time_ns, item.channel, LOOSE, at))
            elif isinstance(item, Other):
                self._try_to_learn(read, item)
            elif isinstance(item, Gap):
                self._gaps.append(item)
        if listings is not None:
            self._index_chunk(read, [])

    def _try_to_learn(self, read: Read, record: Other) -> None:
        with suppress(DamageError, struct.error, KeyError):  # its messages then count as strays
            self._learn(read, record)

    def _index_chunk(self, read: Read, listings: list[Listing]) -> None:
        """By its listings if they are sound, which saves opening it."""
        block, chunk = len(self._chunks) - 1, self._chunks[-1]
        if counts := [len(listing.offsets) for listing in listings]:
            rows = np.full((sum(counts), 4), block, np.int64)
            rows[:, TIME] = times = np.concatenate([listing.times_ns for listing in listings])
            rows[:, OFFSET] = offsets = np.concatenate([listing.offsets for listing in listings])
            rows[:, CHANNEL] = np.repeat([listing.channel for listing in listings], counts)
            if (
                (times >= chunk.first_ns) & (times <= chunk.last_ns) & (offsets < chunk.size)
            ).all():
                self._rows.frombytes(rows[offsets.argsort()].tobytes())
                return
        messages, gaps = self._open_chunk(read, chunk)
        for at, message in messages:
            self._rows.extend((message.time_ns, message.channel, block, at))
        self._gaps += gaps

    def _open_chunk(self, read: Read, chunk: Chunk) -> tuple[list[tuple[int, Message]], list[Gap]]:
        whole = Gap(chunk.start, min(chunk.end, self._size))
        try:
            inner, size = self._content(read, chunk._replace(crc=0), None)
        except DamageError:
            return [], [whole]
        messages, gaps = [], []
        for number, (at, item) in enumerate(self.GRAMMAR.walk(inner, 0, size)):
            if number == MOST_RECORDS:
                return [], [whole]
            if isinstance(item, Message):
                messages.append((at, item))
            elif isinstance(item, Other):
                self._try_to_learn(inner, item)
            elif isinstance(item, Gap):  # its place in a compressed chunk is taken in proportion
                stored = whole.end - whole.start
                gaps.append(Gap(*(whole.start + edge * stored // size for edge in item)))
        return messages, gaps if size or not chunk.size else [whole]

    def _find_channels(self, read: Read) -> None:
        """Without a summary, a channel is defined in the chunk of its first message or earlier."""
        rows = np.frombuffer(self._rows, np.int64).reshape(-1, 4)
        opened = set()
        for channel, first in zip(*np.unique(rows[:, CHANNEL], return_index=True), strict=True):
            last = int(rows[first, BLOCK])
            for block in (0, *range(last, 0, -1)) if last != LOOSE else ():
                if channel in self.channels:
                    break
                if block not in opened:
                    opened.add(block)
                    self._open_chunk(read, self._chunks[block])

    def _content(self, read: Read, chunk: Chunk, reach: int | None) -> tuple[Read, int]:
        """A reader of the chunk's records and their size. With a `reach`, only that far."""
        stored = min(chunk.end, self._size, chunk.start + LONGEST_CHUNK) - chunk.start
        crc = chunk.crc if reach is None and chunk.end <= self._size else 0
        if not (chunk.codec or crc):
            return lambda offset, length: read(chunk.start + offset, length), stored
        if reach is None:
            data = read(chunk.start, stored)
        else:
            data = read(chunk.start, min(stored, 2 * reach + LONGEST_BLOCK[chunk.codec]))
        if chunk.codec:
            data = inflate(chunk.codec, data, min(chunk.size, reach or chunk.size))
        if crc and zlib.crc32(data) != crc:
            raise DamageError
        return memory_reader(data), len(data) if reach is None else chunk.size

    def read(self, rows: Array, head: int | None) -> Payloads:
        blocks = rows[:, BLOCK] + 1  # loose messages come first
        last_use, reach = np.zeros((2, len(self._chunks) + 1), np.int64)
        np.maximum.at(last_use, blocks, np.arange(len(rows)))
        np.maximum.at(reach, blocks, rows[:, OFFSET] + MESSAGE_HEADER + (head or 0))
        held: dict[int, tuple[Read, int]] = {}
        with self.path.open("rb") as file:
            read = file_reader(file)
            for number, row in enumerate(rows):
                time_ns, channel, block, offset = row.tolist()
                if block not in held:
                    while sum(size for _, size in held.values()) > LONGEST_CHUNK:
                        del held[next(iter(held))]
                    held[block] = self._block(read, block, int(reach[block + 1]) if head else None)
                content = held.pop(block) if last_use[block + 1] == number else held[block]
                yield self._payload(*content, offset, (channel, time_ns), head)

    def _block(self, read: Read, block: int, reach: int | None) -> tuple[Read, int]:
        if block == LOOSE:
            return read, self._size
        try:
            return self._content(read, self._chunks[block], reach)
        except DamageError:
            return memory_reader(b""), 0

    def _payload(
        self, read: Read, size: int, offset: int, listed: tuple[int, int], head: int | None
    ) -> Bytes | None:
        item = self.GRAMMAR.item(read, offset, size)
        if not isinstance(item, Message) or (item.channel, item.time_ns) != listed:
            return None
        return read(item.start, min(item.end - item.start, head or size))
