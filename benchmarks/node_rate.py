"""The clouds that the node answers, and how soon, with IMU and camera, over real DDS.

A latency runs from when the player has handed a cloud to DDS until the node publishes its pose.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import FIRST_SEED, ROOT, print_header, print_row

from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.stations import read_prism_track
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.simulation import drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.tunnel import coripe_like

PLAYER = [
    ROOT / "test/ros/isolated.sh",
    ROOT / ".venv-ros/bin/python",
    ROOT / "test/ros/play_into_node.py",
]
# The columns of a cloud, the seconds between images in the bag, and the player's options.
CASES = {
    "1024 x 128 at 10 Hz": (1024, 0.1, []),
    "the same, with every view subscribed": (1024, 0.1, ["--views"]),
    "the same, reliable, with default DDS": (1024, 0.1, ["--reliable"]),
    "1024 x 128 and images at 20 Hz": (1024, 0.1, ["--speed", "2"]),
    "2048 x 128 at 10 Hz, images at 20 Hz": (2048, 0.05, []),
}


def measure(bag, out, options):
    subprocess.run([*PLAYER, bag, out, "--speed", "1", *options], check=True, capture_output=True)
    heard = json.loads((out / "heard.json").read_text())
    answers, sent = heard["odometry"], np.array(heard["sent_at"])
    clouds = [round((answer["stamp"] - answers[0]["stamp"]) / 1e8) for answer in answers]
    delays = 1000 * ([answer["published_at"] for answer in answers] - sent[clouds])
    ate = score(read_trajectory(next(out.glob("*/trajectory.tum"))), read_prism_track(bag)).figures[
        "ate_rmse"
    ]
    factors = json.loads(next(out.glob("*/summary.json")).read_text())["factors"]
    latency = f"{np.median(delays):.0f}, {np.percentile(delays, 99):.0f}"
    return f"{len(answers)} of {len(sent)}", latency, f"{ate:.3f}", factors["registrar"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=float, default=40.0)
    parser.add_argument("--work", type=Path, help="keeps the bags, or holds them already")
    arguments = parser.parse_args()
    motion = DriveSpec(arguments.length)
    print_header("clouds", "answered", "latency: median, 99 % (ms)", "ATE (m)", "registrar factors")
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, (columns, period, options)) in enumerate(CASES.items()):
            if not (bag := Path(arguments.work or scratch) / f"bag{columns}").exists():
                drive.IMAGE_PERIOD = period
                drive.Drive(coripe_like(FIRST_SEED), motion, lidar_size=(128, columns)).record(bag)
            print_row(name, *measure(bag, Path(scratch) / str(number), options))


if __name__ == "__main__":
    main()
