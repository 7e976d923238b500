"""Finds the metadata that belongs to some packets, among the JSON files beside them."""

from collections.abc import Collection
from os.path import commonprefix
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.formats.ouster.metadata import Metadata
from tunnel_slam.formats.ouster.packets import Layout
from tunnel_slam.formats.storage.files import stem_of
from tunnel_slam.formats.storage.part import LONGEST_TEXT, Bytes


def fits(layout: Layout, packet: Bytes) -> bool:
    """By size, and by serial number where both state one."""
    stated = layout.metadata.prod_sn.lstrip("0")
    return len(packet) == layout.lidar_size and (
        not stated.isdigit() or str(layout.serial(packet)) in ("0", stated)
    )


def layout_for(text: str | bytes, packets: Collection[Bytes]) -> Layout:
    layout = Layout(Metadata.parse(text))
    if not any(len(packet) == layout.lidar_size for packet in packets):
        size = max(map(len, packets), default=0)
        raise InputError(f"it describes packets of {layout.lidar_size} bytes, not {size}")
    return layout


def layout_beside(recording: Path, packets: Collection[Bytes]) -> Layout:
    """Of those that fit, the one whose name is most like the recording's."""
    recording = recording.absolute()
    stem = stem_of(recording.name)

    def likeness(file: Path) -> tuple[bool, bool, int]:
        shared = len(commonprefix([file.stem, stem]))  # noqa: RUF071
        return file.stem == stem, file.parent == recording, shared

    folders = [recording] * recording.is_dir() + [recording.parent]
    folders += [recording.parent.parent] * (recording.parent / "metadata.yaml").exists()
    files = sorted(file for folder in folders for file in folder.glob("*.[jJ][sS][oO][nN]"))
    fitting, faults = {}, []
    for file in sorted(files, key=likeness, reverse=True):
        try:
            with file.open("rb") as stream:
                layout = layout_for(stream.read(LONGEST_TEXT), packets)
            if not any(fits(layout, packet) for packet in packets):
                raise InputError(f"it is of another sensor, number {layout.metadata.prod_sn}")
            fitting[file] = layout
        except (InputError, OSError) as error:
            faults.append(f"; {file.name} does not fit, as {error}")
    if not fitting:
        raise InputError(
            f"{recording} needs its Ouster sensor's metadata beside it, as {stem}.json"
            + "".join(faults[:1])
        )
    (best, layout), *others = fitting.items()
    for file, other in others:
        if likeness(file) == likeness(best) and other.metadata != layout.metadata:
            raise InputError(
                f"both {best.name} and {file.name} fit {recording}; name the right one {stem}.json"
            )
    return layout
