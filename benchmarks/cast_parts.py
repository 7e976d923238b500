"""Simulated cast parts on a turntable, none trained on, in the layout of the published table."""

import argparse
import time
from functools import partial
from itertools import combinations

import numpy as np
from common import FIRST_SEED, in_parallel, print_header, print_row
from scan_pairs import overlap

from tunnel_slam import register
from tunnel_slam.geometry import invert, separation
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.simulation.parts import part_mesh, part_views

DEGREES, METRES = 5, 0.02
NEAR = np.cos(np.radians(50))
FLIPPED = 30  # degrees
OWN = {"refine": False}
LGR = OWN | {"method": "geotransformer"}
RANSAC = LGR | {"estimator": "ransac"}
VARIANTS = {
    "auto": {},
    "FPFH + RANSAC": OWN | {"method": "fpfh", "estimator": "ransac"},
    "CoFiNet, general": OWN | {"method": "cofinet"},
    "GeoTransformer LGR, general": LGR | {"weights": "general"},
    "GeoTransformer RANSAC, general": RANSAC | {"weights": "general"},
    "GeoTransformer LGR, parts": LGR | {"weights": "parts"},
    "GeoTransformer RANSAC, parts": RANSAC | {"weights": "parts"},
}
PUBLISHED = """
Published recall, from different data (20 real parts; near and far views): FPFH 66.4 and 10.6 %;
CoFiNet 69.6 and 15.0; GeoTransformer with LGR 79.3 and 21.3, with RANSAC 80.2 and 28.0; after
fine-tuning, 89.4 and 67.9, and 93.0 and 73.1.
"""


def cases(seed, each):
    """The group, the source, the target and the truth. Some views go against the CAD mesh."""
    views, rng = part_views(seed), np.random.default_rng(seed)
    clouds, room = [Cloud.of(points) for points, _ in views], {"near": each, "far": each}
    for i, j in rng.permutation(list(combinations(range(len(views)), 2))):
        truth = invert(views[i][1]) @ views[j][1]
        group = "near" if truth[2, 2] > NEAR else "far"
        if room[group] and (group == "near" or overlap(views[j][0], views[i][0], truth) >= 0.1):
            room[group] -= 1
            yield group, clouds[j], clouds[i], truth
    mesh = Cloud.of_mesh(*part_mesh(seed))
    for j in rng.permutation(len(views))[: each // 2]:
        yield "mesh", clouds[j], mesh, views[j][1]


def measure(variants, each, seed):
    rows = []
    for group, source, target, truth in cases(seed, each):
        for name in variants:
            began, found = time.perf_counter(), register(source, target, **VARIANTS[name])
            metres, radians = separation(found.transform, truth)
            seconds = time.perf_counter() - began
            rows.append((name, group, np.degrees(radians), metres, found.accepted, seconds))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    parser.add_argument("--parts", type=int, default=20)
    parser.add_argument("--pairs", type=int, default=6, help="of each group, for a part")
    options = parser.parse_args()
    seeds = range(FIRST_SEED + 100, FIRST_SEED + 100 + options.parts)
    rows = in_parallel(partial(measure, options.variants, options.pairs), seeds)
    verdicts = "accepted", "wrong and accepted", "of them flipped"
    print_header("method", "views", "recall", "RRE (°)", "RTE (mm)", *verdicts, "s a pair")
    for name in options.variants:
        for group in ("near", "far", "mesh"):
            own = [row[2:] for row in rows if row[:2] == (name, group)]
            degrees, metres, accepted, seconds = np.array(own).T
            right, accepted = (degrees < DEGREES) & (metres < METRES), accepted > 0
            print_row(
                name,
                group,
                f"{100 * right.mean():.1f} % of {len(right)}",
                f"{degrees[right].mean():.2f}" if right.any() else "",
                f"{1000 * metres[right].mean():.1f}" if right.any() else "",
                f"{100 * accepted.mean():.0f} %",
                (accepted & ~right).sum(),
                (accepted & (degrees > FLIPPED)).sum(),
                f"{np.median(seconds):.2f}",
            )
    print(PUBLISHED)


if __name__ == "__main__":
    main()
