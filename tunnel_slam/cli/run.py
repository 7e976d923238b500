from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tunnel_slam.cli.terminal import bars, print_table, warn
from tunnel_slam.errors import InputError
from tunnel_slam.process import interruption


def run(
    recording: Annotated[Path, Argument(metavar="INPUT", help="A bag, or a folder of scans.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
    saved_map: Annotated[
        Path | None, Option("--map", help="Localise in this saved map, or in an earlier run's.")
    ] = None,
    control: Annotated[
        Path | None,
        Option(metavar="TRUTH", help="Georeference by a station's track or surveyed stops."),
    ] = None,
    lever_arm: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="X Y Z", help="For --control: the prism in the base (m). Default: from TF."),
    ] = None,
) -> None:
    """Estimate the trajectory and the map of a recording."""
    with interruption() as interrupted, bars("tracking") as (progress,):
        from tunnel_slam.offline import run_recording
        from tunnel_slam.settings import load_settings

        settings = load_settings(config, assignments or ())
        done = run_recording(
            recording,
            out,
            settings,
            overwrite,
            progress,
            interrupted,
            saved_map,
            control,
            lever_arm,
        )
    warn(done.summary["warnings"])
    print_table(done.facts() | {"report": str(out / "report.html")})
    if done.summary["interrupted"]:
        raise Exit(130)
    if control and not done.summary["control"]:
        raise InputError(f"{control} does not fit the run; {out} holds the results without it")
