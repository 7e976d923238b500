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
from tunnel_slam.simulation.scenarios import CAMERA_ONLY, SCENARIOS
from tunnel_slam.simulation.trial import Trial, play
from tunnel_slam.tracking.cues import ALL_CUES

# What each switches off. The wheels are optional, so the figures must hold without them. The
# registrar refines its links on geometry and reflectivity, so the other cues are judged without it.
VARIANTS = {
    "default": "wheels",
    "no registrar": "wheels registrar",
    "nor geometry": "wheels registrar geometry",
    "nor reflectivity": "wheels registrar reflectivity",
    "nor camera": "wheels registrar camera",
    "nor IMU": "wheels registrar imu",
    "but wheels": "registrar",
    "registrar and camera alone": "wheels geometry reflectivity",
}
# Each cue: the variants without and with it.
CUES = {name[4:]: (name, "no registrar") for name in VARIANTS if name.startswith("nor ")}
CUES |= {"registrar": ("no registrar", "default"), "wheels": ("no registrar", "but wheels")}


def settings_of(variant):
    off = VARIANTS[variant].split()
    keys = (f"tracking.{cue}" if cue in ALL_CUES else f"{cue}.enabled" for cue in off)
    return Settings.of(dict.fromkeys(keys, False))


def drive_of(name, seed):
    """Full images take most of the simulator's time, so only a camera that is alone gets them."""
    scenario = SCENARIOS[name](seed)
    size = (1600, 1100) if scenario.tunnel == CAMERA_ONLY else (800, 550)
    return scenario.drive(seed, size, wheels=True)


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
    name, seed, peers, work = job
    saved = work / f"{name}-{seed}.json"
    if not saved.exists():
        drive = drive_of(name, seed)
        slams = [Slam(settings_of(variant), drive.rig) for variant in VARIANTS]
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            bag, offset = Path(scratch) / "bag", drive.station.clock_offset
            readings = drive.recording(bag) if peers else drive.readings()
            results = play((reading for _, reading in readings), slams)
            peers = {peer: peer_drift(peer, bag, offset) for peer in peers}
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
    columns, notes = list(dict.fromkeys(key for row in rows for key in row["drifts"])), []
    honesty = "flagged (%)", "within 3 sigma (%)", "sigma / error"
    print_header("scenario", "worst ATE (m)", "worst drift (%)", *columns, *honesty)
    for name in filter({row["name"] for row in rows}.__contains__, SCENARIOS):
        own = [row for row in rows if row["name"] == name]
        drifts = {
            column: np.nanmean([row["drifts"].get(column, np.nan) for row in own])
            for column in columns
        }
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
    parser.add_argument("--peer-seeds", type=int, default=3, help="on how many the peers run")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    # No two scenarios share a tunnel.
    firsts = {name: FIRST_SEED + 100 * (1 + index) for index, name in enumerate(SCENARIOS)}
    jobs = [
        (name, firsts[name] + k, list(PEERS) * (k < options.peer_seeds), options.work.resolve())
        for name in options.only
        for k in range(options.seeds)
    ]
    report(in_parallel(measure, jobs))


if __name__ == "__main__":
    main()
