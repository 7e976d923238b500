"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tunnel_slam.evaluation.score import score
from tunnel_slam.formats.stations import read_prism_track
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.process import tune_for_tracking
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.tunnel import coripe_like

ROOT = Path(__file__).resolve().parent.parent
FIRST_SEED = 2000  # no test, demo or training world has these seeds
PEER_PROGRAMS = ROOT / ".venv-peers" / "bin"
# The command, the trajectory that it leaves in its working folder, and the frame of that.
PEERS = {
    "KISS-ICP": (
        [PEER_PROGRAMS / "kiss_icp_pipeline", "--topic", "/ouster/points"],
        "results/latest/*_tum.txt",
        "os_lidar",
    ),
    "RKO-LIO": (
        [PEER_PROGRAMS / "rko_lio", "--base_frame", "base_link", "-o", "."],
        "**/*tum*.txt",
        "base_link",
    ),
}


def figures_of(system, folder, bag, offset=None):
    """Those of `eval` for the trajectory that a system has left in `folder`."""
    _, pattern, frame = system
    trajectory = read_trajectory(next(folder.glob(pattern)))
    return score(trajectory, read_prism_track(bag, base=frame), offset=offset).figures


def record_drive(path, seed, length):
    Drive(coripe_like(seed), DriveSpec(length)).record(path)


def timed(line, folder):
    """The seconds that a whole process takes."""
    began = time.perf_counter()
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{line[0]} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - began


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def in_parallel(function, jobs):
    """A process a core, each on one thread. The results of all jobs, joined."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(
        mp_context=get_context("spawn"), initializer=tune_for_tracking
    ) as pool:
        return [row for rows in pool.map(function, jobs) for row in rows]


def command(*arguments):
    return [sys.executable, "-m", "tunnel_slam", *map(str, arguments)]
