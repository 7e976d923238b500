"""What every kind of bag file offers: an index of its messages, and their bytes."""

from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS

LONGEST_MESSAGE, LONGEST_CHUNK, LONGEST_TEXT = 256 << 20, 256 << 20, 16 << 20  # bytes
LATEST_NS = 1 << 62  # in the year 2116
# The columns of an index. A block is a chunk or a page, and the offset lies within it.
TIME, CHANNEL, BLOCK, OFFSET = range(4)

Bytes = bytes | memoryview
Payloads = Generator[Bytes | None, None, None]


class DamageError(Exception):
    """These bytes are not what the format says."""


class Channel(NamedTuple):
    topic: str
    type_name: str
    encoding: str  # "cdr", "ros1" or one that ROS does not use
    definition: str = ""  # in the .msg language


def absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


def text_of(data: Bytes) -> str:
    return str(data, "utf-8", "replace")


class Losses:
    """One line for each cause, however often it is met."""

    def __init__(self) -> None:
        self._lines: dict[object, tuple[int, str]] = {}

    def note(self, line: str, cause: object = None, extent: int = 0) -> None:
        """Each pass over a recording may see more or less of a loss. The largest extent stays."""
        if extent >= self._lines.get(cause or line, (0, ""))[0]:
            self._lines[cause or line] = extent, " ".join(line.split())

    def cut(self, name: str, extent: str, held_ns: int) -> None:
        line = f"{name} is cut off after {held_ns / SECOND_NS:.1f} s of recording: {extent}"
        self.note(line, ("cut", name), max(0, held_ns))

    def damage(self, name: str, first: int, places: int, size: int) -> None:
        where = f"in {places:,} places, the first " * (places > 1)
        line = f"{name} is damaged {where}at byte {first:,}: {size:,} bytes are affected"
        self.note(line, ("damage", name), size)

    def lines(self) -> list[str]:
        return [line for _, line in self._lines.copy().values()]


class Part(ABC):
    """One file of a bag. Nothing in it changes after `__init__`, so threads may share it."""

    STORAGE: str

    def __init__(self, path: Path, name: str, losses: Losses) -> None:
        self.path, self.name, self._losses = path, name, losses
        self.channels: dict[int, Channel] = {}
        self.declared: Counter[int] = Counter()  # messages, by channel
        self.codecs: set[str] = set()
        self._rows = array("q")
        cut = self._scan()
        index = np.frombuffer(self._rows, np.int64).reshape(-1, 4)
        known = np.isin(index[:, CHANNEL], list(self.channels))
        known &= (index[:, TIME] >= 0) & (index[:, TIME] < LATEST_NS)
        self.index = index[known]  # in the order of writing
        del self._rows
        if cut:
            losses.cut(name, cut, int(np.ptp(self.index[:, TIME])) if known.any() else 0)
        if strays := np.count_nonzero(~known):
            losses.note(f"{name} is damaged: {strays:,} messages have lost their topic or time")

    @abstractmethod
    def _scan(self) -> str:
        """Fill in the channels and rows. Returns what is lost at the end, if the file is cut."""

    @abstractmethod
    def read(self, rows: Array, head: int | None) -> Payloads:
        """Each row's message, or its first `head` bytes; None where it is damaged."""
