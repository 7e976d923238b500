"""The tables of a ROS 2 bag in an SQLite file."""

from collections.abc import Iterator
from contextlib import suppress

from tunnel_slam.formats.storage import sqlite_pages
from tunnel_slam.formats.storage.part import (
    BLOCK,
    LONGEST_TEXT,
    OFFSET,
    Bytes,
    Channel,
    DamageError,
    Part,
    Payloads,
    text_of,
)
from tunnel_slam.formats.storage.sqlite_pages import (
    FLAWS,
    Cell,
    Pages,
    columns,
    has_open_journal,
    log_of,
    read_log,
)
from tunnel_slam.geometry import Array

SCHEMA_ROOT = 1


def _table(pages: Pages, root: int) -> Iterator[tuple[int, list[int | str]]]:
    """The readable rows of a small table, with their keys."""
    for number, page in pages.leaves(root):
        for at in pages.places(number, page) if page else ():
            with suppress(*FLAWS):
                cell = pages.cell(page or b"", at)
                content = pages.content(cell, min(cell.size, LONGEST_TEXT))
                values = columns(content, cell.size)
                yield cell.key, [v if isinstance(v, int) else text_of(content[v]) for v in values]


def _message(cell: Cell) -> tuple[int, int, slice]:
    match columns(cell.local, cell.size):
        case [_, int(channel), int(time_ns), slice() as data]:
            return time_ns, channel, data
    raise DamageError


class SqlitePart(Part):
    STORAGE, MAGIC = "sqlite3", sqlite_pages.MAGIC

    def _scan(self) -> str:
        self._log = read_log(self.path)
        if self._log.unfinished:
            self._losses.note(
                f"{log_of(self.path)} ends in {self._log.unfinished:,} bytes of an unfinished write"
            )
        try:
            with Pages.open(self.path, self._log) as pages:
                flawed = self._index(pages, self._read_topics(pages))
        except (*FLAWS, KeyError):
            self._losses.note(f"{self.name} has no readable tables of topics and messages")
            return ""
        last = min(pages.count, pages.declared or pages.count)
        if within := sorted(number for number in flawed if number <= last):
            first = max(0, within[0] - 1) * pages.size
            self._losses.damage(self.name, first, len(within), len(within) * pages.size)
        if pages.declared > pages.count:
            missing = pages.declared * pages.size - self.path.stat().st_size
            return f"{missing:,} bytes are missing"
        is_torn = len(within) < len(flawed) or 0 < pages.declared < pages.count
        return "a write was left unfinished" * (is_torn or has_open_journal(self.path))

    def _read_topics(self, pages: Pages) -> int:
        """Returns the root page of the messages."""
        roots = {
            row[1]: row[3]
            for _, row in _table(pages, SCHEMA_ROOT)
            if len(row) == 5 and isinstance(row[3], int) and 0 < row[3] < 2**32
        }
        definitions = {
            row[1]: str(row[3])
            for _, row in _table(pages, roots.get("message_definitions", 0))
            if len(row) > 3 and row[2] == "ros2msg"
        }
        for key, row in _table(pages, roots["topics"]):
            if len(row) > 3:
                topic, name, encoding = map(str, row[1:4])
                self.channels[key] = Channel(topic, name, encoding, definitions.get(name, ""))
        return roots["messages"]

    def _index(self, pages: Pages, root: int) -> set[int]:
        """Returns the flawed pages. A bag only grows, so lost leaves lie between their peers."""
        self._last_key = -1
        flawed: set[int] = set()
        before, broken = root, False
        for number, page in pages.leaves(root):
            if page is None:
                flawed.add(number)
                broken = True
                continue
            if broken:
                self._salvage(pages, before + 1, number)
            if not self._index_leaf(pages, number, page):
                flawed.add(number)
            before, broken = number, False
        if broken or pages.declared != pages.count:
            self._salvage(pages, before + 1, pages.count + 1)
        return flawed

    def _salvage(self, pages: Pages, start: int, end: int) -> None:
        for number, page in pages.loose_leaves(start, end):
            self._index_leaf(pages, number, page, self._last_key)

    def _index_leaf(self, pages: Pages, number: int, page: bytes, after_key: int = -1) -> bool:
        """Whether all of it is sound."""
        try:
            places = pages.places(number, page)
        except FLAWS:
            return False
        sound = True
        for at in places:
            try:
                cell = pages.cell(page, at)
                time_ns, channel, _ = _message(cell)
            except FLAWS:
                sound = False
                continue
            if cell.key > after_key:
                self._rows.extend((time_ns, channel, number, at))
                self._last_key = cell.key
        return sound

    def read(self, rows: Array, head: int | None) -> Payloads:
        with Pages.open(self.path, self._log) as pages:
            for row in rows:
                yield self._payload(pages, int(row[BLOCK]), int(row[OFFSET]), head)

    @staticmethod
    def _payload(pages: Pages, number: int, at: int, head: int | None) -> Bytes | None:
        try:
            cell = pages.cell(pages.run(number), at)
            data = _message(cell)[2]
            return pages.content(cell, min(data.stop, data.start + (head or data.stop)))[data]
        except FLAWS:
            return None
