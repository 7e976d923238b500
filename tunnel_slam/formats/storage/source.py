"""What a bag and a packet capture have in common."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from tunnel_slam.formats.storage.part import Bytes
from tunnel_slam.formats.storage.serialisation import Decoder


class Stored(NamedTuple):
    topic: str
    arrival_ns: int
    data: Bytes


class Source(Protocol):
    kinds: dict[str, str]
    decoders: dict[str, Decoder]  # of the topics that hold ROS messages
    found: Counter[str]  # messages that are there
    counts: Counter[str]  # and that should be
    span_ns: tuple[int, int]

    @property
    def description(self) -> str: ...

    def read(self, topics: Collection[str], head: int | None = None) -> Iterator[Stored]:
        """In order of arrival. With `head`, a message may end after that many bytes."""

    def packet(self, topic: str, data: Bytes) -> Bytes:
        """The UDP payload in a message of raw packets."""
