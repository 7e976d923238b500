"""One simulated drive, recorded in each form of test/forms.py and run with default settings."""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from common import FIRST_SEED, ROOT, in_parallel, print_header, print_row

from tunnel_slam import run_recording
from tunnel_slam.errors import TunnelSlamError
from tunnel_slam.formats.trajectories import read_trajectory
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.scenarios import CAMERA_ONLY, LASER_ONLY, NO_STAINS
from tunnel_slam.simulation.tunnel import coripe_like

sys.path.insert(0, str(ROOT / "test"))
import forms

TUNNELS = {"usual": {}, "stains": LASER_ONLY, "texture": CAMERA_ONLY, "fixtures": NO_STAINS}


def drive_of(options):
    spec = DriveSpec(options.length, 2.0, stops=1, stop_seconds=2.0)
    tunnel = replace(coripe_like(options.seed), **TUNNELS[options.tunnel])
    return Drive(tunnel, spec, image_size=(1280, 880), lidar_size=options.lidar)


def measure(job):
    name, options, work = job
    form, folder = forms.FORMS[name], Path(tempfile.mkdtemp(dir=work))
    forms.write(folder / "bag", forms.rewritten(forms.records_of(work / "clean"), form))
    try:
        summary = run_recording(folder / "bag", folder / "out").summary
        trajectory = read_trajectory(folder / "out" / "trajectory.tum")
        ate = forms.ate(trajectory, drive_of(options), form)
        print_row(name, f"{ate:.3f}", "; ".join(forms.faults(form, summary, ate)) or "yes")
    except TunnelSlamError as error:
        print_row(name, "", error)
    shutil.rmtree(folder)
    return []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    parser.add_argument("--length", type=float, default=12.0)
    parser.add_argument("--tunnel", choices=TUNNELS, default="usual")
    parser.add_argument("--lidar", type=int, nargs=2, default=(128, 1024), help="Beams, columns.")
    parser.add_argument("--only", nargs="+", default=[""], help="Parts of the forms' names.")
    options = parser.parse_args()
    names = [name for name in forms.FORMS if any(part in name for part in options.only)]
    with tempfile.TemporaryDirectory() as work:
        drive_of(options).record(Path(work) / "clean")
        print_header("form", "ATE (m)", "cues and warnings as expected")
        in_parallel(measure, [(name, options, Path(work)) for name in names])


if __name__ == "__main__":
    main()
