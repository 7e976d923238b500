"""What the benchmarks share."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.tunnel import coripe_like

ROOT = Path(__file__).resolve().parent.parent
FIRST_SEED = 2000  # no test, demo or training world has these seeds


def record_drive(path, seed, length):
    Drive(coripe_like(seed), DriveSpec(length)).record(path)


def timed(line, folder):
    """Seconds and peak megabytes of a whole process."""
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(line, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = status, time.perf_counter() - began
        if status:
            output.seek(0)
            raise SystemExit(f"{line[0]} failed:\n{output.read().decode()[-2000:]}")
    return seconds, usage.ru_maxrss / 1024


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))
