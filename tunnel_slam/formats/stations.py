"""A total station's track of the prism, from a bag or a text file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag, bag_parts
from tunnel_slam.formats.messages import stamp_of, xyz
from tunnel_slam.formats.topics import choose
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.geometry import Array

PRISM_TOPIC, PRISM_FRAME = "/leica/position", "prism"


@dataclass(frozen=True)
class PrismTrack:
    stamps_ns: Array  # increasing, on the station's clock
    positions: Array  # in the station's grid
    lever_arm: Array | None = None  # the prism in the frame whose pose is estimated


def _lever_arm(bag: Bag, base: str) -> Array | None:
    """From the base or, where TF has none, from the LiDAR, whose poses `run` then gives."""
    tree, clouds = bag.static_tree(), bag.topics("PointCloud2")
    found = tree.lookup(base, PRISM_FRAME)
    if found is None and len(clouds) == 1:
        first = bag.first(clouds[0])
        found = tree.lookup(first.header.frame_id, PRISM_FRAME) if first else None
    return None if found is None else found[:3, 3]


def read_prism_track(path: Path, topic: str = "", base: str = "base_link") -> PrismTrack:
    if not bag_parts(path):
        track = read_trajectory(path, positions_only=True)
        return PrismTrack(track.stamps_ns, track.positions)
    with Bag.open(path) as bag:
        candidates = bag.topics("PointStamped")
        asked = topic or (PRISM_TOPIC if PRISM_TOPIC in candidates else "")
        if not (topic := choose(bag, "prism", candidates, asked, "--topic NAME")):
            raise InputError(f"{path} has no prism topic (geometry_msgs/PointStamped)")
        fixes = {stamp_of(fix): xyz(fix.point) for *_, fix in bag.messages([topic]) if fix}
        stamps = sorted(
            stamp for stamp, point in fixes.items() if np.isfinite(point).all() and point.any()
        )
        if not stamps:
            raise InputError(f"{topic} in {path} has no valid position")
        return PrismTrack(
            np.array(stamps), np.array([fixes[s] for s in stamps]), _lever_arm(bag, base)
        )
