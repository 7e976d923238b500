from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tunnel_slam.cli.terminal import bars
from tunnel_slam.process import interruption


def train(
    out: Annotated[Path, Option(help="The new weights file (.safetensors).")],
    data: Annotated[
        Path | None, Argument(help="A bag, or a folder of scans. Default: simulated scenes.")
    ] = None,
    method: Annotated[
        str | None, Option(help="geotransformer (default), cofinet, dgr, lmvr or cdmct.")
    ] = None,
    scenes: Annotated[
        str | None,
        Option(help="tunnel (default, if the method has that form), general or parts."),
    ] = None,
    without: Annotated[
        list[str] | None, Option(help="Leave mcde, weighting or ccnet out of cdmct.")
    ] = None,
    start: Annotated[
        str | None,
        Option(
            "--from",
            help="scratch, shipped (default with DATA or for parts), a weights file, "
            "or kitti or 3dmatch for an untrained full-size GeoTransformer.",
        ),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Default: 8,000 from scratch, 1,500 to fine-tune.")
    ] = None,
    worlds: Annotated[int, Option(min=1, max=10_000, help="Simulated scenes to train on.")] = 400,
    poses: Annotated[
        Path | None, Option(help="A KITTI or TUM row for each scan. Default: DATA/poses.txt.")
    ] = None,
    truth: Annotated[
        Path | None, Option(help="A total station's track. Default: the bag's, if it has one.")
    ] = None,
    lever_arm: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="X Y Z", help="The prism in the base frame (m). Default: from TF."),
    ] = None,
    config: Annotated[Path | None, Option(help="Settings for the run that labels DATA.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue a stopped training.")] = False,
) -> None:
    """Train or fine-tune a registrar. Without DATA, the defaults rebuild the tunnel model."""
    from tunnel_slam.settings import load_settings
    from tunnel_slam.training import job
    from tunnel_slam.training.recipe import Recipe

    settings = load_settings(config, assignments or ())
    labels = poses, truth, lever_arm, settings
    recipe = Recipe(data, method, start, steps, worlds, *labels, scenes, tuple(without or ()))
    with interruption() as interrupted, bars("preparing", "training") as (preparing, training):
        tell = partial(print, flush=True)
        if not job.train(out, recipe, resume, tell, preparing, training, interrupted):
            raise Exit(130)
