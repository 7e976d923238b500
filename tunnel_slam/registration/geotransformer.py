"""GeoTransformer (Qin et al., CVPR 2022). docs/registration.md lists the departures."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunnel_slam.geometry import Array
from tunnel_slam.registration.attention import AttentionLayer, StructureEmbedding
from tunnel_slam.registration.estimators import (
    Hypothesis,
    Matches,
    local_to_global,
    mutual_best,
    slide_to_confident,
)
from tunnel_slam.registration.kpconv import Backbone
from tunnel_slam.registration.pyramid import build_pyramid, gather
from tunnel_slam.registration.sinkhorn import assignment
from tunnel_slam.registration.tunnel_view import FEATURES


@dataclass(frozen=True)
class ModelConfig:
    """The compact tunnel model. Lengths are metres."""

    voxel: float = 0.3
    radius: float = 0.7
    sigma: float = 0.42
    neighbour_limit: int = 16
    widths: tuple[int, ...] = (64, 96, 128, 192)
    fine_width: int = 48
    transformer_width: int = 64
    blocks: int = 3
    distance_unit: float = 1.2
    patch_size: int = 64
    node_matches: int = 256
    sinkhorn_iterations: int = 10
    match_radius: float = 0.24
    top_k: int = 2
    least_confidence: float = 0.05
    acceptance_radius: float = 0.35


@dataclass(frozen=True)
class Encoded:
    """All that depends on one cloud alone."""

    node_features: Tensor
    structure: Tensor
    patch_points: Tensor
    patch_features: Tensor
    patch_mask: Tensor
    points: Tensor
    patches: Tensor


class GeoTransformer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.transformer_width
        self.config = config
        self.backbone = Backbone(
            FEATURES, config.widths, config.fine_width, config.radius, config.sigma
        )
        self.embedding = StructureEmbedding(width, config.distance_unit)
        self.project_in = nn.Linear(config.widths[-1], width)
        self.own = nn.ModuleList(AttentionLayer(width, True) for _ in range(config.blocks))
        self.cross = nn.ModuleList(AttentionLayer(width, False) for _ in range(config.blocks))
        self.project_out = nn.Linear(width, width)
        self.dustbin = nn.Parameter(torch.tensor(1.0))

    def encode(self, points: Array, features: Array) -> Encoded:
        config, device = self.config, self.dustbin.device
        pyramid = build_pyramid(
            points,
            len(config.widths),
            config.voxel,
            config.radius,
            config.neighbour_limit,
            config.patch_size,
            device,
        )
        coarse, fine = self.backbone(torch.as_tensor(features, device=device), pyramid)
        return Encoded(
            node_features=self.project_in(coarse[pyramid.nodes]),
            structure=self.embedding(pyramid.points[-1][pyramid.nodes]),
            patch_points=gather(pyramid.points[0], pyramid.patches),
            patch_features=gather(fine, pyramid.patches),
            patch_mask=pyramid.patches < len(points),
            points=pyramid.points[0],
            patches=pyramid.patches,
        )

    def node_distances(self, target: Encoded, source: Encoded) -> Tensor:
        """Target nodes x source nodes: squared distances between their unit descriptors."""
        first, second = target.node_features, source.node_features
        for own, cross in zip(self.own, self.cross, strict=True):
            first, second = (
                own(first, first, target.structure),
                own(second, second, source.structure),
            )
            first = cross(first, second)
            second = cross(second, first)
        first, second = (functional.normalize(self.project_out(f)) for f in (first, second))
        return (2 - 2 * first @ second.T).clamp_min(1e-9)

    def assign(self, target: Encoded, source: Encoded, rows: Tensor, columns: Tensor) -> Tensor:
        """The soft assignment between the points of target patches and of source patches."""
        scores = target.patch_features[rows] @ source.patch_features[columns].transpose(1, 2)
        return assignment(
            scores / math.sqrt(self.config.fine_width),
            target.patch_mask[rows],
            source.patch_mask[columns],
            self.dustbin,
            self.config.sinkhorn_iterations,
        )

    def estimate(
        self, target: Encoded, source: Encoded, node_matches: int | None = None
    ) -> Hypothesis | None:
        """target_from_source: match superpoints, then points, then local-to-global registration."""
        config = self.config
        similar = torch.exp(-self.node_distances(target, source))
        similar = similar.square() / (similar.sum(1, keepdim=True) * similar.sum(0, keepdim=True))
        best = (
            similar.flatten()
            .topk(min(node_matches or config.node_matches, similar.numel()))
            .indices
        )
        rows, columns = best // similar.shape[1], best % similar.shape[1]

        confidence = self.assign(target, source, rows, columns)[:, :-1, :-1].cpu().numpy()
        patch, row, column = mutual_best(confidence, config.top_k, config.least_confidence).T
        matches = Matches(
            source.patch_points.cpu().numpy()[columns.cpu().numpy()[patch], column],
            target.patch_points.cpu().numpy()[rows.cpu().numpy()[patch], row],
            confidence[patch, row, column].astype(float),
        )
        found = local_to_global(matches, patch, config.acceptance_radius)
        return found and slide_to_confident(matches, found.transform, config.acceptance_radius)
