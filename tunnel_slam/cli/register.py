import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


def register(
    source: Annotated[Path, Argument(help="PCD, PLY, LAS, LAZ, KITTI .bin, .npy or XYZ text.")],
    target: Annotated[Path, Argument(help="The same. Either may be an STL, OBJ or PLY mesh.")],
    method: Annotated[
        str, Option(help="auto, geotransformer, cofinet, dgr, lmvr, cdmct or fpfh.")
    ] = "auto",
    estimator: Annotated[
        str | None, Option(help="lgr (local to global) or ransac. Default: the method's own.")
    ] = None,
    refine: Annotated[bool, Option(help="Refine the method's answer by dense alignment.")] = True,
    weights: Annotated[
        Path | None,
        Option(help="tunnel, general, parts, or a file. Default: what suits the clouds."),
    ] = None,
    draw: Annotated[
        Path | None, Option(help="Draw the pair before and after, in this new HTML file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print target_from_source, found with no initial guess. Exit status 3: not accepted."""
    import numpy as np

    from tunnel_slam.errors import OutputError
    from tunnel_slam.formats.atomic import refuse_existing, write_text
    from tunnel_slam.formats.clouds import read_cloud
    from tunnel_slam.formats.meshes import is_mesh, read_mesh
    from tunnel_slam.registration import pairwise
    from tunnel_slam.registration.cloud import Cloud

    if draw:
        refuse_existing(draw)
        if draw.suffix.lower() not in (".html", ".htm"):
            raise OutputError(f"--draw writes a web page; name it {draw.stem}.html")
    moving, fixed = (
        Cloud.of_mesh(*read_mesh(path)) if is_mesh(path) else Cloud.of(read_cloud(path))
        for path in (source, target)
    )
    found = pairwise.register(moving, fixed, method, refine, weights, estimator)
    if as_json:
        print(json.dumps(vars(found), default=np.ndarray.tolist))
    else:
        for row in found.transform:
            print(" ".join(f"{value:15.12f}" for value in row))
        verdict = "accepted" if found.accepted else f"not accepted, {found.reason}"
        print(f"# {found.method}, overlap {found.overlap:.2f}: {verdict}")
    if draw:
        from tunnel_slam.evaluation.pair_picture import render_pair

        write_text(draw, render_pair(moving.given_points, fixed.given_points, found))
    if not found.accepted:
        raise Exit(3)
