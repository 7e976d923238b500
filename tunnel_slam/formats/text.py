"""Tables of numbers, as programs, spreadsheets and people write them."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tunnel_slam.errors import InputError

LARGEST_FILE = 500_000_000  # bytes
LONGEST_LINE = 10_000
MISSING = ("", "-", "n/a", "na", "#n/a", "null")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|[-+]?(nan|inf)", re.I | re.A)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(
                f"{path} is larger than the limit of {LARGEST_FILE // 10**6} MB for text"
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # the lower-case cells of the line that names the columns
    rows: list[list[str]]
    lines: list[int]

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
    """Titles above the numbers, comments, and empty rows and edge columns are passed over."""
    table, margin = Table(path, [], [], []), 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        comment = line.lstrip().startswith(("#", "%"))
        if len(line) > LONGEST_LINE or "\0" in line:
            raise InputError(f"{path}, line {number}: not a row of a table")
        cells = _cells(line.lstrip("#% ") if comment else line.partition(" # ")[0])
        filled = [index for index, cell in enumerate(cells) if cell]
        if not filled:
            continue
        named = [cell.lower() for cell in cells[filled[0] : filled[-1] + 1]]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        if not table.rows and (comment or numbers < 2 or 2 * numbers < len(filled)):
            if len(named) >= 3 and _names_x(named) >= _names_x(table.header):  # not a row of units
                table.header[:], margin = named, filled[0]
        elif not comment and named != table.header:
            margin = margin if table.rows or table.header else filled[0]
            row = cells[margin : filled[-1] + 1]
            if len(row) < len(table.header) <= len(cells) - margin:  # its last cells are empty
                row = cells[margin : margin + len(table.header)]
            if table.rows and len(row) != len(table.rows[0]):
                raise InputError(
                    f"{path}, line {number}: {len(row)} values, but {len(table.rows[0])} above"
                )
            table.rows.append(row)
            table.lines.append(number)
    if not table.rows:
        raise InputError(f"{path} has no rows of numbers")
    return table
