"""Error and whole-process time of tunnel_slam, KISS-ICP and RKO-LIO on the same simulated bags."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from common import (
    FIRST_SEED,
    PEERS,
    command,
    figures_of,
    print_header,
    print_row,
    record_drive,
    timed,
)

from tunnel_slam.formats.bags import Bag

SYSTEMS = {"tunnel_slam": (command("run", "--out", "."), "trajectory.tum", "base_link")} | PEERS


def compare(seed, length, repeats, scratch):
    bag = scratch / "bag"
    record_drive(bag, seed, length)
    with Bag.open(bag) as opened:
        scans = opened.count("/ouster/points")
    costs = {name: [] for name in SYSTEMS}
    for repeat in range(repeats):  # interleaved, so that a busy spell hits all alike
        for name, (line, _, _) in SYSTEMS.items():
            (folder := scratch / f"{name}-{repeat}").mkdir()
            costs[name].append(timed([*line, bag], folder))
    for name, system in SYSTEMS.items():
        figures = figures_of(system, scratch / f"{name}-0", bag)
        seconds = statistics.median(costs[name])
        factors = ""
        if name == "tunnel_slam":
            counts = json.loads((scratch / f"{name}-0" / "summary.json").read_text())["factors"]
            factors = f"{counts['registrar']}, {counts['camera']}"
        errors = f"{figures['ate_rmse']:.3f}", f"{figures['drift_percent']:.2f}"
        print_row(
            seed,
            name,
            *errors,
            f"{seconds:.1f}",
            f"{1000 * seconds / scans:.0f}",
            factors,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drives", type=int, default=3)
    parser.add_argument("--length", type=float, default=40.0)
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    options = parser.parse_args()
    print_header(
        "seed",
        "system",
        "ATE (m)",
        "drift (%)",
        "time (s)",
        "ms a scan",
        "registrar, camera factors",
    )
    for seed in range(FIRST_SEED, FIRST_SEED + options.drives):
        with tempfile.TemporaryDirectory() as scratch:
            compare(seed, options.length, options.repeats, Path(scratch))


if __name__ == "__main__":
    main()
