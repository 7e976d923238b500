"""Recall (3 degrees, 0.3 m) on raw scans 1 to 4 m apart, at any yaw, in simulated tunnels."""

import argparse
import time
from collections import defaultdict

import numpy as np
from common import FIRST_SEED, print_header, print_row

from tunnel_slam import register
from tunnel_slam.geometry import invert, separation
from tunnel_slam.simulation.stations import nearby_pairs, scattered_scans
from tunnel_slam.simulation.tunnel import coripe_like
from tunnel_slam.training.loop import succeeded

# The method, whether to refine, and how many columns of the clouds it gets.
VARIANTS = {
    "GeoTransformer, unrefined": ("geotransformer", False, 4),
    "the same, without reflectivity": ("geotransformer", False, 3),
    "FPFH, unrefined": ("fpfh", False, 4),
    "`auto`, refined": ("auto", True, 4),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tunnels", type=int, default=12)
    rows = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + parser.parse_args().tunnels):
        clouds, poses = zip(*scattered_scans(coripe_like(seed), 6), strict=True)
        for i, j in nearby_pairs(poses):
            truth = invert(poses[i]) @ poses[j]
            for name, (method, refine, columns) in VARIANTS.items():
                began = time.perf_counter()
                found = register(clouds[j][:, :columns], clouds[i][:, :columns], method, refine)
                seconds, right = time.perf_counter() - began, succeeded(found.transform, truth)
                rows[name].append(
                    (right, found.accepted, *separation(found.transform, truth), seconds)
                )
    print_header(
        "method",
        "pairs",
        "recall (%)",
        "mean error of successes",
        "accepted",
        "wrongly",
        "s a pair",
    )
    for name, values in rows.items():
        right, accepted, metres, radians, seconds = np.array(values).T
        hits = right > 0
        error = (
            f"{metres[hits].mean():.3f} m, {np.degrees(radians[hits].mean()):.2f}°"
            if hits.any()
            else ""
        )
        counts = int(accepted.sum()), int(accepted[~hits].sum())
        print_row(
            name,
            len(right),
            f"{100 * right.mean():.1f}",
            error,
            *counts,
            f"{np.median(seconds):.2f}",
        )


if __name__ == "__main__":
    main()
