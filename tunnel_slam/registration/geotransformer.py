"""GeoTransformer (Qin et al., CVPR 2022). docs/models.md lists the departures."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunnel_slam.registration.attention import AttentionLayer, StructureEmbedding
from tunnel_slam.registration.estimators import Matches, mutual_best
from tunnel_slam.registration.kpconv import Backbone
from tunnel_slam.registration.matcher import Comparison, Encoded, Matcher
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pyramid import Pyramid, gather
from tunnel_slam.registration.sinkhorn import assignment


class GeoTransformer(Matcher):
    estimators = ("lgr", "ransac")
    telling_confidence = 0.45

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.transformer_width
        self.backbone = Backbone(config, deep=True, top_width=config.widths[-1])
        self.embedding = StructureEmbedding(
            width, config.distance_unit, table_steps=512 if config.published else 32
        )
        self.project_in = nn.Linear(config.widths[-1], width)
        self.own = nn.ModuleList(AttentionLayer(width, True) for _ in range(config.blocks))
        self.cross = nn.ModuleList(AttentionLayer(width, False) for _ in range(config.blocks))
        self.project_out = nn.Linear(width, 256 if config.published else width)

    def _coarse_and_fine(self, features: Tensor, pyramid: Pyramid) -> list[Tensor]:
        stages = self.backbone.encode(features, pyramid)
        return [self.project_in(stages[-1]), self.backbone.decode(stages[-1], stages, pyramid)]

    def _encode(self, features: Tensor, pyramid: Pyramid) -> list[Tensor]:
        """The structure embedding, then the backbone's output or, if it needs the pair, input."""
        structure = self.embedding(pyramid.points[-1][pyramid.nodes])
        if self.config.published:
            return [structure, features]
        return [structure, *self._coarse_and_fine(features, pyramid)]

    def _backbone_features(self, target: Encoded, source: Encoded) -> list[list[Tensor]]:
        if not self.config.published:
            return [target.features[1:], source.features[1:]]
        coarse, fine = self._coarse_and_fine(
            torch.cat([target.features[1], source.features[1]]),
            target.pyramid.stacked(source.pyramid),
        )
        nodes, points = len(target.pyramid.points[-1]), len(target.pyramid.fine)
        return [[coarse[:nodes], fine[:points]], [coarse[nodes:], fine[points:]]]

    def compare(self, target: Encoded, source: Encoded) -> Comparison:
        """`coarse` holds the distances between the nodes' unit descriptors."""
        (first, target_fine), (second, source_fine) = self._backbone_features(target, source)
        first, second = first[target.pyramid.nodes], second[source.pyramid.nodes]
        for own, cross in zip(self.own, self.cross, strict=True):
            first = own(first, first, target.features[0])
            second = own(second, second, source.features[0])
            first = cross(first, second)
            second = cross(second, first)
        first, second = (functional.normalize(self.project_out(f)) for f in (first, second))
        squares = (2 - 2 * first @ second.T).clamp_min(1e-9)
        similar = torch.exp(-squares.detach())
        return Comparison(
            target.pyramid,
            source.pyramid,
            squares.sqrt(),
            similar.square() / (similar.sum(1, keepdim=True) * similar.sum(0, keepdim=True)),
            gather(target_fine, target.pyramid.patches),
            gather(source_fine, source.pyramid.patches),
        )

    def assign(self, pair: Comparison, rows: Tensor, columns: Tensor) -> Tensor:
        scores = pair.target_patches[rows] @ pair.source_patches[columns].transpose(1, 2)
        return assignment(
            scores / math.sqrt(self.config.fine_width),
            pair.target.patch_mask[rows],
            pair.source.patch_mask[columns],
            self.dustbin,
            self.config.sinkhorn_iterations,
        )

    def matches(self, pair: Comparison, node_matches: int) -> Matches:
        rows, columns = pair.best_nodes(node_matches)
        confidence = self.assign(pair, rows, columns)[:, :-1, :-1].cpu().numpy()
        cells = mutual_best(confidence, self.config.top_k, self.config.least_confidence)
        return pair.matches(rows, columns, cells, confidence[tuple(cells.T)])
