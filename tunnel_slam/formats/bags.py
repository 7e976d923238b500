"""A recording as topics of messages: a ROS 2 or ROS 1 bag, or a capture of Ouster packets."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tunnel_slam.errors import InputError
from tunnel_slam.formats.ouster.capture import Capture
from tunnel_slam.formats.ouster.driver import SENSOR_FRAME, Driver, Reading, publish
from tunnel_slam.formats.ouster.packet_bag import drivers_in
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.formats.storage.files import (
    METADATA,
    form_of,
    read_declared,
    recording_files,
    select,
)
from tunnel_slam.formats.storage.part import Losses, absolute
from tunnel_slam.formats.storage.source import Source, Stored
from tunnel_slam.formats.storage.store import Store, open_parts

REFUSALS = {
    ".osf": "is an OSF file; convert it with ouster-sdk: ouster-cli source FILE.osf save FILE.pcap",
    ".json": "is not a recording; give the pcap or bag that this metadata lies beside",
}


class Record(NamedTuple):
    topic: str
    arrival_ns: int  # on the recorder's clock
    message: Any  # None if it cannot be decoded


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}") from error


def bag_parts(path: Path) -> list[Path]:
    """The files of a recording; empty if `path` is none."""
    with _readable(path):
        return recording_files(path)


def _open(path: Path, losses: Losses, cleanup: ExitStack) -> tuple[Source, list[Driver]]:
    if not (files := bag_parts(path)):
        usual = "is not a bag (.mcap, .db3, .bag, or their folder) or a pcap"
        raise InputError(f"{path} {REFUSALS.get(path.suffix.lower(), usual)}")
    path = path.parent if path.name == METADATA else path
    declared = read_declared(path, losses)
    files = select(files, declared.files, losses)
    forms = set(map(form_of, files))
    if forms == {"pcap"}:
        capture = Capture(path, files, losses)
        return capture, [capture.driver]
    if len(forms) > 1 and forms & {"pcap", "bag"}:
        raise InputError(f"{path} holds several recordings; name one, such as {files[0].name}")
    if not (parts := open_parts(files, losses, cleanup)):
        raise InputError(": ".join([f"{path} holds no readable message", *losses.lines()[:1]]))
    store = Store(path, parts, declared, losses)
    return store, drivers_in(path, store, losses)


class Bag:
    """Topic names begin with a slash, and may be given without. Any thread may read."""

    def __init__(self, path: Path, source: Source, drivers: list[Driver], losses: Losses) -> None:
        self.path, self._source, self._drivers, self._losses = path, source, drivers, losses
        self.description = source.description
        self.span_ns = source.span_ns  # the first and the last arrival
        self.kinds = dict(source.kinds)  # each topic's type, such as "Imu"
        self._counts, self._held = source.counts.copy(), set(+source.found)
        for driver in drivers:
            self.kinds |= driver.kinds
            for topic, packets in driver.sources.items():
                self._counts[topic] = driver.count(topic, source.counts[packets])
                self._held.add(topic)

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Bag"]:
        losses = Losses()
        with ExitStack() as cleanup:
            with _readable(path):
                source, drivers = _open(path, losses, cleanup)
            yield cls(path, source, drivers, losses)

    @property
    def losses(self) -> list[str]:
        """What could not be read, a line each. Reading may add to it."""
        return self._losses.lines()

    def topics(self, *kinds: str) -> list[str]:
        """The topics that have messages of these types."""
        return sorted(topic for topic in self._held if self.kinds.get(topic) in kinds)

    def count(self, topic: str) -> int:
        """As declared or found; an estimate for what is made of packets."""
        return self._counts[absolute(topic)]

    def _read(self, topics: Iterable[str], heads: bool) -> Iterator[Stored | Reading]:
        known = {topic for topic in map(absolute, topics) if topic in self.kinds}
        return publish(self._source, self._drivers, known, self._losses, heads)

    def messages(self, topics: Iterable[str]) -> Iterator[Record]:
        """In order of arrival."""
        for item in self._read(topics, heads=False):
            if isinstance(item, Reading):
                message = item.driver.message(item.content)
            else:
                message = self._source.decoders[item.topic].message(item.data)
            yield Record(item.topic, item.arrival_ns, message)

    def first(self, topic: str) -> Any:
        """The topic's first readable message, or None."""
        return next((record.message for record in self.messages([topic]) if record.message), None)

    def stamps(self, topics: Iterable[str]) -> Iterator[tuple[str, int, int]]:
        """Topic, arrival and header stamp of each message, without reading the rest of it."""
        for item in self._read(topics, heads=True):
            if isinstance(item, Reading):
                yield item.topic, item.arrival_ns, item.content.stamp_ns
            elif (stamp_ns := self._source.decoders[item.topic].stamp(item.data)) is not None:
                yield item.topic, item.arrival_ns, stamp_ns

    def static_tree(self) -> StaticTree:
        tree = StaticTree()
        topics = [topic for topic in self.topics("TFMessage") if topic.endswith("tf_static")]
        for _, _, message in self.messages(topics):
            if message is not None:
                tree.add(message)
        for driver in self._drivers:
            for frame, sensor_from_frame in driver.mountings.items():
                tree.join(SENSOR_FRAME, frame, sensor_from_frame)
        return tree


def choose(bag: Bag, what: str, candidates: list[str], asked: str, how: str) -> str:
    """The topic asked for, or the only candidate, or "" if there is none."""
    listing = ", ".join(candidates) or "none"
    if asked:
        for topic in candidates:
            if topic.strip("/") == asked.strip("/"):
                return topic
        raise InputError(f"{bag.path} has no {what} topic {asked}; it has: {listing}")
    if len(candidates) > 1:
        raise InputError(f"{bag.path} has several {what} topics ({listing}); choose one with {how}")
    return candidates[0] if candidates else ""
