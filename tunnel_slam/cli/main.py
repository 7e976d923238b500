"""The `tunnel-slam` command. Each verb imports its work late, so that `--help` is instant."""

import atexit
import gc
import os
import sys

import typer

from tunnel_slam.cli import align, demo, doctor, evaluate, locate, register, run, simulate, train
from tunnel_slam.cli.terminal import plain
from tunnel_slam.errors import TunnelSlamError
from tunnel_slam.process import tune_for_tracking

MOST_THREADS = 8

app = typer.Typer(
    help="LiDAR SLAM that holds the distance along smooth tunnels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(run.run)
app.command()(doctor.doctor)
app.command("eval")(evaluate.evaluate)
app.command()(locate.locate)
app.command()(register.register)
app.command()(align.align)
app.command()(simulate.simulate)
app.command()(train.train)


def main() -> None:
    if sys.argv[1:2] == ["train"]:  # the one job whose arrays gain from threads
        os.environ.setdefault("OMP_NUM_THREADS", str(min(os.cpu_count() or 1, MOST_THREADS)))
    else:  # spares a last collection, which the Triton that `train` loads insists on
        atexit.register(gc.freeze)
    if sys.argv[1:2] in (["run"], ["demo"], ["train"], ["register"], ["align"]):
        tune_for_tracking()
    try:
        app(prog_name="tunnel-slam")
    except TunnelSlamError as error:
        sys.exit(plain(f"error: {error}"))
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(plain(f"error: {cause}"))
