"""What the coarse-to-fine models share: match nodes, then the points of their patches."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tunnel_slam.geometry import Array
from tunnel_slam.registration.estimators import (
    Hypothesis,
    Matches,
    local_to_global,
    ransac,
    slide_to_confident,
)
from tunnel_slam.registration.model import RANSAC_TRIALS, RUNNERS_UP, Model
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pyramid import Pyramid, build_pyramid
from tunnel_slam.registration.views import View

MORE_NODES = 1.75  # in a tunnel, so that a row of like fixtures does not crowd out the other rows


@dataclass(frozen=True)
class Encoded:
    pyramid: Pyramid
    features: list[Tensor]


@dataclass(frozen=True)
class Comparison:
    target: Pyramid
    source: Pyramid
    coarse: Tensor  # what the coarse loss reads
    scores: Tensor  # target nodes x source nodes; higher is likelier
    target_patches: Tensor  # nodes x patch size x features
    source_patches: Tensor

    def best_nodes(self, count: int) -> tuple[Tensor, Tensor]:
        best = self.scores.flatten().topk(min(count, self.scores.numel())).indices
        return best // self.scores.shape[1], best % self.scores.shape[1]

    def matches(self, rows: Tensor, columns: Tensor, cells: Array, weights: Array) -> Matches:
        """`cells` are rows of (node match, point of the target's patch, point of the source's)."""
        patch, row, column = cells.T
        return Matches(
            self.source.patch_points.cpu().numpy()[columns.cpu().numpy()[patch], column],
            self.target.patch_points.cpu().numpy()[rows.cpu().numpy()[patch], row],
            weights.astype(float),
            patch,
        )


class Matcher(Model[Encoded]):
    telling_confidence: float  # that of a point match which is worth trusting

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.dustbin = nn.Parameter(torch.tensor(1.0))

    def encode(self, view: View) -> Encoded:
        pyramid = build_pyramid(view.points, self.config, self.device)
        return Encoded(pyramid, self._encode(self.tensor(view.features), pyramid))

    def estimate(
        self,
        source: Encoded,
        target: Encoded,
        estimator: str | None = None,
        node_matches: int | None = None,
    ) -> list[Hypothesis]:
        config, radius = self.config, self.config.acceptance_radius
        count = node_matches or round(config.node_matches * (MORE_NODES if config.tunnel else 1))
        matches = self.matches(self.compare(target, source), count)
        if (estimator or self.estimators[0]) == "lgr":
            found = [best] if (best := local_to_global(matches, radius)) else []
        else:
            found = ransac(matches, radius, 1 + RUNNERS_UP * config.general, RANSAC_TRIALS)
        if not config.tunnel:
            return found
        telling = self.telling_confidence
        return [slide_to_confident(matches, best.transform, radius, telling) for best in found]

    @abstractmethod
    def _encode(self, features: Tensor, pyramid: Pyramid) -> list[Tensor]: ...

    @abstractmethod
    def compare(self, target: Encoded, source: Encoded) -> Comparison: ...

    @abstractmethod
    def assign(self, pair: Comparison, rows: Tensor, columns: Tensor) -> Tensor:
        """Soft assignments between these target and source patches, bordered by "no partner"."""

    @abstractmethod
    def matches(self, pair: Comparison, node_matches: int) -> Matches: ...
