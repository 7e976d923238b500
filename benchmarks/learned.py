"""The general models, unrefined: on unseen simulated scenes, and on NCLT's scans 5 m apart.

`ablation` trains CDMCT with and without each part, and `noise` adds Gaussian noise to rooms.
"""

import argparse
import os
import time
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np
from common import FIRST_SEED, ROOT, command, in_parallel, print_header, print_row, timed
from scipy.spatial.transform import Rotation

from tunnel_slam.formats.clouds import read_cloud, scan_files
from tunnel_slam.formats.trajectories import read_poses
from tunnel_slam.geometry import apply, invert, rigid, separation, yaw_rotation
from tunnel_slam.pointops import Neighbours, evenly, voxel_means
from tunnel_slam.registration.checkpoint import shipped
from tunnel_slam.registration.learned import LearnedRegistrar
from tunnel_slam.registration.scale import common_voxel
from tunnel_slam.registration.views import GENERAL_VOXELS
from tunnel_slam.simulation.scenes import SCENES, scene_scans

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


def overlap(source, target, truth):
    """The smaller share of either cloud's surface that lies within a voxel of the other."""
    voxel = common_voxel([source, target], GENERAL_VOXELS)
    clouds = voxel_means(apply(truth, source), voxel), voxel_means(target, voxel)
    return min(
        np.mean(Neighbours(there).query(evenly(here, 500), 1, voxel) < len(there))
        for here, there in (clouds, clouds[::-1])
    )


def simulated_pairs(kind, seed, noise):
    """Up to three with high overlap and two with low. The source is turned any way."""
    rng = np.random.default_rng(seed)
    scans, room = scene_scans(kind, seed), {"high": 3, "low": 2}
    for i, j in rng.permutation(list(combinations(range(len(scans)), 2))):
        (target, here), (source, there) = scans[i], scans[j]
        share = overlap(source, target, invert(here) @ there)
        group = "high" if share > 0.3 else "low"
        turn = rigid(Rotation.from_quat(rng.normal(size=4)).as_matrix())
        if share > 0.1 and room[group]:
            room[group] -= 1
            source, target = (
                cloud + np.random.default_rng(len(cloud)).normal(0, noise, cloud.shape)
                for cloud in (source, target)
            )
            yield group, apply(turn, source), target, invert(here) @ there @ invert(turn)


def nclt_pairs(first):
    folder = Path(os.environ["TUNNEL_SLAM_DATA"]) / "nclt"
    files, poses = scan_files(folder / "scans"), read_poses(folder / "poses.txt")
    apart = np.linalg.norm(poses[first:, :3, 3] - poses[first, :3, 3], axis=1)
    second = first + np.argmax(apart > 4.7)
    turn = rigid(yaw_rotation(np.random.default_rng(first).uniform(0, 2 * np.pi)))
    source, target = (read_cloud(files[k])[:, :3] for k in (second, first))
    yield "nclt", apply(turn, source), target, invert(poses[first]) @ poses[second] @ invert(turn)


@cache
def guesser(weights):
    if weights is None:
        from tunnel_slam.registration.methods import FPFH_TODO

        return FPFH_TODO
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
        timed(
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
