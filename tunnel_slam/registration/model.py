"""What every learned registrar offers."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tunnel_slam.registration.estimators import Hypothesis
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.views import View

RANSAC_TRIALS = 50_000
RUNNERS_UP = 3
Encoding = TypeVar("Encoding")


class Model(nn.Module, ABC, Generic[Encoding]):
    estimators: tuple[str, ...] = ()  # those that a user may choose from, its paper's first

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, values: ArrayLike) -> Tensor:
        return torch.as_tensor(values, device=self.device).float()

    @abstractmethod
    def encode(self, view: View) -> Encoding:
        """All that depends on one cloud alone, so that it can be kept."""

    @abstractmethod
    def estimate(
        self,
        source: Encoding,
        target: Encoding,
        estimator: str | None = None,
        node_matches: int | None = None,
    ) -> list[Hypothesis]:
        """Target view from source view: the method's answer, then any runners-up."""
