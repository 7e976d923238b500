import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


def register(
    source: Annotated[Path, Argument(help="PCD, PLY, LAS, LAZ, KITTI .bin, .npy or XYZ text.")],
    target: Path,
    method: Annotated[str, Option(help="auto, geotransformer or fpfh.")] = "auto",
    refine: Annotated[bool, Option(help="Refine the method's answer by dense alignment.")] = True,
    weights: Annotated[
        Path | None, Option(help="A file from `train`. Default: the shipped one.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print target_from_source, found with no initial guess. Exit status 3: not accepted."""
    from tunnel_slam.formats.clouds import read_cloud
    from tunnel_slam.registration import pairwise

    found = pairwise.register(read_cloud(source), read_cloud(target), method, refine, weights)
    if as_json:
        print(json.dumps(vars(found) | {"transform": found.transform.tolist()}))
    else:
        for row in found.transform:
            print(" ".join(f"{value:15.12f}" for value in row))
        verdict = "accepted" if found.accepted else f"not accepted, {found.reason}"
        print(f"# {found.method}, overlap {found.overlap:.2f}: {verdict}")
    if not found.accepted:
        raise Exit(3)
