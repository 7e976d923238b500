"""Checks what a cloud file declares, before a library sets memory aside for it."""

import re
import struct
from pathlib import Path

MOST_POINTS = 500_000_000
HEADER_BYTES = 65_536
BEST_LZF, BEST_LAZ = 100, 1000  # times smaller than the plain data
LAS_RECORD_BYTES = 54


def check_count(points: int) -> None:
    if points > MOST_POINTS:
        raise ValueError(f"it declares {points} points, and the limit is {MOST_POINTS}")


def _check_room(points: int, bytes_each: float, room: int) -> None:
    if points * bytes_each > room:
        raise ValueError(f"it declares {points} points, but is too short for them")
    check_count(points)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def check_ply(path: Path) -> None:
    header, size = _start(path).partition(b"end_header")[0], path.stat().st_size
    for count, rest in re.findall(rb"\nelement +\S+ +(\S+)((?:\s+property.*)*)", header):
        if not count.isdigit():
            raise ValueError("its header is damaged")
        _check_room(int(count), max(1, rest.count(b"property")), size)


def check_pcd(path: Path) -> None:
    start, size = _start(path), path.stat().st_size
    if not (data := re.search(rb"^DATA +(ascii|binary|binary_compressed) *\r?\n", start, re.M)):
        raise ValueError("its header is damaged")
    lines = (line.split() for line in start[: data.start()].splitlines())
    header = {words[0]: words[1:] for words in lines if words}
    (width,), (height,) = (map(int, header.get(key, [b"1"])) for key in (b"WIDTH", b"HEIGHT"))
    (points,) = map(int, header.get(b"POINTS", [width * height]))
    sizes = [int(word) for word in header.get(b"SIZE", [4] * 3)]
    counts = [int(word) for word in header.get(b"COUNT", [1] * len(sizes))]
    if len(sizes) != len(counts) or min([points, width, height, *sizes, *counts]) < 0:
        raise ValueError("its header is damaged")
    each = sum(a * b for a, b in zip(sizes, counts, strict=True))
    if data[1] == b"binary_compressed":
        packed, plain = struct.unpack("<II", start[data.end() :][:8].ljust(8))
        _check_room(points, each, plain if packed <= size and plain <= BEST_LZF * packed else 0)
    elif data[1] == b"binary":
        _check_room(points, each, size - data.end())
    else:
        _check_room(points, sum(counts), size)
        with path.open("rb") as file:  # Open3D would fill the missing rows with stale memory
            file.seek(data.end())
            _check_room(points, 1, sum(1 for _ in file))


def check_las(path: Path) -> None:
    start, size = _start(path).ljust(255, b"\0"), path.stat().st_size
    first_point, records, kind, each, points = struct.unpack_from("<IIBHI", start, 96)
    if start[25] >= 4:  # the minor version
        later_records, points = struct.unpack_from("<IQ", start, 243)
        records += later_records
    if not start.startswith(b"LASF") or max(first_point, records * LAS_RECORD_BYTES) > size:
        raise ValueError("its header is damaged")
    _check_room(points, max(each, 20) / (BEST_LAZ if kind & 0x80 else 1), size - first_point)
