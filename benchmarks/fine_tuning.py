"""Fine-tunes the shipped model on a bag from a kind of tunnel that its training never had."""

import argparse
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import FIRST_SEED, command, in_parallel, print_header, print_row

from tunnel_slam import register
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.stations import scan_pairs
from tunnel_slam.simulation.tunnel import Fixtures, coripe_like
from tunnel_slam.training.loop import succeeded

RING = 1.4  # metres


def metro(seed):
    """A bored tunnel of precast rings: joints, bolt bosses and cable brackets, all periodic."""
    bosses = [Fixtures(around, (0.2, 0.2, 0.2), RING) for around in np.linspace(0.05, 0.95, 10)]
    brackets = [Fixtures(a, (0.1, 0.35, 0.3), RING, under_pipe=True) for a in (0.2, 0.8)]
    return replace(
        coripe_like(seed),
        section="circle",
        width=5.8,
        height=5.0,
        lane_lines=False,
        joint_spacing=RING,
        fixtures=(*bosses, *brackets),
    )


def measure(models, seed):
    return [
        [
            succeeded(register(source, target, "geotransformer", False, weights).transform, truth)
            for weights in models
        ]
        for source, target, truth in scan_pairs(metro(seed), 5)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tunnels", type=int, default=20, help="other metro tunnels to test in")
    seed = FIRST_SEED + 200
    seeds = range(seed + 1, seed + 1 + parser.parse_args().tunnels)
    with tempfile.TemporaryDirectory() as name:
        bag, tuned = Path(name) / "bag", Path(name) / "tuned.safetensors"
        Drive(metro(seed), DriveSpec(60.0, 2.0), image_size=(800, 550)).record(bag)
        began = time.perf_counter()
        subprocess.run(command("train", bag, "--out", tuned), check=True)
        minutes = (time.perf_counter() - began) / 60
        right = np.array(in_parallel(partial(measure, [None, tuned]), seeds))
    print_header("pairs in other tunnels", "failures before", "failures after", "minutes")
    print_row(len(right), *(~right).sum(0), f"{minutes:.1f}")


if __name__ == "__main__":
    main()
