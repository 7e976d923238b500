"""Recall (3 degrees, 0.3 m) on raw scans 1 to 4 m apart, at any yaw, in simulated tunnels."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import FIRST_SEED, ROOT, command, in_parallel, measured, print_header, print_row

from tunnel_slam import register
from tunnel_slam.geometry import separation
from tunnel_slam.simulation.building import Building
from tunnel_slam.simulation.stations import scan_pairs
from tunnel_slam.simulation.tunnel import coripe_like
from tunnel_slam.training.loop import succeeded
from tunnel_slam.training.simulated import FIRST_TRAINING_SEED

NAMES = {"cofinet": "CoFiNet", "geotransformer": "GeoTransformer"}
UNTUNED_STEPS = 1000


def record_buildings(folder):
    """Walks through ten buildings in a row, with their poses."""
    folder.mkdir(parents=True)
    rows = []
    for number in range(10):
        for cloud, pose in Building(FIRST_TRAINING_SEED + number).scans(30.0, 1.0):
            np.save(folder / f"{len(rows)}.npy", cloud)
            pose[0, 3] += 200 * number
            rows.append(pose[:3].ravel())
    np.savetxt(folder / "poses.txt", rows)


def train_untuned(folder, method):
    """The stand-in for the study's street weights: a model that has never seen a tunnel."""
    out = folder / f"{method}.safetensors"
    if not out.exists():
        options = "--method", method, "--from", "scratch", "--steps", UNTUNED_STEPS
        measured(command("train", folder / "scans", *options, "--out", out), ROOT)
    return [(method, out)]


def variants(untuned):
    yield "identity", None
    yield "FPFH + RANSAC", {"method": "fpfh"}
    for method, name in NAMES.items():
        yield f"{name}, before tunnels", {"method": method, "weights": untuned[method]}
        yield name, {"method": method}
    yield "GeoTransformer + RANSAC", {"method": "geotransformer", "estimator": "ransac"}
    yield "`auto`, refined", {"refine": True}


def measure(untuned, seed):
    rows = []
    for source, target, truth in scan_pairs(coripe_like(seed), 5):
        for name, options in variants(untuned):
            for columns in (4, 3):
                clouds, began = (source[:, :columns], target[:, :columns]), time.perf_counter()
                found = options and register(*clouds, **{"refine": False} | options)
                seconds, pose = time.perf_counter() - began, found.transform if found else np.eye(4)
                figures = succeeded(pose, truth), bool(found and found.accepted), seconds
                rows.append((name, columns, (*figures, *separation(pose, truth))))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tunnels", type=int, default=40)
    parser.add_argument("--work", type=Path, required=True, help="keeps the untuned models")
    parser.add_argument("--kitti", type=Path, help="the authors' checkpoint, as 'before tunnels'")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    if not (work / "scans").exists():
        record_buildings(work / "scans")
    untuned = dict(in_parallel(partial(train_untuned, work), NAMES))
    untuned["geotransformer"] = arguments.kitti or untuned["geotransformer"]
    rows = in_parallel(partial(measure, untuned), range(FIRST_SEED, FIRST_SEED + arguments.tunnels))
    print_header(
        "method",
        "reflectivity",
        "pairs",
        "recall (%)",
        "RRE (°)",
        "RTE (m)",
        "RTE, all (m)",
        "accepted",
        "wrongly",
        "s a pair",
    )
    for columns in (4, 3):
        for name, _ in variants(untuned):
            values = np.array([row[2] for row in rows if row[:2] == (name, columns)])
            right, accepted, seconds, metres, radians = values.T
            hits = right > 0
            errors = (
                [f"{np.degrees(radians[hits].mean()):.2f}", f"{metres[hits].mean():.3f}"]
                if hits.any()
                else ["", ""]
            )
            counts = int(accepted.sum()), int(accepted[~hits].sum())
            recall, shade = f"{100 * right.mean():.1f}", "yes" if columns == 4 else "no"
            print_row(
                name,
                shade,
                len(right),
                recall,
                *errors,
                f"{metres.mean():.2f}",
                *counts,
                f"{np.median(seconds):.2f}",
            )


if __name__ == "__main__":
    main()
