"""A table's times: counts of seconds or finer units, dates, times of day and serial days."""

from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.cells import MOMENT, is_missing, is_when
from tunnel_slam.formats.text import Table
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS

NO_TIME = np.iinfo(np.int64).min
LATEST_NS = 9 * 10**18  # in the year 2255
HOUR_NS, DAY_NS = 3600 * SECOND_NS, 86_400 * SECOND_NS
UNIT_NS = {"min": 60 * SECOND_NS, "s": SECOND_NS, "ms": 10**6, "us": 10**3, "ns": 1}
UNIX_SERIAL_DAY = 25_569  # spreadsheets count days from 1899-12-30
ZONE_HOURS = {"WEST": 1, "BST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3}
ZONE_HOURS |= {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7}
ZONE_HOURS |= {"PST": -8}
CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
DATE_ORDERS = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
}


class Times(NamedTuple):
    """One way to read a column. Times without a zone count as UTC."""

    stamps_ns: Array  # NO_TIME where a row has none
    label: str = ""
    period_ns: int = 0  # if set, the stamps are known only up to a multiple of it, such as a day


@lru_cache(maxsize=256)
def _midnight_ns(text: str, order: str) -> int | None:
    words = " ".join(text.translate(str.maketrans("-./,", "    ")).split())
    for form in (*CLEAR_DATES, *DATE_ORDERS[order]):
        with suppress(ValueError):
            days = (datetime.strptime(words, form).date() - date(1970, 1, 1)).days
            return days * DAY_NS if abs(days * DAY_NS) < LATEST_NS else None
    return None


def _moment_ns(cell: str, order: str) -> int | None:
    if not (found := MOMENT.fullmatch(cell)):
        return None
    day, hours, minutes, seconds, fraction, half, zone, sign, *east = found.groups("")
    if fraction and not seconds:  # mm:ss.f, as a spreadsheet shows a time with a fraction
        hours, minutes, seconds = "0", hours, minutes
    hour = int(hours) % 12 + 12 * (half in "Pp") if half else int(hours)
    ahead = int(sign + "1") * (60 * int(east[0] or 0) + int(east[1] or 0))
    minute = 60 * (hour - ZONE_HOURS.get(zone, 0)) + int(minutes) - ahead
    if (midnight := _midnight_ns(day, order) if day else 0) is None:
        return None
    return (
        midnight + (60 * minute + int(seconds or 0)) * SECOND_NS + int(fraction.ljust(9, "0")[:9])
    )


def _unwrapped(stamps_ns: Array, period_ns: int) -> Array:
    """Across midnight. Rounding only the steps keeps every nanosecond."""
    known = np.flatnonzero(stamps_ns != NO_TIME)
    wraps = np.trunc(np.diff(stamps_ns[known]) / (0.75 * period_ns)).clip(-1, 1).cumsum()
    result = stamps_ns.copy()
    result[known[1:]] -= wraps.clip(-1000, 1000).astype(np.int64) * period_ns
    return result


def _written_times(table: Table, cells: list[str]) -> list[Times]:
    first = next(filter(None, map(MOMENT.fullmatch, cells)), None)
    readings: list[Times] = []
    for order in list(DATE_ORDERS)[: 2 if first and first[1] and "." not in first[1] else 1]:
        stamps = [NO_TIME if is_missing(cell) else _moment_ns(cell, order) for cell in cells]
        if None in stamps:
            row = stamps.index(None)
        elif not readings or stamps != readings[0].stamps_ns.tolist():
            readings.append(Times(np.array(stamps, np.int64), f"dates with the {order}"))
    if not readings:
        raise InputError(
            f"{table.path}, line {table.lines[row]}: {cells[row][:40]!r} is not a time"
        )
    if first and not first[1]:
        period = HOUR_NS if first[5] and not first[4] else DAY_NS
        return [Times(_unwrapped(readings[0].stamps_ns, period), period_ns=period)]
    # Across midnight, the wrong order makes a month of one night.
    spans = [np.ptp(r.stamps_ns[r.stamps_ns != NO_TIME] / DAY_NS) if first else 0 for r in readings]
    readings = [r for r, span in zip(readings, spans, strict=True) if span < min(spans) + 20]
    return readings if len(readings) > 1 else [Times(readings[0].stamps_ns)]


def _scaled(cells: list[str], unit_ns: int, origin: int = 0) -> Array:
    exact = ((Decimal(cell) - origin) * unit_ns for cell in cells)
    stamps = [round(ns) if ns.is_finite() and abs(ns) < LATEST_NS else NO_TIME for ns in exact]
    return np.array(stamps, np.int64)


def _counted_times(table: Table, cells: list[str], unit: str) -> list[Times]:
    values = np.array(cells, float)
    values = np.unique(values[np.abs(values) < LATEST_NS])
    if not len(values):
        raise InputError(f"{table.path} holds no time, or only values too large for one")
    middle = abs(values[len(values) // 2])
    step = float(np.median(np.diff(values))) if len(values) > 2 else 1.0
    if not unit and 20_000 < middle < 80_000 and step < 0.004 and values[-1] - values[1] < 2:
        return [Times(_scaled(cells, DAY_NS, UNIX_SERIAL_DAY))]
    if not unit and values[0] >= 0 and values[-1] <= 1 and 1e-7 < step < 0.001 and len(values) > 9:
        return [Times(_unwrapped(_scaled(cells, DAY_NS), DAY_NS), period_ns=DAY_NS)]
    # Seconds, unless that would be centuries ahead: then a finer unit of the Unix epoch.
    coarsest = UNIT_NS.get(unit, SECOND_NS)
    unit_ns = next(ns for ns in UNIT_NS.values() if ns <= coarsest and middle * ns < LATEST_NS)
    stamps = _scaled(cells, unit_ns)
    if unit_ns == SECOND_NS and values[0] >= 0 and 86_000 < values[-1] <= 86_400:
        stamps = _unwrapped(stamps, DAY_NS)
    finer = [name for name in ("ms", "us", "ns") if 0.005 < step * UNIT_NS[name] / SECOND_NS < 5]
    if unit or not finer or UNIT_NS[finer[0]] >= unit_ns or (values % 1).any():
        return [Times(stamps)]
    return [Times(stamps), Times(_scaled(cells, UNIT_NS[finer[0]]), f"times in {finer[0]}")]


def read_times(table: Table, columns: list[int], unit: str = "") -> list[Times]:
    """The readings of a time, or of a date and a time, or of seconds and nanoseconds."""
    cells = table.column(columns[-1])
    if any(map(is_when, cells[:50])):
        if len(columns) == 2 and any(map(is_when, days := table.column(columns[0]))):
            dates = (day.removesuffix(" 00:00:00") for day in days)
            cells = [
                "" if is_missing(d) or is_missing(c) else f"{d} {c}"
                for d, c in zip(dates, cells, strict=True)
            ]
        return _written_times(table, cells)
    counts = table.numbers(columns)
    if len(columns) == 2:
        seconds, fraction = _scaled(counts[0], SECOND_NS), _scaled(counts[1], 1)
        return [Times(np.where(np.minimum(seconds, fraction) < 0, NO_TIME, seconds + fraction))]
    return _counted_times(table, counts[0], unit)
