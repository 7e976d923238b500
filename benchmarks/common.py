"""What the benchmarks share."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from threading import Event, Thread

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


def _watch_memory(pid, peaks, ended):
    while not ended.wait(0.1):
        with suppress(OSError, TypeError):  # a process has just ended
            lists = Path(f"/proc/{pid}/task").glob("*/children")
            for member in [pid, *(child for file in lists for child in file.read_text().split())]:
                status = Path(f"/proc/{member}/status").read_text()
                peaks[member] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1e6


def measured(line, folder):
    """The seconds that a whole process takes, and the sum of its and its children's peak GB."""
    peaks, ended, began = {}, Event(), time.perf_counter()
    with subprocess.Popen(
        line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        Thread(target=_watch_memory, args=(process.pid, peaks, ended), daemon=True).start()
        complaints = process.communicate()[1]
    ended.set()
    if process.returncode:
        raise SystemExit(f"{line[0]} failed:\n{complaints[-2000:]}")
    return time.perf_counter() - began, sum(peaks.values())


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
