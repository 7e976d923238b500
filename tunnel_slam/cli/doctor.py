import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunnel_slam.cli.terminal import plain, print_table
from tunnel_slam.errors import InputError


def doctor(
    recording: Annotated[Path, Argument(metavar="INPUT", help="Anything that `run` takes.")],
    config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say what a recording holds, which cues a run would use, and how to mend each problem."""
    from tunnel_slam.inputs.checkup import examine
    from tunnel_slam.settings import load_settings

    found = examine(recording, load_settings(config, assignments or ()))
    if as_json:
        print(json.dumps(vars(found)))
    else:
        print_table(found.facts)
        for problem in found.problems:
            print(f"problem: {plain(problem)}")
        if not (found.problems or found.refusal):
            print("no problem found")
    if found.refusal:
        raise InputError(found.refusal)
