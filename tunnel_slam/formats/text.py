"""Tables of numbers, as programs, spreadsheets and people write them."""

import re
from dataclasses import dataclass
from pathlib import Path

from tunnel_slam.errors import InputError

LARGEST_FILE = 500_000_000  # bytes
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
    header: list[str]  # the lower-case cells of the last line before the numbers
    rows: list[list[str]]  # numbers, kept as text so that stamps lose no digit
    lines: list[int]


def _cells(line: str) -> list[str]:
    """A comma is a decimal mark wherever something else separates the cells."""
    line = line.replace("\u2212", "-").strip()
    separator = next((mark for mark in ";|\t" if mark in line), None)
    if separator is None and "," in line and not re.search(r"[\d\"]\s+[-+\d\"]", line):
        separator = ","
    parts = (
        re.findall(r'"[^"]*"|[^,]+|(?<=,)(?=,)', line)
        if separator == ","
        else line.split(separator)
    )
    return [part.strip().strip("\"'").strip().replace(",", ".") for part in parts]


def read_table(path: Path) -> Table:
    """Titles above the numbers, comments, and empty rows and edge columns are passed over."""
    header: list[str] = []
    rows: list[list[str]] = []
    lines = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        comment = line.lstrip().startswith(("#", "%"))
        cells = _cells(line.lstrip("#% ") if comment else line.partition("#")[0])
        filled = [index for index, cell in enumerate(cells) if cell]
        if not filled:
            continue
        cells = cells[filled[0] : filled[-1] + 1]
        odd = next((cell for cell in cells if not NUMBER.fullmatch(cell)), None)
        named = [cell.lower() for cell in cells]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        if not rows and (comment or numbers < 2 or 2 * numbers < len(cells)):
            header = named if len(named) >= 3 else header
        elif comment or named == header:
            continue
        elif odd is not None:
            raise InputError(f"{path}, line {number}: {odd[:40]!r} is not a number")
        elif rows and len(cells) != len(rows[0]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} values, but {len(rows[0])} above"
            )
        else:
            rows.append(cells)
            lines.append(number)
    if not rows:
        raise InputError(f"{path} has no rows of numbers")
    return Table(header, rows, lines)
