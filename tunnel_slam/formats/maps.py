"""The `map/` folder: an index in JSON, and the keyframes' points in safetensors files."""

import json
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import atomic, write_text
from tunnel_slam.formats.text import read_text
from tunnel_slam.geometry import Array
from tunnel_slam.keyframe_map import KeyframeMap, Submap

FORMAT_VERSION = 2
INDEX = "map.json"
PART = 100  # keyframes a file
PART_NAME = re.compile(r"keyframes[-\w]*\.safetensors")
LARGEST_MAP = 16 * 10**9  # bytes; over 30 km
FARTHEST = 1e6  # metres from the origin


def _part(submaps: list[Submap], first: int) -> bytes:
    tensors = {}
    for number, submap in enumerate(submaps, first):
        tensors[f"{number}.points"] = np.ascontiguousarray(submap.points)
        tensors[f"{number}.reflectivity"] = submap.reflectivity
    return save(tensors)


class MapWriter:
    """Saves a growing map again and again. Only new points are written; the index comes last."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: dict[int, tuple[list[Submap], dict[str, Any]]] = {}

    def _file(self, submaps: list[Submap], first: int) -> dict[str, Any]:
        before, entry = self._written.get(first, ([], {}))
        if list(map(id, before)) != list(map(id, submaps)):
            data = _part(submaps, first)
            crc32 = zlib.crc32(data)
            entry = {"name": f"keyframes-{first:05}-{crc32:08x}.safetensors", "crc32": crc32}
            with atomic(self._path / entry["name"]) as scratch:
                scratch.write_bytes(data)
            self._written[first] = submaps, entry
        return entry

    def write(self, keyframes: KeyframeMap) -> None:
        submaps = keyframes.submaps
        files = [self._file(submaps[k : k + PART], k) for k in range(0, len(submaps), PART)]
        content = {
            "keyframes": [
                {"stamp_ns": submap.stamp_ns, "unit": submap.unit, "pose": pose}
                for submap, pose in zip(submaps, keyframes.poses, strict=True)
            ],
            "files": files,
            "centre_line": keyframes.centre_line,
            "grid_from_map": keyframes.grid_from_map,
        }
        content = json.loads(json.dumps(content, default=np.ndarray.tolist))
        index = {"version": FORMAT_VERSION, "crc32": _checksum(content), **content}
        write_text(self._path / INDEX, json.dumps(index))
        for file in self._path.glob("keyframes-*.safetensors"):
            if file.name not in [entry["name"] for entry in files]:
                file.unlink()


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def write_map(path: Path, keyframes: KeyframeMap) -> None:
    with atomic(path) as scratch:
        MapWriter(scratch).write(keyframes)


def map_folder(path: Path) -> Path:
    """Given a map's folder, its index, or the folder of the run that made it."""
    for folder in (path.parent,) if path.name == INDEX else (path, path / "map"):
        if (folder / INDEX).is_file():
            return folder
    cause = f"it has no {INDEX}" if path.exists() else "it does not exist"
    raise InputError(f"{path} is not a tunnel_slam map: {cause}")


def _index(path: Path) -> dict[str, Any]:
    index = json.loads(read_text(path / INDEX))
    if (version := index.pop("version")) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tunnel_slam; upgrade to open it")
    if version == 1:
        return {"files": [{"name": "keyframes.safetensors"}]} | index
    if index.pop("crc32") != _checksum(index):
        raise ValueError(f"{INDEX} fails its checksum")
    return dict(index)


def _tensors(path: Path, files: list[dict[str, Any]]) -> dict[str, Array]:
    if not all(PART_NAME.fullmatch(file["name"]) for file in files):
        raise ValueError(f"{INDEX} names a file that is not the map's")
    if sum((path / file["name"]).stat().st_size for file in files) > LARGEST_MAP:
        raise InputError(f"{path} is larger than the limit of {LARGEST_MAP // 10**9} GB for a map")
    tensors: dict[str, Array] = {}
    for file in files:
        data = (path / file["name"]).read_bytes()
        if "crc32" in file and zlib.crc32(data) != file["crc32"]:
            raise ValueError(f"{file['name']} fails its checksum")
        tensors |= load(data)
    return tensors


def _pose(values: Any, farthest: float = FARTHEST) -> Array:
    pose = np.array(values, float).reshape(4, 4)
    rigid = np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-4)
    if not (rigid and np.abs(pose).max() < farthest):
        raise ValueError("a pose is not a rotation and a translation")
    return pose


def _submap(entry: dict[str, Any], points: Array, reflectivity: Array) -> Submap:
    if points.shape != (len(reflectivity), 3) or not 0 < entry["unit"] < 1:
        raise ValueError("a keyframe's points are misshapen")
    return Submap(int(entry["stamp_ns"]), entry["unit"], points, reflectivity)


def read_map(path: Path) -> KeyframeMap:
    path = map_folder(path)
    try:
        index = _index(path)
        entries, tensors = index["keyframes"], _tensors(path, index["files"])
        line, grid = index.get("centre_line"), index.get("grid_from_map")
        return KeyframeMap(
            [
                _submap(entry, tensors[f"{n}.points"], tensors[f"{n}.reflectivity"])
                for n, entry in enumerate(entries)
            ],
            [_pose(entry["pose"]) for entry in entries],
            None if line is None else np.array(line, float),
            None if grid is None else _pose(grid, np.inf),
        )
    except FileNotFoundError as error:
        raise InputError(
            f"the map {path} is damaged: {Path(error.filename).name} is gone"
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        cause = f"{INDEX} is not JSON" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"the map {path} is damaged: {cause}") from error


def read_map_to_localise_in(path: Path) -> KeyframeMap:
    if not (keyframes := read_map(path)).submaps:
        raise InputError(f"the map {path} has no keyframe; its run was never localised")
    return keyframes
