"""Every scenario on unseen seeds: default settings, each cue switched, and the peers."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import FIRST_SEED, PEERS, figures_of, in_parallel, print_header, print_row

from tunnel_slam import Settings, Slam
from tunnel_slam.simulation.lidar import REACH
from tunnel_slam.simulation.scenarios import SCENARIOS
from tunnel_slam.simulation.trial import Trial, play

# The wheels are optional, so the figures must hold without them.
VARIANTS = {
    "default": [],
    "no geometry": ["tracking.geometry"],
    "no reflectivity": ["tracking.reflectivity"],
    "no camera": ["camera.enabled"],
    "no IMU": ["imu.enabled"],
    "no registrar": ["registrar.enabled"],
    "with wheels": [],
    "registrar and camera alone": ["tracking.geometry", "tracking.reflectivity"],
}
# Each cue: the variants without and with it.
CUES = {name[3:]: (name, "default") for name in VARIANTS if name.startswith("no ")}
CUES["wheels"] = ("default", "with wheels")


def settings_of(variant):
    off = dict.fromkeys(VARIANTS[variant], False)
    return Settings.of(off | {"wheels.enabled": variant == "with wheels"})


def details(name, trial):
    """What the scenario is judged on, beyond its drift."""
    seen = ~trial.flagged
    seen[0] = False
    found = {
        "ate": trial.figures["ate_rmse"],
        "scans": len(seen),
        "flagged": trial.flagged.mean(),
        "within": trial.within_three_sigma.mean(),
        "squares": [np.square(values[seen]).sum() for values in (trial.sigmas, trial.along)],
    }
    if name == "parked":
        found["creep (m)"] = trial.creep
    if name == "blind":
        stretch = trial.along[trial.blank_rows(0.0)]
        found["unflagged in the 8 s"] = np.count_nonzero(seen[trial.blank_rows(REACH)])
        found["error across the bare stretch (m)"] = np.abs(stretch - stretch[0]).max()
    if name.endswith("nothing"):
        found["error across the axis (m)"] = trial.across.max()
        found["attitude error (°)"] = np.degrees(trial.turn_errors.max())
    return found


def peer_drift(peer, bag, offset):
    """With the station's true clock offset, which a lost trajectory cannot reveal."""
    (folder := bag.parent / peer).mkdir()
    subprocess.run([*PEERS[peer][0], bag], cwd=folder, capture_output=True, check=True)
    return figures_of(PEERS[peer], folder, bag, offset)["drift_percent"]


def measure(job):
    name, seed, work = job
    saved = work / f"{name}-{seed}.json"
    if not saved.exists():
        drive = SCENARIOS[name](seed).drive(seed, wheels=True)
        slams = [Slam(settings_of(variant), drive.rig) for variant in VARIANTS]
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            bag, offset = Path(scratch) / "bag", drive.station.clock_offset
            results = play((reading for _, reading in drive.recording(bag)), slams)
            peers = {peer: peer_drift(peer, bag, offset) for peer in PEERS}
        trials = {v: Trial(drive, result) for v, result in zip(VARIANTS, results, strict=True)}
        drifts = {variant: trial.figures["drift_percent"] for variant, trial in trials.items()}
        row = {"name": name, "drifts": drifts | peers} | details(name, trials["default"])
        saved.write_text(json.dumps(row, default=float))
    return [json.loads(saved.read_text())]


def short(value):
    return f"{value:.3f}" if value < 1 else f"{value:.1f}" if value < 10 else f"{value:.0f}"


def sigma_over_error(rows):
    sigmas, errors = np.sum([row["squares"] for row in rows], axis=0)
    return f"{np.sqrt(sigmas / errors):.1f}" if errors else ""


def share(rows, key):
    return f"{100 * np.average([r[key] for r in rows], weights=[r['scans'] for r in rows]):.1f}"


def report(rows):
    columns, notes = [*VARIANTS, *PEERS], []
    honesty = "flagged (%)", "within 3 sigma (%)", "sigma / error"
    print_header("scenario", "worst ATE (m)", "worst drift (%)", *columns, *honesty)
    for name in filter({row["name"] for row in rows}.__contains__, SCENARIOS):
        own = [row for row in rows if row["name"] == name]
        drifts = {column: np.mean([row["drifts"][column] for row in own]) for column in columns}
        print_row(
            name,
            short(max(row["ate"] for row in own)),
            short(max(row["drifts"]["default"] for row in own)),
            *map(short, drifts.values()),
            *(share(own, "flagged"), share(own, "within"), sigma_over_error(own)),
        )
        for key in filter(lambda key: " " in key, own[0]):
            notes.append(f"{name}, {key}: " + ", ".join(f"{row[key]:.3g}" for row in own))
        for cue, (without, with_it) in CUES.items():
            if drifts[with_it] > max(1.2 * drifts[without], drifts[without] + 0.02):
                notes.append(f"{name} is worse with the {cue}")
    print("\n" + "\n".join(notes))
    print(f"all: {share(rows, 'within')} % within 3 sigma; sigma / error {sigma_over_error(rows)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="keeps each finished drive's row")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    # No two scenarios share a tunnel.
    jobs = [
        (name, FIRST_SEED + 100 * (1 + list(SCENARIOS).index(name)) + k, options.work.resolve())
        for name in options.only
        for k in range(options.seeds)
    ]
    report(in_parallel(measure, jobs))


if __name__ == "__main__":
    main()
