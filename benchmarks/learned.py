"""The general models, unrefined: on unseen simulated scenes, and on NCLT's scans 5 m apart.

`ablation` trains CDMCT with and without each part, and `noise` adds Gaussian noise to rooms.
"""

import argparse
import os
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import FIRST_SEED, ROOT, command, in_parallel, measured, print_header, print_row
from scan_pairs import simulated_pairs

from tunnel_slam.formats.clouds import read_cloud, scan_files
from tunnel_slam.formats.trajectories import read_poses
from tunnel_slam.geometry import apply, invert, rigid, separation, yaw_rotation
from tunnel_slam.registration.checkpoint import shipped
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.fpfh import facet_guesses
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.learned import LearnedRegistrar
from tunnel_slam.simulation.scenes import SCENES

NAMES = {
    "geotransformer": "GeoTransformer",
    "cofinet": "CoFiNet",
    "dgr": "DGR",
    "lmvr": "LMVR",
    "cdmct": "CDMCT",
}
ABLATIONS = {
    "whole": (),
    "even angle weights": ("weighting",),
    "CC-Net alone": ("mcde",),
    "MCDE alone": ("ccnet",),
}
ABLATION_STEPS = 1200
NOISES = (0.005, 0.01, 0.02, 0.04)
METRES = {"street": 1.0, "building": 1.0, "nclt": 1.0}  # elsewhere 0.3


def nclt_pairs(first):
    folder = Path(os.environ["TUNNEL_SLAM_DATA"]) / "nclt"
    files, poses = scan_files(folder / "scans"), read_poses(folder / "poses.txt")
    apart = np.linalg.norm(poses[first:, :3, 3] - poses[first, :3, 3], axis=1)
    second = first + np.argmax(apart > 4.7)
    turn = rigid(yaw_rotation(np.random.default_rng(first).uniform(0, 2 * np.pi)))
    source, target = (read_cloud(files[k])[:, :3] for k in (second, first))
    yield "nclt", apply(turn, source), target, invert(poses[first]) @ poses[second] @ invert(turn)


def by_fpfh(*clouds):
    pair = Pair(*map(Cloud.of, clouds))
    there, back = pair.target.given_from_local, invert(pair.source.given_from_local)
    found = facet_guesses(pair.source, pair.target, pair.voxel, by_ransac=True)
    return [there @ guess @ back for guess in found]


@cache
def guesser(weights):
    if weights is None:
        return by_fpfh
    registrar = LearnedRegistrar.load("auto", weights)
    return lambda *clouds: registrar.guesses(*registrar.describe_all(clouds))


def measure(variants, noise, scene):
    kind, seed = scene
    rows = []
    for group, source, target, truth in (
        nclt_pairs(seed) if kind == "nclt" else simulated_pairs(kind, seed, noise)
    ):
        for name, weights in variants.items():
            guess, began = guesser(weights), time.perf_counter()
            found = [*guess(source, target), np.eye(4)][0]
            seconds, (metres, radians) = time.perf_counter() - began, separation(found, truth)
            degrees = np.degrees(radians)
            right = metres < METRES.get(kind, 0.3) and degrees < (5 if kind == "nclt" else 15)
            rows.append((name, kind, group, right, degrees, metres, seconds))
    return rows


def figures(rows, name, group, kinds=None):
    """Recall with its count of pairs; RRE and RTE of the right ones; seconds a pair."""
    own = [r[3:] for r in rows if (r[0], r[2]) == (name, group) and r[1] in (kinds or r[1:2])]
    right, degrees, metres, seconds = np.reshape(own, (-1, 4)).T
    if not right.any():
        return f"0 of {len(right)}", "", "", ""
    return (
        f"{100 * right.mean():.1f} % of {len(right)}",
        f"{degrees[right > 0].mean():.2f}",
        f"{metres[right > 0].mean():.3f}",
        f"{np.median(seconds):.2f}",
    )


def print_rooms(label, name, rows):
    print_row(label, *figures(rows, name, "high")[:3], figures(rows, name, "low")[0])


def methods(seeds, _):
    variants = {"FPFH + RANSAC": None} | {NAMES[m]: shipped(m, "general") for m in NAMES}
    scenes = [(kind, seed) for kind in SCENES for seed in seeds]
    if "TUNNEL_SLAM_DATA" in os.environ:
        scenes += [("nclt", first) for first in range(0, 880, 15)]
    rows = in_parallel(partial(measure, variants, 0.0), scenes)
    errors = "RRE (°)", "RTE (m)"
    print_header("method", "overlap > 30 %", "10 to 30 %", "NCLT", *errors, "s a pair")
    for name in variants:
        high, low, real = (figures(rows, name, group) for group in ("high", "low", "nclt"))
        print_row(name, high[0], low[0], *real[:3], high[3])
    print_header("overlap > 30 %", *SCENES)
    for name in variants:
        print_row(name, *(figures(rows, name, "high", [kind])[0] for kind in SCENES))
    print("Published, on other data (3DMatch, 3DLoMatch): GeoTransformer 92.5 and 74.2 %.")


def train_ablation(work, name):
    out = work / f"cdmct_{'_'.join(ABLATIONS[name]) or 'whole'}.safetensors"
    if not out.exists():
        options = [f"--without={part}" for part in ABLATIONS[name]]
        measured(
            command("train", "--method=cdmct", f"--steps={ABLATION_STEPS}", *options, "--out", out),
            ROOT,
        )
    return [(name, out)]


def ablation(seeds, work):
    variants = dict(in_parallel(partial(train_ablation, work.resolve()), ABLATIONS))
    rows = in_parallel(partial(measure, variants, 0.0), [("room", seed) for seed in seeds])
    print_header("CDMCT", "overlap > 30 %", "RRE (°)", "RTE (m)", "10 to 30 %")
    for name in variants:
        print_rooms(name, name, rows)
    print_row("published, on 3DMatch: whole", "", 1.523, 0.041, "75.3 %")
    print_row("published, on 3DMatch: CC-Net alone", "", 1.633, 0.057, "73.9 %")


def noise(seeds, _):
    variants = {"CDMCT": shipped("cdmct", "general")}
    print_header("noise (m)", "overlap > 30 %", "RRE (°)", "RTE (m)", "10 to 30 %")
    for sigma in NOISES:
        rows = in_parallel(partial(measure, variants, sigma), [("room", seed) for seed in seeds])
        print_rooms(sigma, "CDMCT", rows)
    print_row("published, on 3DMatch: 0.005 and 0.04", "94.1 and 92.3 %", "", "", "")


def main():
    tables = {"methods": methods, "ablation": ablation, "noise": noise}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--scenes", type=int, default=8, help="of each kind")
    parser.add_argument("--work", type=Path, default=ROOT / "runs", help="keeps the ablations")
    arguments = parser.parse_args()
    tables[arguments.table](range(FIRST_SEED, FIRST_SEED + arguments.scenes), arguments.work)


if __name__ == "__main__":
    main()
