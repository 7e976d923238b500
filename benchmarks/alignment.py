"""`align` with default settings, on shuffled scans that were each moved and turned at random."""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from common import FIRST_SEED, print_header, print_row
from scan_pairs import any_move

from tunnel_slam import align
from tunnel_slam.formats.clouds import read_cloud, scan_files
from tunnel_slam.formats.trajectories import read_poses
from tunnel_slam.geometry import apply, invert, separation
from tunnel_slam.simulation.scenes import scene_scans

# Degrees and metres
REAL = {"facade": (1, 0.1), "dragon": (2, 0.003)}
SIMULATED = {"room": (3, 0.1), "hall": (3, 0.1), "building": (1, 0.1), "object": (2, 0.015)}


def real_scans(name):
    folder = Path(os.environ["TUNNEL_SLAM_DATA"], "pairs", name)
    return list(
        zip(map(read_cloud, scan_files(folder)), read_poses(folder / "poses.txt"), strict=True)
    )


def errors_of(scans, seed, method, refine):
    """Degrees and metres for each placed scan, in the scans' own frames, against the first."""
    rng = np.random.default_rng(seed)
    clouds, truth = zip(*(scans[index] for index in rng.permutation(len(scans))), strict=True)
    moves = [any_move(cloud, rng) for cloud in clouds]
    moved = [
        apply(move, cloud[:, :3].astype(float)) for move, cloud in zip(moves, clouds, strict=True)
    ]
    found = align(moved, method, refine=refine)
    poses, first = found.poses @ moves, found.placed[0]
    gaps = [
        separation(invert(poses[first]) @ poses[scan], invert(truth[first]) @ truth[scan])
        for scan in found.placed
    ]
    return np.array(gaps)[:, ::-1] * [180 / np.pi, 1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*REAL, *SIMULATED])
    parser.add_argument("--trials", type=int, default=5, help="shuffles, or simulated scenes")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--no-refine", dest="refine", action="store_false")
    options = parser.parse_args()
    print_header("scans", "limits", "placed", "beyond the limits", "worst °", "worst mm", "s a set")
    for name in options.sets:
        limits, seeds = (REAL | SIMULATED)[name], range(FIRST_SEED, FIRST_SEED + options.trials)
        sets = [real_scans(name) if name in REAL else scene_scans(name, seed) for seed in seeds]
        began = time.process_time()
        errors = np.concatenate(
            [
                errors_of(*trial, options.method, options.refine)
                for trial in zip(sets, seeds, strict=True)
            ]
        )
        print_row(
            f"{name}, {'real' if name in REAL else 'simulated'}",
            f"{limits[0]}°, {1000 * limits[1]:g} mm",
            f"{len(errors)} of {sum(map(len, sets))}",
            (errors > limits).any(1).sum(),
            f"{errors[:, 0].max():.2f}",
            f"{1000 * errors[:, 1].max():.1f}",
            f"{(time.process_time() - began) / len(sets):.1f}",
        )


if __name__ == "__main__":
    main()
