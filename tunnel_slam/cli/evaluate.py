import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tunnel_slam.cli.terminal import print_table, warn

if TYPE_CHECKING:
    from tunnel_slam.evaluation.score import Score

CONTROLLED = (
    "the estimate was fitted to a survey by --control; against that survey, "
    "these figures are residuals and not its accuracy"
)


def _base_frame(estimate: Path) -> str:
    """The frame whose poses these are: a run's folder says so."""
    from tunnel_slam.settings import load_settings

    config = estimate.with_name("config.yaml")
    of_run = config.exists() and estimate.with_name("summary.json").exists()
    return load_settings(config if of_run else None).frames.base


def _page(scores: dict[str, "Score"], first: Path) -> str:
    from tunnel_slam.evaluation.comparison import render_comparison
    from tunnel_slam.evaluation.report import render_report
    from tunnel_slam.run_folder import read_run

    if len(scores) > 1:
        return render_comparison(scores)
    return render_report(read_run(first.parent), next(iter(scores.values())))


def _print(scores: dict[str, "Score"], as_json: bool, report: Path | None) -> None:
    from tunnel_slam.evaluation.comparison import table_of
    from tunnel_slam.evaluation.score import describe

    runs = [{"name": name} | scored.figures for name, scored in scores.items()]
    first = next(iter(scores.values())).figures
    written = {"report": str(report)} if report else {}
    if as_json:
        print(json.dumps(first if len(runs) == 1 else {"runs": runs}))
    elif len(runs) == 1:
        print_table(describe(first) | written)
    else:
        rows = table_of(scores)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)][1:]
        lines = {name: "  ".join(map(str.rjust, cells, widths)) for name, *cells in rows[1:]}
        print_table({"": "  ".join(map(str.rjust, rows[0][1:], widths))} | lines | written)


def evaluate(
    estimates: Annotated[
        list[Path],
        Argument(metavar="ESTIMATE...", help="Trajectories in TUM form, or the folders of runs."),
    ],
    truth: Annotated[
        Path, Argument(help="A bag with the prism's track, a table, or a Leica GSI file.")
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
    angles: Annotated[
        str, Option(help="Of a polar table: gon, deg, dms (D.MMSS), rad or mil. Default: found.")
    ] = "",
    unit: Annotated[
        str, Option(help="Of the truth's lengths, if the file names none: m, cm, mm, ft or usft.")
    ] = "m",
    report: Annotated[Path | None, Option(help="Write an HTML report to this new file.")] = None,
) -> None:
    """Score one trajectory, or compare several, against a total station."""
    import numpy as np

    from tunnel_slam.evaluation.comparison import compare, run_names, warnings_of
    from tunnel_slam.formats.atomic import refuse_existing, write_text
    from tunnel_slam.formats.stations import read_prism_track
    from tunnel_slam.formats.trajectories import is_controlled, read_trajectory

    if report:
        refuse_existing(report)
    files = [path / "trajectory.tum" if path.is_dir() else path for path in estimates]
    track_for = cache(lambda base: read_prism_track(truth, topic, base, angles, unit))
    runs = {
        name: (read_trajectory(file), track_for(_base_frame(file)))
        for name, file in zip(run_names(estimates), files, strict=True)
    }
    scores = compare(runs, None if lever_arm is None else np.array(lever_arm), clock_offset)
    for scored, file in zip(scores.values(), files, strict=True):
        scored.figures["controlled"] = is_controlled(file)
        scored.figures["warnings"] += [CONTROLLED] * scored.figures["controlled"]
    warn(warnings_of(scores))
    if report:
        write_text(report, _page(scores, files[0]))
    _print(scores, as_json, report)
