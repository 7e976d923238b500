from pathlib import Path
from typing import Annotated

from typer import Option

from tunnel_slam.cli.terminal import bars


def train(
    out: Annotated[Path, Option(help="The new weights file (.safetensors).")],
    worlds: Annotated[int, Option(min=1, max=10_000, help="Simulated tunnels to train on.")] = 480,
    steps: Annotated[int, Option(min=1, help="One pair of scans a step.")] = 12_000,
) -> None:
    """Train the GeoTransformer on simulated tunnels. The defaults rebuild the shipped model."""
    from tunnel_slam.training.job import train_on_simulation

    def checkpointed(step: int, loss: float, recall: float) -> None:
        print(
            f"step {step}: loss {loss:.3f}, validation recall {recall:.1%}, saved {out}", flush=True
        )

    with bars("simulating", "training") as (simulating, training):
        train_on_simulation(out, worlds, steps, checkpointed, simulating, training)
