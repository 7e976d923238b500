"""Tables of numbers, as programs, spreadsheets and people write them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.cells import (
    PLAIN,
    is_missing,
    is_value,
    plain_numbers,
)
from tunnel_slam.formats.headers import known_names, unit_of
from tunnel_slam.formats.rows import COMMENT, cells_of, is_row, separator_of
from tunnel_slam.geometry import Array

LARGEST_FILE, LARGEST_CLOUD_FILE = 500_000_000, 2_000_000_000  # bytes
HEAD_LINES, BLOCK_LINES = 200, 5000
LONGEST_LINE, MOST_ROWS = 10_000, 5_000_000


@contextmanager
def _opened(path: Path, largest: int) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > largest:
            raise InputError(f"{path} is larger than the limit of {largest // 10**6} MB for text")
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_text(path: Path) -> str:
    with _opened(path, LARGEST_FILE) as file:
        return file.read()


def _lines(path: Path, largest: int) -> Iterator[str]:
    with _opened(path, largest) as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE or "\0" in line:
                raise InputError(f"{path}, line {number}: not a row of a table in UTF-8")
            yield line


def read_lines(path: Path) -> list[str]:
    lines = list(islice(_lines(path, LARGEST_FILE), MOST_ROWS + 1))
    if len(lines) > MOST_ROWS:
        raise InputError(f"{path} has more than the limit of {MOST_ROWS} lines")
    return lines


def _filled_width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


class Table:
    """Titles, comments, totals, and empty rows and edge columns are passed over."""

    def __init__(self, path: Path, head: list[str]) -> None:
        """`head` is the file's first lines, which show the layout."""
        self.path = path
        self.rows: list[list[str]] = []
        self.lines: list[int] = []
        self.remarks = 0  # rows that hold a time or a number, but no other value
        self.separator = separator_of([line for line in head if not COMMENT.match(line)][-40:])
        split = [cells_of(line, self.separator) for line in head]
        data = [
            index
            for index, cells in enumerate(split)
            if not COMMENT.match(head[index]) and is_row(cells)
        ]
        if not data:
            raise InputError(f"{path} has no rows of numbers")
        usual = Counter(sum(map(is_value, split[index])) for index in data).most_common(1)[0][0]
        full = [index for index in data if sum(map(is_value, split[index])) == usual]
        header, self._first = self._find_header(head, split, full[len(full) // 2])
        if not header:  # a title may hold numbers, but not as many as a row
            wordless = (i for i in data if all(is_value(c) or is_missing(c) for c in split[i]))
            self._first = min(full[0], next(wordless, full[0]))
        body = [split[index] for index in full if index >= self._first]
        self._margin = min(next(i for i, cell in enumerate(row) if cell) for row in body)
        end = Counter(map(_filled_width, body)).most_common(1)[0][0]
        self._least = max(i + 1 for i, cell in enumerate(body[0]) if is_value(cell)) - self._margin
        if self.separator and len(header) == len(body[0]):
            end = max(end, _filled_width(header))
            header = header[self._margin : end]
        else:
            header = header[: _filled_width(header)]
        self.header = [cell.lower() for cell in header]
        self.width = end - self._margin
        below = split[self._first] if header else []
        units = [unit_of(cell) for cell in below[self._margin :]] + [""] * self.width
        self.units = [""] * self.width if is_row(below) else units[: self.width]

    def _find_header(
        self, head: list[str], split: list[list[str]], before: int
    ) -> tuple[list[str], int]:
        """The line that names most columns, and the index of the line after it."""
        best, found = 2, (list[str](), 0)
        for index, cells in enumerate(split[:before]):
            if is_row(cells):
                continue
            line, width = head[index].lstrip("#%/ ").strip(), _filled_width(split[before])
            others = (re.split(gap, line) for gap in (r"\s{2,}|\t", r"\s*[,;]\s*", r"\s+"))
            separated = self.separator and self.separator in line
            if not separated or _filled_width(cells) > len(split[before]):
                known = [cell for cell in cells if known_names([cell])]
                cells = next((row for row in (cells, *others, known) if len(row) == width), cells)
            if (count := known_names(cells)) > best:
                best, found = count, (cells, index + 1)
        return found

    def add(self, number: int, line: str, last: bool = False) -> None:
        """The `last` line may be cut short."""
        if number <= self._first or COMMENT.match(line):
            return
        row = (cells := cells_of(line, self.separator))[self._margin :]
        if not is_row(cells):
            self.remarks += any(map(is_value, row[:1]))
            return
        short = len(row) < self._least
        if short and ((last and not line.endswith("\n")) or not all(map(is_value, row[-1:]))):
            return  # or it ends in a remark such as "lost lock"
        if short or (len(self.header) <= self.width and any(map(is_value, row[self.width :][:1]))):
            raise InputError(
                f"{self.path}, line {number}: {_filled_width(row)} values, but {self.width} in "
                "the other rows"
            )
        self.rows.append((row + [""] * self.width)[: self.width])
        self.lines.append(number)

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def numbers(self, columns: Sequence[int]) -> list[list[str]]:
        """These columns, kept as text so that stamps lose no digit. A missing value is "nan"."""
        sample, picked = self.rows[:HEAD_LINES], []
        for index in columns:
            others = (row[i] for row in sample for i in range(self.width) if i != index)
            beside = "".join(cell for cell in others if PLAIN.fullmatch(cell.replace(",", ".")))
            cells = plain_numbers(self.column(index), beside)
            for row in (row for row, cell in enumerate(cells) if not PLAIN.fullmatch(cell)):
                if sum(not is_value(self.rows[row][i]) for i in columns) < 2:  # else a remark
                    raise InputError(
                        f"{self.path}, line {self.lines[row]}: {cells[row][:40]!r} is not a number"
                    )
                cells[row] = "nan"
            picked.append(cells)
        return picked

    def values(self, columns: Sequence[int]) -> Array:
        return np.array(self.numbers(columns), float).T


def _head(lines: Iterator[str]) -> list[str]:
    """The first lines, up to a good number that may be rows."""
    head, rows = [], 0
    for line in islice(lines, BLOCK_LINES):
        head.append(line)
        rows += not COMMENT.match(line) and len(re.findall(r"\d+", line)) > 2
        if rows == HEAD_LINES:
            break
    return head


def table_of(path: Path, lines: list[str]) -> Table:
    table = Table(path, _head(iter(lines)))
    for number, line in enumerate(lines, 1):
        table.add(number, line, number == len(lines))
    if not table.rows:
        raise InputError(f"{path} has no rows of numbers")
    return table


def read_table(path: Path) -> Table:
    return table_of(path, read_lines(path))


def _plain_rows(lines: list[str], table: Table) -> Array | None:
    """A block as programs write it, which numpy reads much faster than `Table`."""
    with suppress(ValueError):
        if lines[0].strip():
            rows = np.loadtxt(lines, float, None, table.separator or None, ndmin=2)
            return rows if rows.shape[1] == table.width else None
    return None


def read_columns(path: Path, choose: Callable[[Table], list[int]]) -> Array:
    """The chosen columns of a long table, which is never held as text all at once."""
    lines = _lines(path, LARGEST_CLOUD_FILE)
    table, blocks, number = Table(path, head := _head(lines)), [], 0
    columns = None
    for block in chain([head], iter(lambda: list(islice(lines, BLOCK_LINES)), [])):
        if columns and (rows := _plain_rows(block, table)) is not None:
            blocks.append(rows[:, columns])
        else:
            for offset, line in enumerate(block, 1):
                table.add(number + offset, line)
            blocks.append(table.values(columns := columns or choose(table)))
            table.rows, table.lines = [], []
        number += len(block)
    return np.concatenate(blocks)
