"""Leica's own text formats: GSI-8, GSI-16 and the System 1200 report."""

import re
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.polar import from_polar, radians
from tunnel_slam.formats.times import NO_TIME, Times
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS

GSI_LINE = re.compile(r"\s*\*?\d\d[\d.]{4}[-+]\S{8}(\S{8})?\s+\d\d[\d.]{4}[-+]", re.A)
GSI_WORD = re.compile(r"\*?(\d\d)([\d.]{3})([\d.])([-+](?:\S{16}|\S{8}))", re.A)
METRES = {".": 1e-3, "0": 1e-3, "6": 1e-4, "8": 1e-5, "1": 0.3048e-3, "7": 0.3048e-4}
ANGLES = {"2": ("gon", 1e5), "3": ("deg", 1e5), "4": ("dms", 1e5), "5": ("mil", 1e4)}
HZ, ZENITH, SLOPE, LEVEL_DISTANCE, REFLECTOR, INSTRUMENT = 21, 22, 31, 32, 87, 88
TARGET, STATION = (81, 82, 83), (84, 85, 86)
DATE, SECONDS, MINUTE = 17, 18, 19  # DDMMYYYY, YYSSsss and MMDDhhmm
MEASURES = {HZ, ZENITH, SLOPE, LEVEL_DISTANCE, REFLECTOR, INSTRUMENT, *TARGET, *STATION}
REPORT_POINTS = re.compile(r"Point ID\s+([EN])\s+[EN]\s+H\s+Class")


def is_gsi(lines: list[str]) -> bool:
    return any(map(GSI_LINE.match, lines[:50]))


def is_report(lines: list[str]) -> bool:
    return any("System 1200 Data Export" in line for line in lines[:10])


def _words(line: str) -> dict[int, float]:
    """In metres and radians. Words without a measurement, which hold dashes, are left out."""
    words: dict[int, float] = {}
    for text in line.split():
        if not (word := GSI_WORD.fullmatch(text)):
            if re.match(r"(2[12]|31|8[1-8])[\d.]{4}[-+]", text):
                raise ValueError(text)
            continue  # the rest of a name or a remark with a blank in it
        index, _, unit, data = int(word[1]), *word.groups()[1:]
        if index not in {*MEASURES, DATE, SECONDS, MINUTE} or data.endswith("--"):
            continue
        if index in (HZ, ZENITH):
            words[index] = float(radians(np.array(int(data) / ANGLES[unit][1]), ANGLES[unit][0]))
        else:
            words[index] = int(data) * (METRES[unit] if index in MEASURES else 1)
    return words


def _stamp_ns(words: dict[int, float]) -> int:
    """Word 19 alone gives minutes, which is no time for a moving prism."""
    if MINUTE not in words or SECONDS not in words:
        return NO_TIME
    month, day, hour, minute = map(int, re.findall("..", f"{abs(words[MINUTE]):08.0f}"[-8:]))
    year, milliseconds = divmod(int(words[SECONDS]), 10**5)
    year = int(words[DATE] % 10**4) if DATE in words else 2000 + year
    with suppress(ValueError):  # the words may be set to hold something else
        if 1970 < year < 2200 and milliseconds < 60_000:
            start = datetime(year, month, day, hour, minute, tzinfo=timezone.utc)
            return int(start.timestamp()) * SECOND_NS + milliseconds * 10**6
    return NO_TIME


def read_gsi(path: Path, lines: list[str]) -> tuple[Times | None, Array]:
    """Each target's coordinates as stored, or else from its angles and the latest set-up."""
    setup = dict.fromkeys((*STATION, REFLECTOR, INSTRUMENT), 0.0)
    stamps, points = [], []
    for number, line in enumerate(lines, 1):
        try:
            words = _words(line)
        except (ValueError, KeyError) as error:
            if number == len(lines):  # cut short
                break
            raise InputError(f"{path}, line {number}: a GSI word is damaged") from error
        setup |= {index: words[index] for index in setup if index in words}
        if LEVEL_DISTANCE in words and abs(sine := np.sin(words.get(ZENITH, 0.0))) > 1e-6:
            words.setdefault(SLOPE, words[LEVEL_DISTANCE] / abs(sine))
        if words.keys() >= {*TARGET}:
            points.append(np.array([words[index] for index in TARGET]))
        elif words.keys() >= {HZ, ZENITH, SLOPE}:
            shot = from_polar(*np.array([[words[HZ]], [words[ZENITH]], [words[SLOPE]]]))[0]
            shot[2] += setup[INSTRUMENT] - setup[REFLECTOR]
            points.append(shot + np.array([setup[index] for index in STATION]))
        else:
            continue
        stamps.append(_stamp_ns(words))
    if not points:
        raise InputError(f"{path} has no GSI line with coordinates, or with angles and a distance")
    timed = 2 * stamps.count(NO_TIME) < len(stamps)
    return Times(np.array(stamps, np.int64)) if timed else None, np.array(points)


def read_report(path: Path, lines: list[str]) -> Array:
    """The measured points. The report's angles say the same again, so they are not read."""
    points, order = [], []
    for line in lines:
        if re.match(r"(Point|Station) ID\s", line):
            header = REPORT_POINTS.match(line)
            order = [] if not header else [1, 2, 3] if header[1] == "E" else [2, 1, 3]
        elif order and (row := re.search(r"\s+(-?\d{1,9}\.\d+)" * 3 + r"\s+MEAS\b", line)):
            points.append([float(row[index]) for index in order])
    if not points:
        raise InputError(f"{path} lists no measured point")
    return np.array(points)
