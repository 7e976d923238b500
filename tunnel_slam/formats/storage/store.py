"""All files of a bag, as one stream of serialised messages in order of arrival."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tunnel_slam.formats.storage.compression import (
    LONGEST_BLOCK,
    ZSTD_MAGIC,
    inflate_message,
    unpack_file,
)
from tunnel_slam.formats.storage.files import Declared, form_of, is_packed, split_numbers
from tunnel_slam.formats.storage.mcap import McapPart
from tunnel_slam.formats.storage.order import continuous
from tunnel_slam.formats.storage.part import (
    CHANNEL,
    TIME,
    Bytes,
    DamageError,
    Losses,
    Part,
    Payloads,
    absolute,
)
from tunnel_slam.formats.storage.ros1 import Ros1Part
from tunnel_slam.formats.storage.serialisation import Decoder
from tunnel_slam.formats.storage.source import Stored
from tunnel_slam.formats.storage.sqlite import SqlitePart
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS

PARTS: dict[str, type[Part]] = {"mcap": McapPart, "db3": SqlitePart, "bag": Ros1Part}


def open_parts(files: list[Path], losses: Losses, cleanup: ExitStack) -> list[Part]:
    """Those that hold messages, in the order of writing."""
    parts = []
    for file in files:
        plain = file
        if is_packed(file):
            plain = Path(cleanup.enter_context(TemporaryDirectory())) / "unpacked"
            unpack_file(file, plain, losses)
        if kind := PARTS.get(form_of(plain, file.name)):
            parts.append(kind(plain, str(file), losses))
            parts[-1].codecs |= set() if plain == file else {"zstd"}
        else:
            losses.note(f"{file} is not a bag file")
    parts = [part for part in parts if len(part.index)]
    return parts if split_numbers(files) else sorted(parts, key=lambda part: part.index[0, TIME])


def _holds_zstd(part: Part) -> bool:
    """Whether each message is compressed, which only metadata.yaml would say."""
    if any(channel.encoding != "cdr" for channel in part.channels.values()):
        return False
    rows = part.index[:: len(part.index) // 3 + 1]
    return ZSTD_MAGIC in part.read(rows, len(ZSTD_MAGIC))


class Store:
    def __init__(self, path: Path, parts: list[Part], declared: Declared, losses: Losses) -> None:
        self._path, self._parts, self._losses = path, parts, losses
        self._zstd = [_holds_zstd(part) for part in parts]
        self.decoders: dict[str, Decoder] = {}
        in_files: Counter[str] = Counter()
        for part in parts:
            for number, channel in part.channels.items():
                self.decoders.setdefault(absolute(channel.topic), Decoder(channel))
                in_files[absolute(channel.topic)] += part.declared[number]
        self._names = list(self.decoders)
        topics = np.concatenate([self._topic_numbers(part) for part in parts])
        times = continuous(np.concatenate([part.index[:, TIME] for part in parts]), topics)
        self._order = np.argsort(times, kind="stable")
        self._topics, self._times = topics[self._order], times[self._order]
        self._starts = np.cumsum([0, *(len(part.index) for part in parts)])
        self.found = Counter(dict(zip(self._names, np.bincount(topics).tolist(), strict=False)))
        self.counts = declared.counts | in_files | self.found
        self.kinds = {topic: decoder.kind for topic, decoder in self.decoders.items()}
        self.span_ns = int(self._times[0]), int(self._times[-1])
        self._note_absences(declared.duration_ns)

    def _topic_numbers(self, part: Part) -> Array:
        channels, places = np.unique(part.index[:, CHANNEL], return_inverse=True)
        names = (absolute(part.channels[channel].topic) for channel in channels.tolist())
        return np.array([self._names.index(name) for name in names])[places]

    def _note_absences(self, duration_ns: int) -> None:
        seconds = (duration_ns - self.span_ns[1] + self.span_ns[0]) / SECOND_NS
        if self.counts != self.found and seconds >= 0.05:
            self._losses.note(f"{self._path} is {seconds:.1f} s shorter than it declares")
        for topic in self.counts:
            if not self.found[topic]:  # nobody will ask for it
                self._note_shortfall(topic, 0)

    def _note_shortfall(self, topic: str, read: int) -> None:
        if read < (count := self.counts[topic]):
            line = (
                f"only {read:,} of the {count:,} messages on {topic} in {self._path} are readable"
            )
            self._losses.note(line, ("shortfall", topic), count - read)

    @property
    def description(self) -> str:
        words = ["ROS 1 bag" if isinstance(self._parts[0], Ros1Part) else "ROS 2 bag"]
        words += sorted({part.STORAGE for part in self._parts} - {""})
        words += [f"{len(self._parts)} files"] * (len(self._parts) > 1)
        codecs = {"zstd"} if any(self._zstd) else set()
        return ", ".join(words + sorted(codecs.union(*(part.codecs for part in self._parts))))

    def packet(self, topic: str, data: Bytes) -> Bytes:
        return self.decoders[topic].byte_array(data)

    def read(self, topics: Collection[str], head: int | None = None) -> Iterator[Stored]:
        numbers = [number for number, name in enumerate(self._names) if name in topics]
        chosen = np.flatnonzero(np.isin(self._topics, numbers))
        places = self._order[chosen]
        owners = np.searchsorted(self._starts, places, "right") - 1
        left, read = np.bincount(owners).tolist(), Counter[str]()
        readers: dict[int, Payloads] = {}
        for topic in topics:
            self._note_shortfall(topic, self.found[topic])
        with ExitStack() as cleanup:
            for at, owner in zip(chosen, map(int, owners), strict=True):
                if owner not in readers:
                    payloads = self._payloads(owner, places[owners == owner], head)
                    readers[owner] = cleanup.enter_context(closing(payloads))
                data, topic = next(readers[owner], None), self._names[self._topics[at]]
                left[owner] -= 1
                if not left[owner]:  # a bag may have more files than a process may hold open
                    readers[owner].close()
                if data is not None:
                    read[topic] += 1
                    yield Stored(topic, int(self._times[at]), data)
        for topic in topics:
            self._note_shortfall(topic, read[topic])

    def _payloads(self, owner: int, places: Array, head: int | None) -> Payloads:
        part, zstd = self._parts[owner], self._zstd[owner]
        rows = part.index[places - self._starts[owner]]
        try:
            for data in part.read(rows, head + LONGEST_BLOCK["zstd"] if head and zstd else head):
                try:
                    yield inflate_message(data, head) if zstd and data else data
                except DamageError:
                    yield None
        except OSError as error:
            self._losses.note(f"{part.name} cannot be read to its end: {error.strerror}")
