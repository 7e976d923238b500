import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tunnel_slam.process import tune_for_tracking

tune_for_tracking()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
collect_ignore = ["ros"]


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("TUNNEL_SLAM_DATA"):
        pytest.skip("TUNNEL_SLAM_DATA does not name the folder of real test data")
    return Path(os.environ["TUNNEL_SLAM_DATA"])


@pytest.fixture(scope="session")
def command():
    def call(*arguments):
        line = [sys.executable, "-m", "tunnel_slam", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, timeout=400)

    return call


@pytest.fixture(scope="session")
def demo(command, tmp_path_factory):
    """The demo's folder, with its bag, and what it printed."""
    out = tmp_path_factory.mktemp("demo")
    done = command("demo", "--out", out)
    assert done.returncode == 0, done.stderr
    return out, done.stdout


@pytest.fixture(scope="session")
def short_drive():
    from tunnel_slam.simulation.drive import Drive
    from tunnel_slam.simulation.motion import DriveSpec
    from tunnel_slam.simulation.tunnel import coripe_like

    return Drive(coripe_like(101), DriveSpec(6.0, 2.0, moving_start=True), image_size=(640, 440))


@pytest.fixture(scope="session")
def short_bag(short_drive, tmp_path_factory):
    path = tmp_path_factory.mktemp("short") / "bag"
    short_drive.record(path)
    return path
