"""Which columns of a table hold the time, the position and the orientation."""

from dataclasses import dataclass, field, replace

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.cells import MOMENT, PLAIN, is_missing, is_when, plain_numbers
from tunnel_slam.formats.headers import Name, name_of
from tunnel_slam.formats.text import Table
from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly

METRES = {"m": 1.0, "mm": 0.001, "cm": 0.01, "ft": 0.3048, "usft": 1200 / 3937}
POLAR = ("hz", "zenith", "slope")
PLACES = (
    ("east", "north", "height"),
    ("east", "north", "z"),
    ("x", "y", "z"),
    ("x", "y", "height"),
    POLAR,
)


@dataclass(frozen=True)
class Columns:
    time: list[int]  # none, one, or two that make a time together
    place: list[int]  # x, y, z; if polar, Hz, zenith angle and slope distance
    quaternion: list[int] = field(default_factory=list)
    polar: bool = False
    reflector: int | None = None  # its height above the point
    units: dict[int, str] = field(default_factory=dict)

    def metres(self, column: int) -> float:
        """A column without a unit has that of the other coordinates."""
        stated = (self.units.get(index, "") for index in (column, *self.place))
        return METRES[next((unit for unit in stated if unit in METRES), "m")]

    @property
    def time_unit(self) -> str:
        return self.units.get(self.time[0], "")


@dataclass(frozen=True)
class _Contents:
    """What a sample of the rows shows of each column."""

    dates: list[int]
    clocks: list[int]  # times of day, with or without a date
    numbers: dict[int, Array]

    @classmethod
    def of(cls, table: Table) -> "_Contents":
        found, rows = cls([], [], {}), evenly(np.arange(len(table.rows)), 500)
        for index in range(table.width):
            cells = [table.rows[row][index] for row in rows]
            cells = [cell for cell in cells if not is_missing(cell)]
            numbers = np.array(list(filter(PLAIN.fullmatch, plain_numbers(cells))), float)
            if 2 * len(numbers) > len(cells):
                found.numbers[index] = numbers[np.abs(numbers) < 1e30]
            elif 2 * sum(map(is_when, cells)) > len(cells):
                (found.clocks if any(map(MOMENT.fullmatch, cells)) else found.dates).append(index)
        return found

    def whole(self, index: int) -> bool:
        return not (self.numbers[index] % 1).any()

    def runs(self, index: int) -> bool:
        """It mostly rises, or mostly falls, as times do."""
        steps = np.sign(np.diff(self.numbers[index]))
        return bool(abs(steps.sum()) > 0.7 * len(steps))

    def counts(self, index: int) -> bool:
        """It looks like point numbers, not like times."""
        return self.whole(index) and self.numbers[index].max(initial=0) < 1e8

    def is_code(self, index: int) -> bool:
        return self.counts(index) and not self.runs(index)

    def may_be_polar(self, place: list[int]) -> bool:
        hz, zenith, slope = (self.numbers[index] for index in place)
        if not (len(hz) and zenith.any() and len(slope)):
            return False
        sane = np.abs(hz).max() <= 400 and slope.min() >= 0 and 0 < slope.max() < 10_000
        return bool(sane and 45 < np.median(zenith[zenith != 0]) < 150)

    @property
    def written_time(self) -> list[int]:
        return self.dates[:1] + self.clocks[:1] if self.clocks else []


def _with_role(table: Table, names: list[Name], role: str) -> list[int]:
    found = [index for index, name in enumerate(names) if name.role == role]
    found = [index for index in found if names[index].spelt_out] or found
    if len(found) > 1 and any(role in place for place in PLACES):
        listing = " and ".join(repr(table.header[index]) for index in found[:2])
        raise InputError(f"{table.path}: {listing} name the same coordinate; rename one")
    return found


