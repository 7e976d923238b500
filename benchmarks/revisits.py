"""Loop closure and localisation in a saved map, on simulated drives."""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import FIRST_SEED, in_parallel, print_header, print_row

from tunnel_slam import Scan, Settings, Slam
from tunnel_slam.run_folder import RunFolder
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.motion import DriveSpec
from tunnel_slam.simulation.scenarios import NO_STAINS
from tunnel_slam.simulation.trial import Trial, play
from tunnel_slam.simulation.tunnel import coripe_like, random_tunnel

FAST = DriveSpec(speed=5.0, ramp=0.8)
MAPPED = 100.0  # metres


def trial(tunnel, motion, saved=None, settings=None, **options):
    drive = Drive(tunnel, motion, image_size=None, **options)
    slam = Slam(Settings.of(settings or {}), drive.rig, saved=saved)
    return Trial(drive, play((reading for _, reading in drive.readings()), [slam])[0])


def visits(seed):
    tunnel = replace((random_tunnel if seed % 2 else coripe_like)(seed), length=MAPPED)
    first, rows = trial(tunnel, replace(FAST, length=MAPPED, lane=0.5)), []
    for visit, against in ((1, False), (2, True)):
        motion = DriveSpec(25.0, 2.5, visit=visit, start=MAPPED / 2, against=against, lane=-0.7)
        second = trial(tunnel, motion, first.result.map, companion="person" * against)
        live, final = second.errors_in_map_of(first)
        rows.append(
            f"{second.driven_unlocalised:.1f} m, {live.max():.3f}, {final.max():.3f}"
            if len(live)
            else "never"
        )
    twin = replace(tunnel, seed=seed + 500)  # the same section and fixtures, with other stains
    other = trial(twin, replace(FAST, length=MAPPED / 2, visit=3), first.result.map)
    size = sum(s.points.nbytes + s.reflectivity.nbytes for s in first.result.map.submaps) / MAPPED
    kind = f"{tunnel.section}, {tunnel.width:.1f} m, {tunnel.laser_stains:.0%} stains"
    return [(seed, kind, f"{size / 1e6:.2f}", *rows, other.result.localised.sum())]


def out_and_back(seed):
    tunnel = replace(coripe_like(seed), **(NO_STAINS if seed % 3 == 2 else {}))
    way = ("turning", "reversing")[seed % 2]
    done = trial(tunnel, replace(FAST, length=350.0, speed=4.0, way_back=way))
    ends = [f"{done.end_error(t):.3f}" for t in (done.result.trajectory, done.result.odometry)]
    kind = f"{tunnel.laser_stains:.0%} stains, {way}"
    return [(seed, kind, done.result.summary["factors"]["loop"], *ends)]


def lay_bys(seed):
    """The stains repeat too, or there are none. Every fourth tunnel is bare in between."""
    tunnel = coripe_like(seed)
    tunnel = replace(
        tunnel,
        lay_bys=(15.0, 215.0),
        period=200.0,
        fixtures=tuple(replace(row, spacing=5.0, jitter=0.0) for row in tunnel.fixtures),
        **({}, NO_STAINS, {}, {"blank": (45.0, 195.0)})[seed % 4],
    )
    done = trial(tunnel, DriveSpec(240.0, 10.0, ramp=1.2), lidar_size=(64, 1024))
    return [(seed, done.result.summary["factors"]["loop"], f"{np.abs(done.along).max():.2f}")]


def long_drive(seed):
    drive = Drive(coripe_like(seed), DriveSpec(2000.0, 5.0, ramp=0.8), image_size=None)
    with tempfile.TemporaryDirectory() as work:
        slam, seconds = Slam(rig=drive.rig), []

        def timed():
            for _, reading in drive.readings():
                began = time.perf_counter()
                yield reading
                if isinstance(reading, Scan):
                    seconds.append(time.perf_counter() - began)
            seconds.append(time.perf_counter())

        result = play(timed(), [slam])[0]
        RunFolder(Path(work)).write(result, slam.settings)
        finishing = time.perf_counter() - seconds.pop()
        size = sum(file.stat().st_size for file in (Path(work) / "map").iterdir()) / 2000
    fifths = ", ".join(f"{1000 * part.mean():.0f}" for part in np.array_split(seconds, 5))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [(len(seconds), fifths, f"{finishing:.0f}", f"{peak:.2f}", f"{size / 1e6:.2f}")]


VISIT = "first pose after, worst error live and final (m)"
PARTS = {
    "visits": (visits, 6, "seed", "tunnel", "MB/m", f"same way: {VISIT}", "other way", "twin"),
    "back": (out_and_back, 3, "seed", "drive", "loops", "end error (m)", "of the odometry"),
    "lay-bys": (lay_bys, 20, "seed", "loops", "worst error along (m)"),
    "long": (long_drive, 1, "scans", "ms a scan, by fifth", "finishing (s)", "peak (GB)", "MB/m"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--seed", type=int, default=FIRST_SEED + 50)
    options = parser.parse_args()
    for measure, count, *headings in map(PARTS.get, options.parts):
        print_header(*headings)
        for row in in_parallel(measure, range(options.seed, options.seed + count)):
            print_row(*row)


if __name__ == "__main__":
    main()
