"""Simulated 16-beam drone flights round a building, through `align --sequential`.

usage: python benchmarks/drone.py steps [METHOD]... | flights | full
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import open3d as o3d
from common import FIRST_SEED, command, measured, print_header, print_row

from tunnel_slam import align
from tunnel_slam.alignment.placing import Placer, by_method
from tunnel_slam.alignment.scans import Scans
from tunnel_slam.alignment.sequential import align_in_sequence
from tunnel_slam.pointops import evenly
from tunnel_slam.registration.methods import Choice
from tunnel_slam.simulation.drone import ERRORS, Flight

SCANS, STRIDE = 7290, 50  # as published
WRONG = 0.3  # metres by which a pose misplaces its scan's points, RMS
PUBLISHED = """
Published, from different data (7,290 real scans, no ground truth, plots only): ICP returned the
identity; DGR and LMVR lowered the error of later scans but also returned arbitrary poses, one of
which the metric approved; the map filled an 8 GB GPU after a few merges; no global refinement ran.
"""


def icp(scan, target, rough):
    """Open3D's point-to-plane ICP, pairing points up to a wall's thickness apart."""
    moving, fixed = (
        o3d.geometry.PointCloud(o3d.utility.Vector3dVector(cloud.points.astype(float)))
        for cloud in (scan, target)
    )
    fixed.normals = o3d.utility.Vector3dVector(target.normals.astype(float))
    tools = o3d.pipelines.registration
    to_plane = tools.TransformationEstimationPointToPlane()
    return np.array(tools.registration_icp(moving, fixed, 1.0, rough, to_plane).transformation)


def outcome(flight, corrections):
    placed = np.flatnonzero(np.isfinite(corrections[:, 0, 0]))
    poses, sample = corrections @ flight.rough_poses, evenly(placed, 300)
    errors = flight.misplacements(poses, placed)
    walls = [flight.wall_thickness(chosen, sample) for chosen in (flight.rough_poses, poses)]
    return (
        f"{len(placed)} of {len(poses)}",
        (errors > WRONG).sum(),
        *(f"{value:.3f}" for value in (np.median(errors), errors.max(), *walls)),
    )


OUTCOME = ("placed", "wrong", "median error (m)", "worst", "walls before (m)", "after")


def steps(*methods):
    """Every 50th scan of one lap, under each pipeline."""
    flight = Flight(FIRST_SEED, SCANS // STRIDE, plain=False)
    scans, priors = Scans(map(flight.scan, range(len(flight.poses)))), flight.rough_poses
    registrars = {"ICP": icp} | {
        method: by_method(Choice(method), refine=False) for method in methods
    }
    placers = {
        f"{name}, {metric}": Placer(registrar, metric, refine=False)
        for name, registrar in registrars.items()
        for metric in ("literal", "cured")
    }
    placers |= {"default, unrefined": Placer(refine=False), "default": Placer()}
    runs = {name: align_in_sequence(scans, priors, 1, placer) for name, placer in placers.items()}
    print("The corner error (m) before and after each step; x marks a discarded one.\n")
    print_header("scan", *runs)
    for row in zip(*(run.steps for run in runs.values()), strict=True):
        cells = (f"{s.before:.2f} > {s.after:.2f}{' x' * bool(s.reason)}" for s in row)
        print_row(row[0].scan * STRIDE, *cells)
    print()
    print_header("pipeline, metric", "median corner error before", "after", *OUTCOME)
    for name, run in runs.items():
        corners = np.nanmedian([(step.before, step.after) for step in run.steps], axis=0)
        corrections = run.poses @ np.linalg.inv(priors)
        print_row(name, *(f"{value:.3f}" for value in corners), *outcome(flight, corrections))
    print(PUBLISHED)


def flights():
    """Each kind of pre-alignment error, on a bare box and on a building with details."""
    print_header("building", "pre-alignment", "loose", *OUTCOME)
    for plain in (True, False):
        for seed, error in enumerate(ERRORS, FIRST_SEED + 1 + 3 * plain):
            flight = Flight(seed, 200, error, plain)
            found = align(map(flight.rough_scan, range(200)), sequential=True, stride=5)
            row = outcome(flight, found.poses)
            print_row("bare" if plain else "detailed", error, len(found.loose), *row)


def full():
    """The whole command on the published number of scans. It needs 2 GB of disk."""
    flight = Flight(FIRST_SEED, SCANS, plain=False, laps=2)
    with tempfile.TemporaryDirectory() as folder:
        (scans := Path(folder, "scans")).mkdir()
        for index in range(SCANS):
            np.save(scans / f"scan{index}.npy", flight.rough_scan(index))
        line = command("align", scans, "--sequential", "--stride", STRIDE, "--out", "out")
        seconds, peak = measured(line, folder)
        corrections = np.tile(np.eye(4), (SCANS, 1, 1))
        corrections[:, :3] = np.loadtxt(Path(folder, "out", "poses.txt")).reshape(-1, 3, 4)
    print_header("points a scan", *OUTCOME, "seconds", "peak memory (GB)")
    print_row(len(flight.scan(0)), *outcome(flight, corrections), f"{seconds:.0f}", f"{peak:.2f}")
    print(PUBLISHED)


if __name__ == "__main__":
    tables = {"steps": steps, "flights": flights, "full": full}
    if len(sys.argv) < 2 or sys.argv[1] not in tables:
        raise SystemExit(__doc__)
    tables[sys.argv[1]](*sys.argv[2:])
