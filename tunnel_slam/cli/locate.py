import json
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunnel_slam.cli.terminal import print_table, warn
from tunnel_slam.errors import InputError

SURELY_NANOSECONDS = 10**11


def _nanoseconds(text: str) -> int:
    try:
        value = Decimal(text.replace(",", "."))
        return int(value if value > SURELY_NANOSECONDS else value.scaleb(9))
    except (ArithmeticError, ValueError) as error:
        raise InputError(f"--stamp '{text}' is not a number of seconds") from error


def locate(
    run: Annotated[Path, Argument(help="The folder of a finished run.")],
    column: Annotated[float, Argument(help="Pixels from the left of the raw image.")],
    row: Annotated[float, Argument(help="Pixels from its top.")],
    stamp: Annotated[
        str | None, Option(help="The image's header stamp, in seconds or Unix nanoseconds.")
    ] = None,
    image: Annotated[int | None, Option(help="Or its number in images.csv, from 0.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Turn a pixel of an image into a point, a chainage and a clock position."""
    from tunnel_slam import locating
    from tunnel_slam.inspection.centre_line import clock_text

    stamp_ns = None if stamp is None else _nanoseconds(stamp)
    spot = locating.locate(run, column, row, stamp_ns=stamp_ns, image=image)
    warn(spot.warnings)
    if as_json:
        print(json.dumps(vars(spot), default=lambda array: array.tolist()))
        return
    position = " ".join(f"{value:.3f}" for value in spot.position)
    rows = {"image": str(spot.image), "x y z": f"{position} ± {spot.sigma:.3f} m"}
    if spot.clock is not None and spot.sigma_clock is not None:
        rows["chainage"] = f"{spot.chainage:.3f} ± {spot.sigma_chainage:.3f} m"
        rows["clock"] = f"{clock_text(spot.clock)} ± {60 * spot.sigma_clock:.1f} min"
    rows["from the camera"] = f"{spot.distance:.2f} m"
    print_table(rows | {"sigma along the axis": f"{spot.sigma_along:.3f} m more, of the robot"})
