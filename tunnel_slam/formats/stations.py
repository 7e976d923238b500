"""A total station's track of the prism, from a bag or a text file."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats import leica
from tunnel_slam.formats.bags import Bag, bag_parts
from tunnel_slam.formats.cells import SEXAGESIMAL
from tunnel_slam.formats.columns import METRES, Columns, find_columns
from tunnel_slam.formats.fixes import FARTHEST, PrismTrack, in_metres, track_of
from tunnel_slam.formats.polar import FULL_CIRCLE, from_polar, possible_units, radians
from tunnel_slam.formats.prism_topic import read_prism_topic
from tunnel_slam.formats.text import Table, read_lines, table_of
from tunnel_slam.formats.times import Times, read_times
from tunnel_slam.geometry import Array

__all__ = ["PrismTrack", "read_prism_track"]


def _places(table: Table, columns: Columns, angles: str) -> Iterator[tuple[Array, str, bool]]:
    """Positions, how they were read, and whether that is a toss-up."""
    values = table.values(columns.place)
    values[~(np.abs(values) < FARTHEST)] = np.nan
    if not columns.polar:
        yield values * [columns.metres(index) for index in columns.place], "", False
        return
    if not angles and any(map(SEXAGESIMAL.fullmatch, table.column(columns.place[0]))):
        angles = "deg"
    stated = columns.units.get(columns.place[0], "")
    units, favoured = ([angles], True) if angles else possible_units(values, stated)
    for unit in units:
        hz, zenith = radians(values[:, :2], unit).T
        points = from_polar(hz, zenith, values[:, 2])
        if columns.reflector is not None:
            points[:, 2] -= np.nan_to_num(table.values([columns.reflector])[:, 0])
        yield points * columns.metres(columns.place[2]), f"angles in {unit}", not favoured


def _readings(table: Table, columns: Columns, angles: str) -> Iterator[PrismTrack]:
    clocks: list[Times | None] = [None]
    if columns.time:
        clocks = [*read_times(table, columns.time, columns.time_unit)]
    quaternions = table.values(columns.quaternion) if columns.quaternion else None
    for times, (positions, how, toss_up) in product(clocks, _places(table, columns, angles)):
        track = track_of(str(table.path), times, positions, quaternions)
        when = times and (times.label or f"times in column {columns.time[-1] + 1}")
        reading = f"{how or 'coordinates'}, {when or 'no times'}"
        lost = [f"{table.remarks} rows of {table.path} hold no position"] * bool(table.remarks)
        yield replace(track, reading=reading, toss_up=toss_up, warnings=(*lost, *track.warnings))


def _from_table(table: Table, angles: str) -> PrismTrack:
    layouts = find_columns(table)
    if angles and not (layouts := [columns for columns in layouts if columns.polar]):
        raise InputError(f"--angles needs Hz, V and a slope distance, and {table.path} has none")
    readings, faults = [], []
    for columns in layouts:
        try:
            readings += list(_readings(table, columns, angles))
        except InputError as fault:
            faults.append(fault)
    if not readings or (faults and not readings[0].timed):
        raise faults[0]
    return replace(readings[0], alternatives=tuple(readings[1:]))


def _from_text(path: Path, angles: str) -> PrismTrack:
    lines = read_lines(path)
    if leica.is_gsi(lines):
        return track_of(str(path), *leica.read_gsi(path, lines))
    if leica.is_report(lines):
        return track_of(str(path), None, leica.read_report(path, lines))
    return _from_table(table_of(path, lines), angles)


def read_prism_track(
    path: Path, topic: str = "", base: str = "base_link", angles: str = "", unit: str = "m"
) -> PrismTrack:
    """`angles` and `unit` are for a file that does not state its own."""
    for option, value, choices in (("angles", angles, FULL_CIRCLE), ("unit", unit, METRES)):
        if value and value not in choices:
            raise InputError(f"--{option} is one of {', '.join(choices)}, not {value!r}")
    if not bag_parts(path):
        return in_metres(_from_text(path, angles), unit or "m")
    with Bag.open(path) as bag:
        return in_metres(read_prism_topic(bag, topic, base), unit or "m")
