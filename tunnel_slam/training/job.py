"""Trains the tunnel model on simulated worlds, from start to weights file."""

from collections.abc import Callable
from pathlib import Path

import torch

from tunnel_slam.formats.atomic import refuse_existing
from tunnel_slam.progress import Progress, silent
from tunnel_slam.registration.checkpoint import save_model
from tunnel_slam.registration.geotransformer import GeoTransformer, ModelConfig
from tunnel_slam.simulation.stations import PAIR_DISTANCE
from tunnel_slam.training.loop import recall, train
from tunnel_slam.training.pairs import TRAINING_SPAN, Pair, simulated_pairs

CHECKPOINT_STEPS = 1000
WORLDS_PER_VALIDATION_WORLD = 40

# Told at each checkpoint: the step, the mean loss since the last, and the validation recall.
Checkpointed = Callable[[int, float, float], None]


def _pairs(
    worlds: range, voxel: float, span: tuple[float, float], progress: Progress
) -> list[Pair]:
    pairs = []
    for done, world in enumerate(worlds, 1):
        pairs += simulated_pairs(world, voxel, span)
        progress(done / len(worlds))
    return pairs


def train_on_simulation(
    out: Path,
    worlds: int,
    steps: int,
    checkpointed: Checkpointed,
    simulating: Progress = silent,
    training: Progress = silent,
) -> None:
    """Write the weights to `out` at every checkpoint. Validation has worlds of its own."""
    refuse_existing(out)
    torch.manual_seed(0)
    model = GeoTransformer(ModelConfig()).to("cuda" if torch.cuda.is_available() else "cpu")
    pairs = _pairs(range(worlds), model.config.voxel, TRAINING_SPAN, simulating)
    held_out = range(worlds, worlds + 1 + worlds // WORLDS_PER_VALIDATION_WORLD)
    validation = _pairs(held_out, model.config.voxel, PAIR_DISTANCE, silent)[::3]
    losses = []
    for step in train(model, pairs, steps):
        losses.append(step.coarse_loss + step.fine_loss)
        training(step.number / steps)
        if step.number % CHECKPOINT_STEPS == 0 or step.number == steps:
            save_model(model, out)
            checkpointed(step.number, sum(losses) / len(losses), recall(model, validation))
            losses.clear()
