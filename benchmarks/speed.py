"""Whole processes side by side: tunnel_slam, KISS-ICP and RKO-LIO on one simulated bag.

Then our time by stage and, if TUNNEL_SLAM_DATA is set, the NCLT scans beside KISS-ICP.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import (
    FIRST_SEED,
    PEER_PROGRAMS,
    PEERS,
    command,
    figures_of,
    measured,
    print_header,
    print_row,
    record_drive,
)

from tunnel_slam.formats.clouds import read_cloud, scan_files

WITHOUT = [f"--set={part}.enabled=false" for part in ("camera", "registrar", "loops")]
OURS = {"tunnel_slam": [], "tunnel_slam, LiDAR and IMU only": WITHOUT}
SYSTEMS = {
    name: (command("run", "--out", ".", *options), "trajectory.tum", "base_link")
    for name, options in OURS.items()
} | PEERS


def cache(folder):
    """So that no system waits for the disk where another did not."""
    for file in folder.iterdir():
        with file.open("rb", buffering=0) as stream:
            while stream.read(2**22):
                pass


def side_by_side(lines, data, repeats, scratch):
    """Median seconds and gigabytes. The runs are interleaved, so a busy spell hits all alike."""
    costs = {name: [] for name in lines}
    for repeat in range(repeats):
        for name, line in lines.items():
            (folder := scratch / f"{name}-{repeat}").mkdir(parents=True)
            cache(data)
            costs[name].append(measured(line, folder))
    return {name: np.median(runs, axis=0) for name, runs in costs.items()}


def in_tunnel(bag, repeats, scratch):
    lines = {name: [*line, bag] for name, (line, _, _) in SYSTEMS.items()}
    costs = side_by_side(lines, bag, repeats, scratch)
    summary = json.loads((scratch / "tunnel_slam-0" / "summary.json").read_text())
    fastest = min(costs[name][0] for name in PEERS)
    print(f"{summary['scans']} scans; factors: {summary['factors']}")
    print_header("system", "ATE (m)", "drift (%)", "s", "ms a scan", "of the fastest peer", "GB")
    for name, (seconds, gigabytes) in costs.items():
        figures = figures_of(SYSTEMS[name], scratch / f"{name}-0", bag)
        errors = f"{figures['ate_rmse']:.3f}", f"{figures['drift_percent']:.2f}"
        times = f"{seconds:.1f}", f"{1000 * seconds / summary['scans']:.1f}"
        print_row(name, *errors, *times, f"{seconds / fastest:.2f}", f"{gigabytes:.2f}")


def on_nclt(scans, repeats, scratch):
    """KISS-ICP reads no LAZ, so both get KITTI files."""
    (folder := scratch / "scans").mkdir(parents=True)
    for number, file in enumerate(scan_files(scans)):
        read_cloud(file).astype(np.float32).tofile(folder / f"{number:06}.bin")
    lines = {
        "tunnel_slam": command("run", folder, "--out", "."),
        "KISS-ICP": [PEER_PROGRAMS / "kiss_icp_pipeline", folder],
    }
    print_header("on NCLT", "s", "GB")
    for name, (seconds, gigabytes) in side_by_side(lines, folder, repeats, scratch).items():
        print_row(name, f"{seconds:.1f}", f"{gigabytes:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=FIRST_SEED + 200)
    parser.add_argument("--length", type=float, default=175.0, help="a metre takes 70 MB")
    parser.add_argument("--bag", type=Path, help="keeps the bag, or holds it already")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        bag = (options.bag or scratch / "bag").resolve()
        if not bag.exists():
            record_drive(bag, options.seed, options.length)
        stages = [sys.executable, Path(__file__).with_name("stages.py"), bag]
        cache(bag)
        subprocess.run(stages, check=True)  # first, since it also compiles the kernels
        in_tunnel(bag, options.repeats, scratch / "tunnel")
        if data := os.environ.get("TUNNEL_SLAM_DATA"):
            on_nclt(Path(data) / "nclt" / "scans", options.repeats, scratch / "nclt")


if __name__ == "__main__":
    main()
