"""The CSV tables that a run writes and reads back."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.formats.text import read_text

INSPECTION = "inspection"  # the folder within a run's


def table_text(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([names, *rows])
    return text.getvalue()


def rows_of(table: str) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(table)))


def read_rows(path: Path) -> list[dict[str, str]]:
    return rows_of(read_text(path))


@contextmanager
def as_written(files: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, ArithmeticError, csv.Error, OSError) as error:
        raise InputError(f"{files} is not as `run` wrote it") from error
