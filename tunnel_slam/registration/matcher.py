"""What the coarse-to-fine models share: match nodes, then the points of their patches."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tunnel_slam.geometry import Array
from tunnel_slam.registration.estimators import Matches
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pyramid import Pyramid, build_pyramid
from tunnel_slam.registration.views import View


@dataclass(frozen=True)
class Encoded:
    """All that depends on one cloud alone, so that a keyframe's can be kept."""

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


class Matcher(nn.Module, ABC):
    estimator: str  # the one that its paper uses
    telling_confidence: float  # that of a point match which is worth trusting

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.dustbin = nn.Parameter(torch.tensor(1.0))

    def encode(self, view: View) -> Encoded:
        pyramid = build_pyramid(view.points, self.config, self.dustbin.device)
        features = torch.as_tensor(view.features, device=self.dustbin.device)
        return Encoded(pyramid, self._encode(features, pyramid))

    @abstractmethod
    def _encode(self, features: Tensor, pyramid: Pyramid) -> list[Tensor]: ...

    @abstractmethod
    def compare(self, target: Encoded, source: Encoded) -> Comparison: ...

    @abstractmethod
    def assign(self, pair: Comparison, rows: Tensor, columns: Tensor) -> Tensor:
        """Soft assignments between these target and source patches, bordered by "no partner"."""

    @abstractmethod
    def matches(self, pair: Comparison, node_matches: int) -> Matches: ...
