import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunnel_slam.cli.terminal import print_table, warn


def evaluate(
    estimate: Annotated[Path, Argument(help="A trajectory in TUM form.")],
    truth: Annotated[
        Path, Argument(help="A bag with the prism's track, or a file of 'time x y z'.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    lever_arm: Annotated[
        tuple[float, float, float] | None,
        Option(
            metavar="X Y Z", help="The prism in the estimate's body frame (m). Default: from TF."
        ),
    ] = None,
    clock_offset: Annotated[
        float | None,
        Option(help="Seconds by which the truth is late. Default: found from the motion."),
    ] = None,
    topic: Annotated[str, Option(help="The prism's topic, if the bag has several.")] = "",
    report: Annotated[Path | None, Option(help="Write an HTML report to this new file.")] = None,
) -> None:
    """Score a trajectory against a total station."""
    import numpy as np

    from tunnel_slam.evaluation.score import describe, score
    from tunnel_slam.formats.atomic import refuse_existing, write_text
    from tunnel_slam.formats.stations import read_prism_track
    from tunnel_slam.formats.trajectories import read_trajectory
    from tunnel_slam.settings import load_settings

    if report:
        refuse_existing(report)
    trajectory, of_run = read_trajectory(estimate), estimate.with_name("summary.json").exists()
    config = estimate.with_name("config.yaml")
    settings = load_settings(config if of_run and config.exists() else None)
    track = read_prism_track(truth, topic, settings.frames.base)
    scored = score(
        trajectory, track, None if lever_arm is None else np.array(lever_arm), clock_offset
    )
    if lever_arm is None and track.lever_arm is None:
        warn(["no lever arm: the prism is taken to sit at the estimate's origin; see --lever-arm"])
    if report:
        from tunnel_slam.evaluation.report import render_report
        from tunnel_slam.formats.run_folder import read_run

        write_text(report, render_report(read_run(estimate.parent), scored))
    if as_json:
        print(json.dumps(scored.figures))
    else:
        print_table(describe(scored.figures) | ({"report": str(report)} if report else {}))
