"""Splits the lines of a table into cells, and tells its rows from its other lines."""

import csv
import re
from itertools import islice

from tunnel_slam.formats.cells import MOMENT, SPREADSHEET_ERROR, is_value

COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR})([#%]|//)")
TOTAL = re.compile(
    r"(grand |sub)?totale?s?|sum(me|ma|a)?|gesamt|somm[ae]|mean|average|mittel(wert)?|moyenne"
    r"|media|promedio|m(in|ax)(imum)?|count|anzahl",
    re.I,
)
# Between blanks, a quoted text, a date with its time and a name with its unit are each one cell.
WORD = re.compile(
    rf"\"[^\"]*\"|(?:{MOMENT.pattern})(?!\S)|(?i:(?:point|pt) (?:id|no|name|code)\b\S*)"
    r"|(?i:(?:date|datum|data|fecha) +(?:time|(?:uhr)?zeit|heure|h?ora)\b\S*)"
    r"|\S+(?: [(\[]\S*[)\]])?"
)


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\u2212", "-").strip(" \n\x1a\ufeff")
    if separator and separator in line:
        parts = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    elif re.search(r"[:\"(\[]|[a-zA-Z]{2}", line):
        parts = [word[0] for word in WORD.finditer(line)]
    else:
        return line.rstrip(",;").split()
    return [part.strip().strip("\"'").strip() for part in parts]


def separator_of(lines: list[str]) -> str:
    """Empty for blanks. A comma is a decimal mark wherever something else separates the cells."""

    def rows(mark: str) -> int:
        split = (_split(line, mark) for line in lines if mark in line.strip())
        tight = (
            [cell for cell in row if mark != "," or not re.search(r"^[-+.\d]+\s+[-+\d]", cell)]
            for row in split
        )
        return sum(sum(map(is_value, row)) >= 3 for row in tight)

    counts = {mark: rows(mark) for mark in (";", "|", "\t", ",", "")}
    return next(mark for mark, count in counts.items() if 2 * count >= max(counts.values()))


def cells_of(line: str, separator: str) -> list[str]:
    """A comment may be the header, and its mark may even be the first column's name."""
    if not (comment := COMMENT.match(line)):
        return _split(line.partition(" # ")[0], separator)
    rest = line[comment.end() :]
    return _split("no" + rest if separator and rest.startswith(separator) else rest, separator)


def is_row(cells: list[str]) -> bool:
    first = next(filter(None, cells), "")
    values = islice(filter(is_value, cells), 2)
    return len(list(values)) == 2 and not TOTAL.fullmatch(first.rstrip(":. "))
