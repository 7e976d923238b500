"""Marks and a bulge on two visits to unseen simulated tunnels: the table of docs/inspection.md."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import FIRST_SEED, print_header, print_row

from tunnel_slam import Slam, locate
from tunnel_slam.geometry import apply
from tunnel_slam.inspection.centre_line import CentreLine, clock_of
from tunnel_slam.process import tune_for_tracking
from tunnel_slam.run_folder import RunFolder
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.nuisances import Nuisances
from tunnel_slam.simulation.trial import play
from tunnel_slam.simulation.tunnel import Bulge, Mark, coripe_like, random_tunnel
from tunnel_slam.simulation.visits import map_from_world, nearest_sighting

LENGTH, SECOND_LENGTH, SPEED = 40.0, 26.0, 2.0
MARKS = (Mark(18.0, 0.8), Mark(20.0, 0.45), Mark(22.0, 0.2))
CAMERA = Nuisances(camera_delay=0.03, camera_turn=0.01, camera_shift=0.01)


def visit(tunnel, spec, out, saved=None):
    drive = Drive(tunnel, spec, nuisances=CAMERA)
    slam = Slam(rig=drive.rig, saved=saved)
    result = play((reading for _, reading in drive.readings()), [slam])[0]
    return drive, result, RunFolder(out).write(result, slam.settings)


def spot_errors(drive, out, world):
    """Millimetres off, and the sigma that was given, for each mark."""
    cells = []
    for mark in MARKS:
        if seen := nearest_sighting(drive, mark):
            spot = locate(out, *seen.pixel, image=seen.image)
            miss = np.linalg.norm(spot.position - apply(world, drive.tunnel.on_lining(mark)))
            cells.append(f"{1000 * miss:.0f} ({1000 * spot.sigma:.0f})")
    return ", ".join(cells)


def measure(number, folder):
    seed, against = FIRST_SEED + number, bool(number % 2)
    tunnel = replace((random_tunnel if number else coripe_like)(seed), length=LENGTH, marks=MARKS)
    drive, first, _ = visit(tunnel, DriveSpec(LENGTH, SPEED, lane=-0.6), folder / "first")
    world, bulge = map_from_world(drive, first), Bulge(20.0, (0.7, 0.3, 0.55)[number])
    start = (LENGTH + (SECOND_LENGTH if against else -SECOND_LENGTH)) / 2
    spec = DriveSpec(SECOND_LENGTH, SPEED, visit=1, start=start, against=against, lane=0.6)
    again, _, run = visit(replace(tunnel, bulges=(bulge,)), spec, folder / "second", first.map)

    centre = apply(world, again.tunnel.on_lining(bulge))
    true = CentreLine(first.map.centre_line).straightened(centre[None])[0]
    changes = run.lining.changes if run.lining else []
    found = [
        change
        for change in changes
        if abs(change.chainage - true[0]) < 0.3 and abs(change.clock - clock_of(true)) < 0.3
    ]
    print_row(
        seed,
        f"{tunnel.section}, {tunnel.width:.1f} m",
        "back" if against else "same",
        spot_errors(drive, folder / "first", world),
        spot_errors(again, folder / "second", world) if run.lining else "not localised",
        f"{1000 * found[0].depth:.0f}" if found else "missed",
        len(changes) - len(found),
    )


if __name__ == "__main__":
    tune_for_tracking()
    print_header(
        *("seed", "tunnel", "second visit", "marks, first visit (mm)", "marks, second visit (mm)"),
        *("30 mm bulge (mm)", "false changes"),
    )
    for number in range(3):
        with tempfile.TemporaryDirectory() as folder:
            measure(number, Path(folder))
