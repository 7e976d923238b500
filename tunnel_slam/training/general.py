"""Pairs for the general models: any two scans of a scene that overlap."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from scipy.spatial.transform import Rotation

from tunnel_slam.geometry import Array, apply, invert, rigid
from tunnel_slam.pointops import Neighbours, evenly
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.scale import common_voxel
from tunnel_slam.registration.views import GENERAL_VOXELS, view_of
from tunnel_slam.simulation.parts import part_views
from tunnel_slam.simulation.scenes import scene_scans
from tunnel_slam.training.pairs import Pair, Posed

KINDS = ("room", "street", "hall", "room", "building", "street", "object", "room", "street", "hall")
PART_VIEWS = 8
LEAST_OVERLAP = 0.15


def overlap(pair: Pair) -> float:
    """The smaller of the two views' shares within a voxel of the other."""
    clouds = apply(pair.view_transform, pair.source.points), pair.target.points
    return min(
        float(np.mean(Neighbours(there).query(evenly(here, 400), 1, 1.0) < len(there)))
        for here, there in (clouds, clouds[::-1])
    )


def overlapping(scans: list[Posed], candidates: Iterable[tuple[int, int]]) -> list[Pair]:
    pairs = (Pair.of(scans[i], scans[j]) for i, j in candidates)
    return [pair for pair in pairs if overlap(pair) > LEAST_OVERLAP]


def _posed(
    scans: list[tuple[Array, Array]], config: ModelConfig, rng: np.random.Generator
) -> list[Posed]:
    """Most clouds are turned first, so that their voxel grids have nothing in common."""
    count = round(GENERAL_VOXELS * rng.uniform(0.55, 1.1))
    voxel, posed = common_voxel([cloud for cloud, _ in scans], count), []
    for cloud, pose in scans:
        turn = rigid(
            Rotation.from_quat(rng.normal(size=4)).as_matrix() if rng.random() < 0.6 else None
        )
        if view := view_of(apply(turn, cloud), config, voxel):
            posed.append(Posed(view, pose @ invert(turn)))
    return posed


def scene_pairs(seed: int, config: ModelConfig, parts: bool) -> list[Pair]:
    rng = np.random.default_rng([seed, 9])
    if parts:
        views = part_views(seed)
        scans = [views[k] for k in rng.permutation(len(views))[:PART_VIEWS]]
    else:
        scans = scene_scans(KINDS[seed % len(KINDS)], seed)
    posed = _posed(scans, config, rng) if scans else []
    return overlapping(posed, combinations(range(len(posed)), 2))
