"""The share of 6.3 MB clouds that the node answers at 10 Hz, with IMU and camera, over real DDS."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import FIRST_SEED, ROOT, print_header, print_row, record_drive

from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.stations import read_prism_track
from tunnel_slam.formats.trajectories import read_trajectory

PLAYER = [
    ROOT / "test/ros/isolated.sh",
    ROOT / ".venv-ros/bin/python",
    ROOT / "test/ros/play_into_node.py",
]
PUBLISHERS = {
    "best effort, our profile": [],
    "the same, with every view subscribed": ["--views"],
    "reliable, default DDS": ["--reliable"],
}


def measure(bag, out, options):
    subprocess.run([*PLAYER, bag, out, "--speed", "1", *options], check=True, capture_output=True)
    heard = json.loads((out / "heard.json").read_text())
    answers, sent = heard["odometry"], np.array(heard["sent_at"])
    clouds = [round((answer["stamp"] - answers[0]["stamp"]) / 1e8) for answer in answers]
    delays = 1000 * ([answer["heard_at"] for answer in answers] - sent[clouds])
    ate = score(read_trajectory(next(out.glob("*/trajectory.tum"))), read_prism_track(bag)).figures[
        "ate_rmse"
    ]
    factors = json.loads(next(out.glob("*/summary.json")).read_text())["factors"]
    latency = f"{np.median(delays):.0f}, {np.percentile(delays, 99):.0f}"
    return f"{len(answers)} of {len(sent)}", latency, f"{ate:.3f}", factors["registrar"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=float, default=40.0)
    with tempfile.TemporaryDirectory() as scratch:
        record_drive(bag := Path(scratch) / "bag", FIRST_SEED, parser.parse_args().length)
        print_header(
            "publisher", "answered", "latency: median, 99 % (ms)", "ATE (m)", "registrar factors"
        )
        for number, (name, options) in enumerate(PUBLISHERS.items()):
            print_row(name, *measure(bag, Path(scratch) / str(number), options))


if __name__ == "__main__":
    main()
