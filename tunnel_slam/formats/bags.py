"""ROS 2 and ROS 1 bags, and which of their topics carry what."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from tunnel_slam.errors import InputError
from tunnel_slam.formats.messages import stamp_of
from tunnel_slam.formats.static_tf import StaticTree

STORAGE_SUFFIXES = (".mcap", ".db3", ".bag")


class Record(NamedTuple):
    topic: str
    arrival_ns: int  # on the recorder's clock
    message: Any  # None if it cannot be decoded


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def bag_parts(path: Path) -> list[Path]:
    """What to hand to the reader; empty if `path` is no bag."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file():
        return (
            [path.parent]
            if path.name == "metadata.yaml"
            else [path] * (path.suffix in STORAGE_SUFFIXES)
        )
    if (path / "metadata.yaml").exists():
        return [path]
    return natsorted(part for part in path.iterdir() if part.suffix in STORAGE_SUFFIXES)


class Bag:
    def __init__(self, path: Path, reader: AnyReader) -> None:
        self.path, self._reader = path, reader
        self.losses: list[str] = []  # what could not be read; it grows while reading

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Bag"]:
        if not (parts := bag_parts(path)):
            raise InputError(
                f"{path} is not a bag ({', '.join(STORAGE_SUFFIXES)}, or their folder)"
            )
        try:
            reader = AnyReader(parts, default_typestore=get_typestore(Stores.ROS2_HUMBLE))
            reader.open()
        except Exception as error:  # each storage and codec has errors of its own
            raise InputError(f"{path} cannot be opened: {_one_line(error)}") from error
        try:
            yield cls(path, reader)
        finally:
            reader.close()

    def topics(self, *kinds: str) -> list[str]:
        """The topics that have messages of these types, such as "Imu"."""
        connections = self._reader.connections
        return sorted(
            {c.topic for c in connections if c.msgcount and c.msgtype.split("/")[-1] in kinds}
        )

    def count(self, topic: str) -> int:
        return sum(c.msgcount for c in self._reader.connections if c.topic == topic)

    def messages(self, topics: Iterable[str]) -> Iterator[Record]:
        """In order of arrival."""
        wanted = set(topics)
        connections = [c for c in self._reader.connections if c.topic in wanted]
        if not connections:  # to the reader, no connection means all of them
            return
        try:
            for connection, arrival_ns, data in self._reader.messages(connections):
                yield Record(connection.topic, arrival_ns, self._decode(data, connection.msgtype))
        except Exception as error:
            self.losses.append(f"{self.path} is damaged: {_one_line(error)}")

    def first(self, topic: str) -> Any:
        """The topic's first readable message, or None."""
        return next((record.message for record in self.messages([topic]) if record.message), None)

    def stamps(self, topics: Iterable[str]) -> Iterator[tuple[str, int, int]]:
        """Topic, arrival and header stamp of each message, without reading the rest of it."""
        for topic, arrival_ns, message in self.messages(topics):
            if message is not None:
                yield topic, arrival_ns, stamp_of(message)

    @property
    def span_ns(self) -> tuple[int, int]:
        """The first and the last arrival."""
        return self._reader.start_time, self._reader.end_time

    def _decode(self, data: bytes, kind: str) -> Any:
        try:
            return self._reader.deserialize(data, kind)
        except Exception:
            return None

    def static_tree(self) -> StaticTree:
        tree = StaticTree()
        topics = [topic for topic in self.topics("TFMessage") if topic.endswith("tf_static")]
        for _, _, message in self.messages(topics):
            if message is not None:
                tree.add(message)
        return tree
