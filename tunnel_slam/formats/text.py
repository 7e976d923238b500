"""Tables of numbers, as programs, spreadsheets and people write them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array

LARGEST_FILE, LARGEST_CLOUD_FILE = 500_000_000, 2_000_000_000  # bytes
BLOCK_LINES = 5000
LONGEST_LINE = 10_000
MISSING = ("", "-", "n/a", "na", "#n/a", "null")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|[-+]?(nan|inf)", re.I | re.A)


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


@dataclass
class Table:
    """Titles above the numbers, comments, and empty rows and edge columns are passed over."""

    path: Path
    header: list[str] = field(default_factory=list)  # lower-case names of the columns
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    width: int = 0
    margin: int = 0

    def add(self, number: int, line: str) -> None:
        comment = line.lstrip().startswith(("#", "%"))
        if len(line) > LONGEST_LINE or "\0" in line:
            raise InputError(f"{self.path}, line {number}: not a row of a table")
        cells = _cells(line.lstrip("#% ") if comment else line.partition(" # ")[0])
        filled = [index for index, cell in enumerate(cells) if cell]
        if not filled:
            return
        named = [cell.lower() for cell in cells[filled[0] : filled[-1] + 1]]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        if not self.width and (comment or numbers < 2 or 2 * numbers < len(filled)):
            if len(named) >= 3 and _names_x(named) >= _names_x(self.header):  # not a row of units
                self.header, self.margin = named, filled[0]
        elif not comment and named != self.header:
            margin = self.margin = self.margin if self.width or self.header else filled[0]
            row = cells[margin : filled[-1] + 1]
            if len(row) < len(self.header) <= len(cells) - margin:  # its last cells are empty
                row = cells[margin : margin + len(self.header)]
            self.width = self.width or len(row)
            if len(row) != self.width:
                raise InputError(
                    f"{self.path}, line {number}: {len(row)} values, but {self.width} above"
                )
            self.rows.append(row)
            self.lines.append(number)

    def numbers(self, columns: Sequence[int]) -> list[list[str]]:
        """These columns, kept as text so that stamps lose no digit. A missing value is "nan"."""
        picked = []
        for line, row in zip(self.lines, self.rows, strict=True):
            cells = ["nan" if row[i].lower() in MISSING else row[i] for i in columns]
            if odd := next((cell for cell in cells if not NUMBER.fullmatch(cell)), None):
                raise InputError(f"{self.path}, line {line}: {odd[:40]!r} is not a number")
            picked.append(cells)
        return picked


def _cells(line: str) -> list[str]:
    """A comma is a decimal mark wherever something else separates the cells."""
    line = line.replace("\u2212", "-").strip(" ")
    separator = next((mark for mark in ";|\t" if mark in line.strip()), None)
    if separator is None and "," in line and not re.search(r"[\d\"]\s+[-+\d\"]", line):
        separator = ","
    parts = (
        line.split()
        if separator is None
        else next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    )
    return [part.strip().strip("\"'").strip().replace(",", ".") for part in parts]


def _names_x(cells: list[str]) -> bool:
    return any(re.match(r"(t?x|e|east|easting)(\b|_)", cell) for cell in cells)


def read_table(path: Path) -> Table:
    table = Table(path)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        table.add(number, line)
    if not table.rows:
        raise InputError(f"{path} has no rows of numbers")
    return table


def _plain_rows(lines: list[str], width: int) -> Array | None:
    """A block as programs write it, which numpy reads much faster than `Table`."""
    separator = next((mark for mark in ";," if mark in lines[0]), None)
    with suppress(ValueError):
        if (
            lines[0].strip()
            and (rows := np.loadtxt(lines, float, None, separator, ndmin=2)).shape[1] == width
        ):
            return rows
    return None


def read_columns(path: Path, choose: Callable[[Table], list[int]]) -> Array:
    """The chosen columns of a long table, which is never held as text all at once."""
    table, blocks, number = Table(path), [], 0
    with _opened(path, LARGEST_CLOUD_FILE) as file:
        lines = iter(partial(file.readline, LONGEST_LINE + 2), "")
        while block := list(islice(lines, BLOCK_LINES if table.width else 1)):
            if table.width and (rows := _plain_rows(block, table.width)) is not None:
                blocks.append(rows[:, choose(table)])
            else:
                for offset, line in enumerate(block, 1):
                    table.add(number + offset, line.rstrip("\n"))
                if table.rows:
                    blocks.append(np.array(table.numbers(choose(table)), float))
                table.rows, table.lines = [], []
            number += len(block)
    if not blocks:
        raise InputError(f"{path} has no rows of numbers")
    return np.concatenate(blocks)
