"""The scans of a job. Files are read when asked for, and not kept."""

import re
from collections.abc import Iterable, Iterator
from copy import copy
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tunnel_slam.errors import InputError
from tunnel_slam.formats.clouds import check_cloud_path, natural_order, read_cloud, scan_files
from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import evenly

Source = ArrayLike | str | PathLike[str]
MOST_POINTS = 1_000_000  # of a scan, for finding its pose
FARTHEST = 1e9


def _checked(cloud: Array, name: str) -> Array:
    if cloud.ndim != 2 or cloud.shape[1] not in (3, 4) or cloud.dtype.kind not in "fiu":
        raise InputError(f"{name} must be N x 3 or N x 4 numbers, not {cloud.shape} {cloud.dtype}")
    return cloud


def _listed(sources: Iterable[Source]) -> Iterator[Path | Array]:
    for index, source in enumerate(sources):
        if not isinstance(source, str | PathLike):
            yield _checked(np.asarray(source), f"scan {index}")
        elif (path := Path(source)).is_dir():
            if not (files := scan_files(path)):
                raise InputError(f"{path} holds no cloud files")
            yield from files
        else:
            check_cloud_path(path)
            yield path


class Scans:
    """From arrays, files, and folders of files."""

    def __init__(self, sources: Iterable[Source] | str | PathLike[str]) -> None:
        self._sources = list(_listed([sources] if isinstance(sources, str | PathLike) else sources))
        if len(self) < 2:
            raise InputError(f"aligning needs at least two scans, not {len(self)}")

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def paths(self) -> list[Path]:
        return [source for source in self._sources if isinstance(source, Path)]

    def name(self, index: int) -> str:
        source = self._sources[index]
        return str(source) if isinstance(source, Path) else f"scan {index}"

    def flown_order(self) -> Array:
        """As given, unless a shell's wildcard has put scan10 before scan2."""
        names = list(map(str, self.paths))
        bare = [re.sub(r"[\W_]", "", name).lower() for name in names]  # as most locales compare
        one_series = len({re.sub(r"\d+", "", name) for name in names}) == 1
        if (
            len(names) == len(self)
            and one_series
            and (names == sorted(names) or bare == sorted(bare))
        ):
            return np.array(natural_order(self.paths))
        return np.arange(len(self))

    def reordered(self, order: Array) -> "Scans":
        other = copy(self)
        other._sources = [self._sources[index] for index in order]
        return other

    def cloud(self, index: int, most: int = MOST_POINTS) -> Array:
        """float64, with the reflectivity if it has any, and without missing returns."""
        source = self._sources[index]
        cloud = read_cloud(source) if isinstance(source, Path) else source
        size = np.abs(cloud[:, :3], dtype=float) @ np.ones(3)
        return cloud[evenly(np.flatnonzero((size > 0) & (size < FARTHEST)), most)].astype(float)

    def placed(self, index: int, pose: Array, most: int = MOST_POINTS) -> Array:
        """N x 3."""
        return apply(pose, self.cloud(index, most)[:, :3])


def middle_of(points: Array) -> Array:
    """An origin near enough for float32."""
    return np.median(evenly(points, 1001)[:, :3], axis=0) if len(points) else np.zeros(3)
