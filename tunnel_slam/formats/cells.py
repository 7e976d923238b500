"""What a table's cells hold: numbers in any local spelling, dates, or nothing."""

import re
from collections.abc import Sequence

PLAIN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?|[-+]?(nan|inf)", re.I | re.A)
SPREADSHEET_ERROR = r"#(?:[A-ZÄÖÜ¡¿/0]{3,8}[!?]|N/[AD]|NV|#{3,})|Err:\d{3}"
DATE = (
    r"\d{1,4}[-./]\d{1,2}[-./]\d{2,4}|\d{4}[-./]\d{1,2}[-./]\d"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d{1,2},? \d{4}"
)
CLOCK = (
    r"(\d{1,3}):(\d\d)(?::(\d\d))?(?:[.,:](\d{1,12}))?(?:\s?([AaPp])\.?[Mm]\.?)?"
    r"(?:\s?(Z|UTC|GMT|[CEW]ES?T|MES?Z|[ECMP][SD]T|BST)\b)?"
    r"(?:\s?([-+])(\d\d)(?::?(\d\d))?(?![\d.,]))?"
)
MOMENT = re.compile(rf"(?:({DATE})(?:T|_|,? +))?{CLOCK}", re.A)
SEXAGESIMAL = re.compile(r"(\d{1,3})° ?(\d\d?)['\u2032] ?(\d\d?(?:[.,]\d+)?)[\"'\u2033]*", re.A)

_MISSING = re.compile(rf"-*|\*+|\?|n/?a|n\.a\.|null|none|{SPREADSHEET_ERROR}", re.I)
_LOCAL = re.compile(r"[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d{1,3})?\s?(m|s|gon|°)?")
_WHEN = re.compile(f"{MOMENT.pattern}|{DATE}", re.A)
_UNIT = re.compile(r"(?<=\d)\s?(m|s|gon|°)$")
_SPACED = re.compile(r"[-+]?\d{1,3}(['\u2019\s]\d{3})+([.,]\d*)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{other}]\d*)?")
    for mark, other in (",.", ".,")
}


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_when(cell: str) -> bool:
    """A date, a time of day, or both."""
    return bool(_WHEN.fullmatch(cell))


def is_value(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in (PLAIN, _LOCAL, _WHEN, SEXAGESIMAL))


def _groups_thousands(mark: str, column: Sequence[str], beside: str) -> bool:
    """Whether 1,234 (or 1.234) is over a thousand. `beside` is the other columns' text."""
    other = "." if mark == "," else ","
    marked = [cell for cell in column if mark in cell]
    if not marked or not all(map(_GROUPED[mark].fullmatch, marked)):
        return False
    if any(other in cell or cell.count(mark) > 1 for cell in marked):
        return True
    whole = any(cell.lstrip("-").isdigit() for cell in column) and other not in "".join(column)
    return whole and other in beside and mark not in beside


def plain_numbers(column: Sequence[str], beside: str = "") -> list[str]:
    """The cells as programs spell numbers. A missing value is "nan"; other text stays as it is."""
    if "," not in beside and all(map(PLAIN.fullmatch, column)):
        return list(column)
    bare = [_UNIT.sub("", cell) for cell in column]
    thousands = next((mark for mark in ",." if _groups_thousands(mark, bare, beside)), "")

    def plain(cell: str, number: str) -> str:
        if _SPACED.fullmatch(number):
            number = re.sub(r"['\u2019\s]", "", number)
        elif angle := SEXAGESIMAL.fullmatch(cell):
            parts = (float(part.replace(",", ".")) for part in angle.groups())
            return repr(sum(part / 60**place for place, part in enumerate(parts)))
        number = number.replace(thousands, "").replace(",", ".")
        return number if PLAIN.fullmatch(number) else "nan" if is_missing(cell) else cell

    return list(map(plain, column, bare))
