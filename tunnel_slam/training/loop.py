"""The training loop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from tunnel_slam.geometry import Array, separation
from tunnel_slam.registration.geotransformer import Encoded, GeoTransformer
from tunnel_slam.training.losses import losses
from tunnel_slam.training.pairs import Pair, augment

LEARNING_RATE = 1e-3
WARM_UP_STEPS = 100
SUCCESS = (0.3, math.radians(3))


@dataclass(frozen=True)
class Step:
    number: int
    coarse_loss: float
    fine_loss: float


def succeeded(estimate: Array, truth: Array) -> bool:
    """Within 0.3 m and 3 degrees."""
    distance, angle = separation(estimate, truth)
    return distance < SUCCESS[0] and angle < SUCCESS[1]


def _encode(model: GeoTransformer, pair: Pair) -> tuple[Encoded, Encoded]:
    target, source = (model.encode(v.points, v.features) for v in (pair.target, pair.source))
    return target, source


def train(model: GeoTransformer, pairs: list[Pair], steps: int, seed: int = 0) -> Iterator[Step]:
    """Adam on one pair a step, with a warm-up and cosine decay."""
    rng = np.random.default_rng(seed)
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=1e-6, fused=True)
    for number in range(1, steps + 1):
        schedule = min(
            number / min(WARM_UP_STEPS, steps / 10),
            (1 + math.cos(math.pi * number / (steps + 1))) / 2,
        )
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * schedule
        pair = augment(pairs[rng.integers(len(pairs))], rng)
        coarse, fine = losses(model, *_encode(model, pair), pair.view_transform, rng)
        optimiser.zero_grad()
        (coarse + fine).backward()
        if torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0).isfinite():
            optimiser.step()
        yield Step(number, coarse.item(), fine.item())


@torch.no_grad()
def recall(model: GeoTransformer, pairs: list[Pair]) -> float:
    """The share of pairs that the model alone registers."""
    found = (model.estimate(*_encode(model, pair)) for pair in pairs)
    return sum(
        best is not None and succeeded(best.transform, pair.view_transform)
        for best, pair in zip(found, pairs, strict=True)
    ) / len(pairs)
