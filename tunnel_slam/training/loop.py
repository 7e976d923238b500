"""The training step, and the recall that judges it."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

from tunnel_slam.geometry import Array, separation
from tunnel_slam.registration.cdmct import CDMCT
from tunnel_slam.registration.dgr import DGR
from tunnel_slam.registration.learned import LearnedRegistrar
from tunnel_slam.registration.lmvr import LMVR
from tunnel_slam.registration.matcher import Matcher
from tunnel_slam.registration.model import Model
from tunnel_slam.threads import without_pools
from tunnel_slam.training.descriptor_losses import cdmct_losses, dgr_losses, lmvr_losses
from tunnel_slam.training.losses import matcher_losses
from tunnel_slam.training.pairs import Pair, augment
from tunnel_slam.training.team import Team

LEARNING_RATE, PUBLISHED_RATE = 1e-3, 1e-4
WARM_UP_STEPS = 100
SUCCESS = (0.3, math.radians(3))
GENERAL_SUCCESS = (2.0, math.radians(5))  # in voxels, at the middle of the source


def succeeded(estimate: Array, truth: Array, bounds: tuple[float, float] = SUCCESS) -> bool:
    distance, angle = separation(estimate, truth)
    return distance < bounds[0] and angle < bounds[1]


def losses(
    model: Model, pair: Pair, rng: np.random.Generator, tuning: bool = False
) -> tuple[Tensor, Tensor]:
    """Those of a method's first and second stage."""
    if isinstance(model, DGR):
        return dgr_losses(model, pair, rng)
    if isinstance(model, LMVR):
        return lmvr_losses(model, pair, rng)
    if isinstance(model, CDMCT):
        return cdmct_losses(model, pair, rng)
    assert isinstance(model, Matcher)
    return matcher_losses(model, pair, rng, tuning)


class Trainer:
    """Adam on one pair a process and step, with a warm-up and cosine decay.

    A step depends only on its number and on `state`, so a resumed run ends as an unbroken one.
    """

    def __init__(self, model: Model, steps: int, tuning: bool, team: Team) -> None:
        self.model, self.steps, self.done = model, steps, 0
        self._tuning, self._team = tuning, team
        self._learning_rate = PUBLISHED_RATE if model.config.published else LEARNING_RATE
        self._optimiser = torch.optim.Adam(model.parameters(), weight_decay=1e-6, fused=True)

    def _share_gradients(self) -> None:
        parameters = list(self.model.parameters())
        own = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        mean = self._team.total(parameters_to_vector(own)) / self._team.size
        for parameter, part in zip(parameters, mean.split([p.numel() for p in own]), strict=True):
            parameter.grad = part.view_as(parameter)

    def step(self, pairs: list[Pair]) -> float:
        """Returns the loss."""
        self.done += 1
        rng = np.random.default_rng([self._team.rank, self.done])
        self._optimiser.param_groups[0]["lr"] = self._learning_rate * min(
            self.done / min(WARM_UP_STEPS, self.steps / 10),
            (1 + math.cos(math.pi * self.done / (self.steps + 1))) / 2,
        )
        pair = augment(pairs[rng.integers(len(pairs))], self.model.config, rng)
        first, second = losses(self.model, pair, rng, self._tuning)
        self._optimiser.zero_grad()
        (first + second).backward()
        self._share_gradients()
        if clip_grad_norm_(self.model.parameters(), 2.0).isfinite():
            self._optimiser.step()
        return first.item() + second.item()

    def state(self) -> dict[str, Tensor]:
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in moments.items()}
        return tensors | {"progress/done": torch.tensor(self.done)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = value
        self.model.load_state_dict(groups.pop("model"))
        self.done = int(groups.pop("progress")["done"])
        moments = {int(index): values for index, values in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})


@without_pools()  # on busy cores, the pools make its small steps many times slower
def successes(model: Model, pairs: list[Pair]) -> int:
    """How many pairs the model alone registers, with no initial guess and no refinement."""
    registrar, count = LearnedRegistrar(model), 0
    for pair in pairs:
        guesses = registrar.guesses(registrar.of_view(pair.source), registrar.of_view(pair.target))
        if guesses and model.config.general:
            found = replace(pair, scan_transform=guesses[0])
            count += succeeded(found.view_transform, pair.view_transform, GENERAL_SUCCESS)
        elif guesses:
            count += succeeded(guesses[0], pair.scan_transform)
    return count
