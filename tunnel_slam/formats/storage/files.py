"""Which files make up a recording, and what its metadata.yaml declares."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import yaml
from natsort import natsorted

from tunnel_slam.errors import InputError
from tunnel_slam.formats.storage import pcap
from tunnel_slam.formats.storage.compression import ZSTD_MAGIC
from tunnel_slam.formats.storage.mcap import McapPart
from tunnel_slam.formats.storage.part import LONGEST_TEXT, Losses, absolute
from tunnel_slam.formats.storage.ros1 import Ros1Part
from tunnel_slam.formats.storage.sqlite import SqlitePart

METADATA = "metadata.yaml"
FORMS: dict[str, bytes | tuple[bytes, ...]] = {
    "mcap": McapPart.MAGIC,
    "db3": SqlitePart.MAGIC,
    "bag": Ros1Part.MAGIC,
    "pcap": pcap.MAGICS,
}
SUFFIX = re.compile(r"\.(mcap|db3|bag|pcap)(?:ng|\.active)?(\.zstd?)?$", re.IGNORECASE)
NUMBERED = re.compile(r"(.*)_(\d{1,6})")


class Declared(NamedTuple):
    files: list[str]
    counts: Counter[str]
    duration_ns: int


def _begins(file: Path, magic: bytes | tuple[bytes, ...]) -> bool:
    with file.open("rb") as stream:
        return stream.read(16).startswith(magic)


def is_packed(file: Path) -> bool:
    return _begins(file, ZSTD_MAGIC)


def form_of(file: Path, name: str = "") -> str:
    """A key of FORMS, by content or else by name; empty for any other file."""
    suffix = SUFFIX.search(name or file.name)
    by_name = suffix[1].lower() if suffix else ""
    return next((form for form, magic in FORMS.items() if _begins(file, magic)), by_name)


def stem_of(name: str) -> str:
    return SUFFIX.sub("", name)


def recording_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.name == METADATA:
        path = path.parent
    if not path.is_dir():
        return [path] if path.is_file() and form_of(path) else []
    files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
    named = [file for file in files if SUFFIX.search(file.name)]
    if not named and (path / METADATA).exists():
        return natsorted(filter(form_of, files)) or [path / METADATA]
    # A recorder that dies while compressing a file leaves it in both forms.
    whole = {file.name for file in named if file.stat().st_size}
    return natsorted(file for file in named if file.stem not in whole)


def read_declared(path: Path, losses: Losses) -> Declared:
    """Only counts and names are taken: the files themselves say how they are stored."""
    file, nothing = path / METADATA, Declared([], Counter(), 0)
    if not file.is_file():
        return nothing
    try:
        with file.open("rb") as stream:
            about = yaml.safe_load(stream.read(LONGEST_TEXT))["rosbag2_bagfile_information"]
        counts: Counter[str] = Counter()
        for entry in about["topics_with_message_count"]:
            counts[absolute(entry["topic_metadata"]["name"])] += int(entry["message_count"])
        names = [Path(name).name for name in about["relative_file_paths"]]
        return Declared(names, counts, int(about["duration"]["nanoseconds"]))
    except Exception:  # any value may be of any type
        losses.note(f"{file} is unreadable, so nothing says whether the bag is complete")
        return nothing


def select(files: list[Path], listed: list[str], losses: Losses) -> list[Path]:
    """The files to read. They may have been renamed or unpacked since they were listed."""
    folder, files = files[0].parent, [file for file in files if file.name != METADATA]
    stems = {stem_of(file.name) for file in files}
    missing = [name for name in listed if stem_of(name) not in stems]
    if listed and not missing:
        wanted = set(map(stem_of, listed))
        for file in [file for file in files if stem_of(file.name) not in wanted]:
            losses.note(f"{file} is left out, because {METADATA} does not list it")
            files.remove(file)
    elif len(files) < len(listed):
        for name in missing:
            losses.note(f"{folder / name} is missing")
    else:
        for before, after in pairwise(split_numbers(files)):
            if after > before + 1:
                losses.note(f"{folder} lacks the split files between numbers {before} and {after}")
    for file in files:
        if not file.stat().st_size:
            losses.note(f"{file} is empty")
    return [file for file in files if file.stat().st_size]


def split_numbers(files: list[Path]) -> list[int]:
    """Empty unless the files are one series, as a recorder names them."""
    found = [match for file in files if (match := NUMBERED.fullmatch(stem_of(file.name)))]
    is_series = len(found) == len(files) and len({match[1] for match in found}) == 1
    return [int(match[2]) for match in found] * is_series
