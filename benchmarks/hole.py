"""ATE of simulated drives that lose all sensors for two seconds, with and without the registrar."""

import argparse
from itertools import product

import numpy as np
from common import FIRST_SEED, in_parallel, print_header, print_row

from tunnel_slam import Image, ImuSample, Scan, Settings, Slam
from tunnel_slam.geometry import apply, procrustes
from tunnel_slam.sensors import SECOND_NS
from tunnel_slam.simulation.drive import START_NS, Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.tunnel import coripe_like

HOLE = 2.0  # seconds
# The drive, and the second at which the hole begins.
CASES = {
    "steady 1.2 m/s": (DriveSpec(20.0, 1.2), 8.0),
    "steady 3 m/s": (DriveSpec(24.0, 3.0), 4.5),
    "brakes from 2 m/s in the hole": (DriveSpec(20.0, 2.0, stops=1), 6.0),
    "sets off to 2 m/s in the hole": (DriveSpec(20.0, 2.0, stops=1), 9.4),
}


def measure(job):
    case, seed = job
    spec, begins = CASES[case]
    drive = Drive(coripe_like(seed), spec, image_size=(640, 440))
    runs = [Slam(Settings.of({"registrar.enabled": on}), drive.rig) for on in (True, False)]
    handlers = {Scan: Slam.add_scan, ImuSample: Slam.add_imu, Image: Slam.add_image}
    for _, reading in drive.readings():
        lost = 0 < (reading.stamp_ns - START_NS) / SECOND_NS - begins < HOLE
        for slam in runs if type(reading) in handlers and not lost else ():
            handlers[type(reading)](slam, reading)
    errors = []
    for slam in runs:
        trajectory = slam.finish().trajectory
        estimate, truth = trajectory.positions, drive.truth(trajectory.stamps_ns).positions
        misses = apply(procrustes(estimate, truth), estimate) - truth
        errors.append(f"{np.sqrt(np.square(misses).sum(1).mean()):.3f}")
    return [(case, *errors)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tunnels", type=int, default=3)
    rows = in_parallel(
        measure, product(CASES, range(FIRST_SEED, FIRST_SEED + parser.parse_args().tunnels))
    )
    print_header("drive", "ATE (m), a tunnel each", "with `registrar.enabled=false`")
    for case in CASES:
        print_row(case, *(", ".join(row[k] for row in rows if row[0] == case) for k in (1, 2)))


if __name__ == "__main__":
    main()
