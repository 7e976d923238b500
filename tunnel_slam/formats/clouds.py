"""Point cloud files."""

import os
import re
import struct
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import date
from itertools import chain
from pathlib import Path
from tokenize import TokenError

import laspy
import numpy as np
from natsort import index_natsorted, ns

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import atomic
from tunnel_slam.formats.cloud_limits import check_count, check_las, check_pcd, check_ply
from tunnel_slam.formats.columns import PLACES, POLAR
from tunnel_slam.formats.headers import name_of
from tunnel_slam.formats.text import Table, read_columns
from tunnel_slam.geometry import Array

SHADE_NAMES = ("reflectivity", "intensity", "scalar_intensity")
_STDERR = threading.Lock()


def _read_las(path: Path) -> Array:
    check_las(path)
    try:
        las = laspy.read(path)
    except (laspy.LaspyException, struct.error, ArithmeticError, LookupError) as error:
        raise ValueError(error) from error
    return np.column_stack([las.x, las.y, las.z, las.intensity])


@contextmanager
def ply_faults_raised() -> Iterator[None]:
    """Open3D's PLY parser prints its faults from C, and Open3D then returns half a cloud."""
    with _STDERR, tempfile.TemporaryFile() as printed:
        saved = os.dup(2)
        try:
            os.dup2(printed.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        printed.seek(0)
        if b"RPly" in printed.read():
            raise ValueError("it is damaged or cut short")


def _read_with_open3d(path: Path) -> Array:
    import open3d as o3d

    is_ply = path.suffix.lower() == ".ply"
    (check_ply if is_ply else check_pcd)(path)
    quiet = o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error)
    with quiet, ply_faults_raised() if is_ply else nullcontext():
        cloud = o3d.t.io.read_point_cloud(str(path), format=path.suffix[1:].lower())
    if cloud.is_empty():  # Open3D's only sign of failure
        raise ValueError("it is empty or damaged")
    fields = {name.lower(): values.numpy() for name, values in cloud.point.items()}
    shade = [fields[name] for name in SHADE_NAMES if name in fields][:1]
    return np.column_stack([fields["positions"], *shade])


def _xyz_columns(table: Table) -> list[int]:
    roles = [name_of(cell).role for cell in table.header]
    for place in PLACES:
        if len(roles) == table.width and place != POLAR and {*place} <= {*roles}:
            shades = [
                i
                for name in SHADE_NAMES
                for i, cell in enumerate(table.header)
                if cell.startswith(name)
            ]
            return [*map(roles.index, place), *shades[:1]]
    return list(range(3 if table.width == 6 else min(table.width, 4)))  # six: a colour or a normal


def _read_xyz(path: Path) -> Array:
    return read_columns(path, _xyz_columns)


def _read_kitti(path: Path) -> Array:
    check_count(path.stat().st_size // 16)
    return np.fromfile(path, "<f4").reshape(-1, 4)


def _read_npy(path: Path) -> Array:
    """Mapped first, which fails at once where the declared shape is larger than the file."""
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (SyntaxError, TokenError, TypeError, OverflowError) as error:
        raise ValueError("its header is damaged") from error
    check_count(mapped.size // 4)
    return np.array(mapped)


READERS: dict[str, Callable[[Path], Array]] = {
    ".pcd": _read_with_open3d,
    ".ply": _read_with_open3d,
    ".las": _read_las,
    ".laz": _read_las,
    ".bin": _read_kitti,
    ".npy": _read_npy,
    ".xyz": _read_xyz,
    ".txt": _read_xyz,
    ".csv": _read_xyz,
}
SCAN_SUFFIXES = tuple(suffix for suffix in READERS if suffix not in (".txt", ".csv"))


def check_cloud_path(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path} is not a cloud file ({', '.join(READERS)})")


def read_cloud(path: Path) -> Array:
    """N x 3, or N x 4 with reflectivity."""
    check_cloud_path(path)
    try:
        cloud = READERS[path.suffix.lower()](path)
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from error
    if cloud.ndim < 2 or cloud.shape[-1] not in (3, 4) or cloud.dtype.kind not in "fiu":
        raise InputError(
            f"{path} holds an array of shape {cloud.shape}, not N x 3 or N x 4 numbers"
        )
    return cloud.reshape(-1, cloud.shape[-1])


def _with_even_fractions(path: Path) -> str:
    """So that stamps sort by value: 10.25 comes before 10.5."""
    return re.sub(r"(?<=\d)\.\d+", lambda fraction: fraction[0].ljust(13, "0"), path.stem)


def natural_order(files: list[Path]) -> list[int]:
    return index_natsorted(files, key=_with_even_fractions, alg=ns.IGNORECASE)


def scan_files(folder: Path) -> list[Path]:
    """A folder's scans, in natural order."""
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in SCAN_SUFFIXES and not path.name.startswith(".")
    ]
    if len(kinds := sorted({path.suffix.lower() for path in files})) > 1:
        raise InputError(
            f"{folder} mixes {' and '.join(kinds)} files; keep the scans in a folder alone"
        )
    return [files[index] for index in natural_order(files)]


def write_laz(path: Path, first: Array, rest: Iterable[Array] = (), step: float = 0.001) -> None:
    """N x 4 blocks, rounded to `step`. Reflectivity within 0 to 1 is stretched to 0 to 255."""
    header = laspy.LasHeader(version="1.2", point_format=0)
    header.scales, header.creation_date = np.full(3, step), date(1970, 1, 1)  # so that runs repeat
    header.offsets = np.round(first[:1, :3].astype(float).sum(0))
    gain = 255 if first[:, 3].max(initial=0) <= 1 else 1
    with (
        atomic(path) as scratch,
        scratch.open("w+b") as stream,  # on a full disk, laspy would leave its own file open
        laspy.open(stream, "w", header=header, closefd=False, do_compress=True) as file,
    ):
        for block in chain([first], rest):
            points = laspy.ScaleAwarePointRecord.zeros(len(block), header=header)
            points.x, points.y, points.z = block[:, :3].T.astype(float)
            points.intensity = (gain * block[:, 3]).round().clip(0, 65535).astype(np.uint16)
            file.write_points(points)
