"""The `map/` folder: an index in JSON, and the keyframes' points in safetensors."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tunnel_slam.errors import InputError
from tunnel_slam.formats.atomic import atomic
from tunnel_slam.mapping.keyframe_map import KeyframeMap, Submap

FORMAT_VERSION = 1
INDEX, POINTS = "map.json", "keyframes.safetensors"


def write_map(path: Path, keyframes: KeyframeMap) -> None:
    entries, tensors = [], {}
    for number, (submap, pose) in enumerate(zip(keyframes.submaps, keyframes.poses, strict=True)):
        entries.append({"stamp_ns": submap.stamp_ns, "unit": submap.unit, "pose": pose.tolist()})
        tensors[f"{number}.points"] = np.ascontiguousarray(submap.points)
        tensors[f"{number}.reflectivity"] = submap.reflectivity
    with atomic(path) as scratch:
        scratch.mkdir()
        (scratch / INDEX).write_text(json.dumps({"version": FORMAT_VERSION, "keyframes": entries}))
        (scratch / POINTS).write_bytes(save(tensors))


def read_map(path: Path) -> KeyframeMap:
    try:
        index = json.loads((path / INDEX).read_bytes())
        if index["version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer tunnel_slam; upgrade to open it")
        entries, tensors = index["keyframes"], load_file(path / POINTS)
        submaps = [
            Submap(
                entry["stamp_ns"],
                entry["unit"],
                tensors[f"{n}.points"],
                tensors[f"{n}.reflectivity"],
            )
            for n, entry in enumerate(entries)
        ]
        return KeyframeMap(submaps, [np.reshape(entry["pose"], (4, 4)) for entry in entries])
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{path} is not a readable tunnel_slam map") from error
