"""The frames of a pcap or pcapng capture, as specified by the IETF's drafts of those names."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tunnel_slam.formats.storage.part import DamageError, Losses
from tunnel_slam.formats.storage.records import file_reader, matches
from tunnel_slam.sensors import SECOND_NS

# Magic: byte order, and nanoseconds a tick.
CLASSIC = {
    b"\xd4\xc3\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\xc3\xd4": (">", 1000),
    b"\x4d\x3c\xb2\xa1": ("<", 1),
    b"\xa1\xb2\x3c\x4d": (">", 1),
}
SECTION = b"\n\r\r\n"
MAGICS = (*CLASSIC, SECTION)
INTERFACE, PACKET = 1, 6  # blocks
RESOLUTION = 9  # an interface's option
LONGEST_FRAME, LONGEST_BLOCK, TAIL = 1 << 18, 16 << 20, 1 << 20  # bytes

Frame = tuple[int, int, bytes]  # time in nanoseconds, link type, content


class _Classic:
    start = 24

    def __init__(self, header: bytes) -> None:
        order, self._tick_ns = CLASSIC[header[:4]]
        self._link = struct.unpack_from(order + "I", header, 20)[0] & 0xFFFF
        self._header = struct.Struct(order + "IIII")
        # A record has no mark but its two lengths, which are equal in a whole frame.
        length = rb"(..\0\0)\1" if order == "<" else rb"(\0\0..)\1"
        self.mark, self.mark_offset = re.compile(rb"(?!\0{4})" + length, re.DOTALL), 8

    def next(self, file: BinaryIO) -> Frame | None:
        seconds, ticks, length, on_wire = self._header.unpack(file.read(16))
        if not 0 < length <= on_wire <= LONGEST_FRAME or ticks * self._tick_ns > SECOND_NS:
            raise DamageError
        if len(content := file.read(length)) < length:
            raise DamageError
        return seconds * SECOND_NS + ticks * self._tick_ns, self._link, content


class _Blocks:
    start, mark_offset = 0, 0
    mark = re.compile(rb"\x06\0\0\0...\0|\0\0\0\x06\0...", re.DOTALL)

    def __init__(self) -> None:
        self._order = "<"
        self._interfaces: list[tuple[int, int]] = []  # link type, and ticks a second

    def next(self, file: BinaryIO) -> Frame | None:
        """None for a block that is no frame."""
        header = file.read(12)
        if header[:4] == SECTION:
            self._order, self._interfaces = ">" if header[8:9] == b"\x1a" else "<", []
        kind, length = struct.unpack_from(self._order + "II", header)
        if length % 4 or not 12 <= length <= LONGEST_BLOCK:
            raise DamageError
        block = header + file.read(length - 12)
        if len(block) < length or block[-4:] != header[4:8]:
            raise DamageError
        if kind == INTERFACE:
            self._interfaces.append(self._interface(block))
        if kind != PACKET:
            return None
        interface, high, low, size = struct.unpack_from(self._order + "IIII", block, 8)
        if interface >= len(self._interfaces):
            raise DamageError
        link, rate = self._interfaces[interface]
        return (high << 32 | low) * SECOND_NS // rate, link, block[28 : 28 + size]

    def _interface(self, block: bytes) -> tuple[int, int]:
        rate, at = 10**6, 16
        while at + 8 < len(block):
            code, length, value = struct.unpack_from(self._order + "HHB", block, at)
            if code == RESOLUTION:
                rate = 2 ** (value - 128) if value >= 128 else 10**value
            at += 4 + length + -length % 4
        return struct.unpack_from(self._order + "H", block, 8)[0], rate


def _resume(layout: _Classic | _Blocks, file: BinaryIO, start: int, size: int) -> int:
    """Move to the next place that three sound records follow, or fewer and the end."""
    for found in matches(layout.mark, file_reader(file), start + layout.mark_offset, size):
        file.seek(found - layout.mark_offset)
        try:
            for _ in range(3):
                if file.tell() < size:
                    layout.next(file)
        except (DamageError, struct.error):
            continue
        return file.seek(found - layout.mark_offset)
    return file.seek(size)


def frames(path: Path, losses: Losses, skim: bool = False) -> Iterator[Frame]:
    """In the order of writing. To `skim` is to go from the first frame to the last few."""
    size, first_ns, last_ns = path.stat().st_size, 0, 0
    first_gap = gaps = unreadable = 0
    with path.open("rb", 1 << 18) as file:
        header = file.read(24)
        if len(header) < 24 or not header.startswith(MAGICS):
            losses.note(f"{path} has no pcap header")
            return
        layout = _Blocks() if header[:4] == SECTION else _Classic(header)
        file.seek(layout.start)
        while (at := file.tell()) < size:
            try:
                frame = layout.next(file)
            except (DamageError, struct.error):
                if (resumed := _resume(layout, file, at + 1, size)) < size:
                    first_gap, gaps = first_gap or at, gaps + 1
                    unreadable += resumed - at
                    losses.damage(str(path), first_gap, gaps, unreadable)
                else:
                    extent = f"its last {size - at:,} bytes are unreadable"
                    losses.cut(str(path), extent, last_ns - first_ns)
                continue
            if frame:
                first_ns, last_ns = first_ns or frame[0], frame[0]
                yield frame
                if skim and file.tell() < size - TAIL:
                    _resume(layout, file, size - TAIL, size)
                skim = False