def _named(table: Table, contents: _Contents) -> list[Columns]:
    """Empty if the header does not name a position."""
    names = [name_of(cell) for cell in table.header]
    unnamed_numbers = any(index >= len(names) for index in contents.numbers)
    if unnamed_numbers or any(name.role for name in names[table.width :]):
        return []  # the names do not line up with the values
    names = names[: table.width]
    roles = {name.role for name in names}
    if not (place := next((place for place in PLACES if roles >= {*place}), None)):
        return []

    def first(*wanted: str) -> list[int]:
        return [index for role in wanted for index in _with_role(table, names, role)[:1]]

    units = {index: name.unit or table.units[index] for index, name in enumerate(names)}
    time = [index for index in first("stamp", "time", "date") if index in contents.numbers]
    time = [index for index in time if len(set(contents.numbers[index])) > 1] or time
    if time and first("fraction") and contents.whole(time[0]):
        time = time[:1] + first("fraction")
    elif contents.clocks and not (
        time and names[time[0]].role != "date" and contents.runs(time[0])
    ):
        time = contents.written_time
    elif time := time[:1]:
        rostopic = any(cell.startswith("field.") for cell in table.header)
        units[time[0]] = "ns" if rostopic and contents.whole(time[0]) else units[time[0]]
    turn = first("qx", "qy", "qz", "qw")
    reflector = next(iter(first("reflector")), None) if place == POLAR else None
    named = Columns(time, first(*place), turn * (len(turn) == 4), place == POLAR, reflector, units)
    spare = [i for i in contents.numbers if not names[i].role and not contents.counts(i)]
    unnamed_times = [] if time else [index for index in spare if contents.runs(index)][:1]
    return [replace(named, time=[index]) for index in unnamed_times] + [named]


def _unnamed(contents: _Contents) -> list[Columns]:
    numeric, time = list(contents.numbers), contents.written_time
    needed = 3 if time else 4
    while needed < len(numeric) < needed + 4 and contents.is_code(numeric[-1]):
        numeric = numeric[:-1]
    if numbered := len(numeric) in (needed + 1, needed + 5) and contents.counts(numeric[0]):
        numeric = numeric[1:]
    if len(numeric) == 3 or (time and len(numeric) == 7):
        found = [Columns(time, numeric[:3], numeric[3:])]
    elif not time and len(numeric) == 8:
        found = [Columns(numeric[:1], numeric[1:4], numeric[4:])]
    elif not time and len(numeric) == 4:
        found = [Columns(numeric[:1], numeric[1:])]
        if contents.runs(numeric[3]):
            last = Columns(numeric[3:], numeric[:3])
            log = numbered and contents.may_be_polar(last.place)
            clock_like = contents.numbers[numeric[3]].min() > 1e8 or not contents.runs(numeric[0])
            found.insert(0 if log or clock_like else 1, last)
        if contents.counts(numeric[0]):
            found.append(Columns([], numeric[1:]))
    else:
        return []
    layouts = []
    for plain in found:
        polar = [replace(plain, polar=True)] * contents.may_be_polar(plain.place)
        tracking_log = numbered and plain.time > plain.place
        layouts += [*polar, plain] if tracking_log else [plain, *polar]
    return layouts


def find_columns(table: Table) -> list[Columns]:
    """The layouts that the table may have, the likeliest first."""
    contents = _Contents.of(table)
    if layouts := _named(table, contents):
        return layouts
    roles = {name_of(cell).role for cell in table.header}
    if (
        roles & {"east", "north", "x", "y"}
        and not roles & {"height", "z"}
        and (len(contents.numbers) < 4 - bool(contents.clocks) + ("id" in roles))
    ):
        raise InputError(f"{table.path} has no column of heights")
    split_up = table.separator == "," and all(map(contents.whole, contents.numbers))
    if (
        split_up
        and table.width == 8
        and any(v.max(initial=0) > 1 for v in [*contents.numbers.values()][4:])
    ):
        raise InputError(f"{table.path} has commas in and between numbers; save it with semicolons")
    if layouts := _unnamed(contents):
        return layouts
    raise InputError(
        f"{table.path} has {table.width} columns; expected 'time x y z', "
        "'time x y z qx qy qz qw', or a header that names them"
    )
