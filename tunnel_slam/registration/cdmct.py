"""The cross-domain multi-channel transformer (Zhou et al., npj Heritage Science, 2025).

docs/models.md lists our readings of the paper, and the departures.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tunnel_slam.registration.attention import (
    ANGLE_NEIGHBOURS,
    ANGLE_UNIT,
    AttentionLayer,
    ScalarEmbedding,
    angles_between,
)
from tunnel_slam.registration.estimators import Hypothesis, Matches, ransac
from tunnel_slam.registration.fcgf import Nearest
from tunnel_slam.registration.kpconv import Backbone
from tunnel_slam.registration.model import RANSAC_TRIALS, RUNNERS_UP, Model
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pyramid import Pyramid, build_pyramid
from tunnel_slam.registration.views import View

NODE_NEIGHBOURS = 10
TABLE_STEPS = 32
KEPT_SHARE = 0.6  # of the points, by their scores


@dataclass(frozen=True)
class Embedded:
    pyramid: Pyramid
    stages: list[Tensor]
    nodes: Tensor
    graph: Tensor  # each node's nearest others


@dataclass(frozen=True)
class Scored:
    """For each point of a cloud."""

    descriptors: Tensor
    overlap: Tensor  # logits
    matchability: Tensor


class DynamicEncoding(nn.Module):
    """MCDE: a channel of angles for each of a node's nearest three, weighted by an MLP."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, self.unit = config.transformer_width, config.node_voxel
        self.angle, self.distance = (ScalarEmbedding(width, TABLE_STEPS) for _ in range(2))
        self.weigh = nn.Sequential(
            nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, ANGLE_NEIGHBOURS)
        )
        self.dynamic = "weighting" not in config.without
        self.fuse = nn.Linear(ANGLE_NEIGHBOURS * width, width)

    def forward(self, features: Tensor, points: Tensor, graph: Tensor) -> Tensor:
        offsets = points[graph] - points[:, None]
        angles = angles_between(offsets[:, :, None], offsets[:, None, :ANGLE_NEIGHBOURS])
        logits = torch.zeros_like(angles)
        if self.dynamic:
            others, apart = features[graph], self.distance(offsets.norm(dim=2) / self.unit)
            logits = self.weigh(torch.cat([features[:, None].expand_as(others), others, apart], 2))
        channels = (logits.softmax(1)[..., None] * self.angle(angles / ANGLE_UNIT)).sum(1)
        return features + self.fuse(channels.flatten(1))


class Convergence(AttentionLayer):
    """A layer of CC-Net: attention to the other cloud, beside a graph convolution in its own."""

    def __init__(self, width: int) -> None:
        super().__init__(width, geometric=False)
        self.convolve, self.join = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def converge(self, features: Tensor, other: Tensor, graph: Tensor) -> Tensor:
        local = self.convolve(features)[graph].mean(1).sigmoid()
        return self.update(features, self.attend(features, other) + self.join(local))


class CDMCT(Model[Embedded]):
    estimators = ("ransac",)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.transformer_width
        self.backbone = Backbone(config, False, width, outputs=config.fine_width + 2)
        self.project_in = nn.Linear(config.widths[-1], width)
        self.encoding = None if "mcde" in config.without else DynamicEncoding(config)
        layers = 0 if "ccnet" in config.without else config.blocks
        self.layers = nn.ModuleList(Convergence(width) for _ in range(layers))

    def encode(self, view: View) -> Embedded:
        pyramid = build_pyramid(view.points, self.config, self.device)
        stages, points = (
            self.backbone.encode(self.tensor(view.features), pyramid),
            pyramid.points[-1],
        )
        nearest = min(NODE_NEIGHBOURS + 1, len(points))
        graph = torch.cdist(points, points).topk(nearest, largest=False).indices[:, 1:]
        nodes = self.project_in(stages[-1])
        nodes = self.encoding(nodes, points, graph) if self.encoding else nodes
        return Embedded(pyramid, stages, nodes, graph)

    def score(self, source: Embedded, target: Embedded) -> list[Scored]:
        first, second = source.nodes, target.nodes
        for layer in self.layers:
            assert isinstance(layer, Convergence)
            first, second = (
                layer.converge(first, second, source.graph),
                layer.converge(second, first, target.graph),
            )
        decoded = (
            self.backbone.decode(nodes, cloud.stages, cloud.pyramid)
            for nodes, cloud in ((first, source), (second, target))
        )
        return [Scored(functional.normalize(d[:, 2:]), d[:, 0], d[:, 1]) for d in decoded]

    def estimate(
        self,
        source: Embedded,
        target: Embedded,
        estimator: str | None = None,
        node_matches: int | None = None,
    ) -> list[Hypothesis]:
        points, descriptors = [], []
        for cloud, scored in zip((source, target), self.score(source, target), strict=True):
            merit = scored.overlap.sigmoid() * scored.matchability.sigmoid()
            kept = merit.topk(round(KEPT_SHARE * len(merit))).indices
            points.append(cloud.pyramid.fine[kept].cpu().numpy())
            descriptors.append(scored.descriptors[kept])
        nearest = Nearest.of(*descriptors)
        matches = Matches(points[0], points[1][nearest.index], np.where(nearest.mutual, 1.0, 0.3))
        return ransac(matches, self.config.acceptance_radius, 1 + RUNNERS_UP, RANSAC_TRIALS)
