"""What a recording holds: scan files, or a bag's messages."""

from collections.abc import Iterator
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag, bag_parts
from tunnel_slam.formats.clouds import SCAN_SUFFIXES, scan_files
from tunnel_slam.inputs.intake import Letter
from tunnel_slam.settings import Topics


def scans_in(path: Path) -> list[Path]:
    """Empty unless `path` is a folder of scans."""
    if not path.is_dir() or bag_parts(path):
        return []
    if not (files := scan_files(path)):
        raise InputError(f"{path} holds neither a bag nor scans ({', '.join(SCAN_SUFFIXES)})")
    return files


def letters(bag: Bag, topics: Topics) -> Iterator[Letter]:
    kinds = {topic: kind for kind, topic in topics if topic}
    for topic, arrival_ns, message in bag.messages(kinds):
        content = message or InputError(f"a message on {topic} cannot be decoded")
        yield Letter(kinds[topic], arrival_ns, content)
