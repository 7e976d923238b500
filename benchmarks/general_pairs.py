"""`register` with default settings, outside tunnels. Both clouds are moved and turned at random.

Strangers are scans of different scenes, so every accepted pose is wrong.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from common import FIRST_SEED, in_parallel, print_header, print_row
from scan_pairs import any_move, simulated_pairs

from tunnel_slam import register
from tunnel_slam.formats.clouds import read_cloud
from tunnel_slam.geometry import apply, invert, separation
from tunnel_slam.simulation.scenes import SCENES, scene_scans

REAL = {
    "3dmatch": ("src.npy", "ref.npy", "gt.npy"),
    "mine": ("april.pcd", "may.pcd", "may_from_april.txt"),
}
DEGREES, METRES = 3, {"object": 0.15, "3dmatch": 0.1, "room": 0.1, "hall": 0.1}  # elsewhere 0.3


def cases(kind, seed):
    if kind in REAL:
        *clouds, truth = (
            Path(os.environ["TUNNEL_SLAM_DATA"], "pairs", kind, n) for n in REAL[kind]
        )
        load = np.load if truth.suffix == ".npy" else np.loadtxt
        yield "real", *(read_cloud(path)[:, :3] for path in clouds), load(truth)
        return
    yield from simulated_pairs(kind, seed, 0.0)
    yield "strangers", scene_scans(kind, seed + 500)[0][0], scene_scans(kind, seed)[0][0], None


def measure(scene):
    (kind, seed), rows = scene, []
    rng = np.random.default_rng([seed, 1])
    for group, *clouds, truth in cases(kind, seed):
        moves = [any_move(cloud, rng) for cloud in clouds]
        moved = [
            apply(move, cloud.astype(float)) for move, cloud in zip(moves, clouds, strict=True)
        ]
        began, found = time.perf_counter(), register(*moved)
        seconds, estimate = (
            time.perf_counter() - began,
            invert(moves[1]) @ found.transform @ moves[0],
        )
        metres, radians = (np.inf, np.inf) if truth is None else separation(estimate, truth)
        right = np.degrees(radians) < DEGREES and metres < METRES.get(kind, 0.3)
        rows.append((kind, group, right, found.accepted, np.degrees(radians), metres, seconds))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*REAL, *SCENES])
    parser.add_argument(
        "--scenes", type=int, default=8, help="of each kind, or poses of a real pair"
    )
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.scenes)
    rows = in_parallel(measure, [(kind, seed) for kind in options.kinds for seed in seeds])
    errors = "median error (°)", "(m)", "s a pair"
    print_header("scans", "overlap", "pairs", "right", "accepted", "wrong and accepted", *errors)
    for key in dict.fromkeys(row[:2] for row in rows):
        own = np.array([row[2:] for row in rows if row[:2] == key])
        right, accepted = own[:, :2].T > 0
        counts = len(own), right.sum(), accepted.sum(), (accepted & ~right).sum()
        medians = [f"{v:.3f}" for v in np.median(own[right, 2:4], 0)] if right.any() else ["", ""]
        print_row(*key, *counts, *medians, f"{np.median(own[:, 4]):.1f}")


if __name__ == "__main__":
    main()
