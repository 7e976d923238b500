"""What `auto` accepts in simulated tunnels that invite a wrong answer."""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
from common import FIRST_SEED, in_parallel, print_header, print_row
from fine_tuning import metro

from tunnel_slam import register
from tunnel_slam.geometry import invert
from tunnel_slam.simulation.stations import scan_pairs, scattered_scans
from tunnel_slam.simulation.tunnel import coripe_like, random_tunnel
from tunnel_slam.training.loop import succeeded

APART = "the same, scans 40 m apart"


def stainless(seed, jitter=0.0, rows=2, **more):
    spec = coripe_like(seed)
    fixtures = [replace(row, jitter=jitter) for row in spec.fixtures[:: (-1) ** seed][:rows]]
    return replace(spec, laser_stains=0.0, fixtures=tuple(fixtures), **more)


TUNNELS = {
    "featureless tube": lambda seed: stainless(seed, rows=0),
    "periodic joints alone": lambda seed: stainless(seed, rows=0, joint_spacing=1.5 + seed % 10),
    "periodic ribs alone": lambda seed: stainless(seed, rows=0, rib_spacing=1.0 + seed % 5),
    "one row of periodic fixtures": lambda seed: stainless(seed, rows=1),
    "two rows of periodic fixtures": stainless,
    "irregular fixtures": lambda seed: stainless(seed, jitter=0.3),
    APART: lambda seed: stainless(seed, jitter=0.3),
    "faint stains (3 %)": lambda seed: replace(coripe_like(seed), laser_stains=0.03),
    "metro": metro,
    "metro without stains": lambda seed: replace(metro(seed), laser_stains=0.0),
    "any simulated tunnel": random_tunnel,
}


def measure(job):
    name, seed = job
    if name == APART:
        scans = list(scattered_scans(TUNNELS[name](seed), 52))
        pairs = [
            (b, a, invert(here) @ there)
            for (a, here), (b, there) in zip(scans[:5], scans[47:], strict=True)
        ]
    else:
        pairs = scan_pairs(TUNNELS[name](seed), 4)
    found = [(register(source, target), truth) for source, target, truth in pairs]
    return [(name, succeeded(f.transform, truth), f.accepted) for f, truth in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tunnels", type=int, default=10, help="of each kind")
    seeds = range(FIRST_SEED + 100, FIRST_SEED + 100 + parser.parse_args().tunnels)
    rows = in_parallel(measure, product(TUNNELS, seeds))
    print_header("tunnel", "pairs", "best guess right", "accepted", "wrongly")
    for name in TUNNELS:
        right, accepted = np.array([row[1:] for row in rows if row[0] == name]).T
        print_row(name, len(right), right.sum(), accepted.sum(), (accepted & ~right).sum())


if __name__ == "__main__":
    main()
