"""Error and time on simulated 75 m handheld walks: sparse scans at 2 Hz, with no IMU."""

import argparse
import time

import numpy as np
from common import FIRST_SEED, print_header, print_row

from tunnel_slam import Scan, Slam
from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.stations import PrismTrack
from tunnel_slam.simulation.building import Building


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walks", type=int, default=5)
    print_header("seed", "poses", "ATE (m)", "recovered", "lost", "ms a scan")
    for seed in range(FIRST_SEED, FIRST_SEED + parser.parse_args().walks):
        clouds, poses = zip(*Building(seed).scans(75.0, 2.0), strict=True)
        began, slam = time.perf_counter(), Slam()
        for number, cloud in enumerate(clouds):
            slam.add_scan(Scan(number * 500_000_000, cloud))
        result = slam.finish()
        milliseconds, summary = 1000 * (time.perf_counter() - began) / len(clouds), result.summary
        truth = PrismTrack(np.arange(len(poses)) * 500_000_000, np.array(poses)[:, :3, 3])
        ate = score(result.trajectory, truth, offset=0.0).figures["ate_rmse"]
        counts = summary["recovered_scans"], summary["lost_scans"]
        print_row(
            seed,
            f"{summary['scans']} of {len(clouds)}",
            f"{ate:.3f}",
            *counts,
            f"{milliseconds:.0f}",
        )


if __name__ == "__main__":
    main()
