import time
from pathlib import Path
from typing import Annotated

from typer import Option

from tunnel_slam.cli.terminal import bars, print_table, warn

SEED, LENGTH, SPEED = 0, 16.0, 1.5


def demo(
    out: Annotated[Path | None, Option(help="A new folder. Default: a dated one in runs/.")] = None,
) -> None:
    """Simulate a short tunnel drive, run on it, score it and write the report."""
    from tunnel_slam.evaluation.report import render_report
    from tunnel_slam.evaluation.score import describe, score
    from tunnel_slam.formats.atomic import write_text
    from tunnel_slam.formats.stations import read_prism_track
    from tunnel_slam.formats.trajectories import read_trajectory
    from tunnel_slam.offline import run_recording
    from tunnel_slam.run_folder import RunFolder
    from tunnel_slam.simulation.drive import Drive
    from tunnel_slam.simulation.motion import DriveSpec
    from tunnel_slam.simulation.tunnel import coripe_like

    out = RunFolder(out or Path("runs") / time.strftime("demo-%Y%m%d-%H%M%S")).path
    with bars("simulating", "tracking") as (simulating, tracking):
        Drive(coripe_like(SEED), DriveSpec(LENGTH, SPEED)).record(out / "bag", simulating)
        done = run_recording(out / "bag", out, progress=tracking)
    scored = score(read_trajectory(out / "trajectory.tum"), read_prism_track(out / "bag"))
    title = f"A simulated {LENGTH:.0f} m drive through a smooth road tunnel"
    write_text(out / "report.html", render_report(done, scored, title))
    warn(done.summary["warnings"])
    print(title)
    paths = {"bag": str(out / "bag"), "report": str((out / "report.html").resolve())}
    print_table(describe(scored.figures) | done.facts() | paths)
