"""CoFiNet (Yu et al., NeurIPS 2021). docs/models.md lists the departures."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunnel_slam.registration.attention import HEADS
from tunnel_slam.registration.estimators import Matches
from tunnel_slam.registration.kpconv import Backbone
from tunnel_slam.registration.matcher import Comparison, Encoded, Matcher
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pyramid import Pyramid, gather
from tunnel_slam.registration.sinkhorn import assignment, slack_assignment

CONFIDENT_NODES = 0.2
MOST_MATCHES = 5000


class Propagation(nn.Module):
    """x += MLP([x, attention(x, y)]), on batches of point sets."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.squeeze = nn.Linear(2 * width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, features: Tensor, other: Tensor, real: Tensor) -> Tensor:
        query, key, value = (
            layer(rows).unflatten(2, (HEADS, -1)).transpose(1, 2)
            for layer, rows in ((self.query, features), (self.key, other), (self.value, other))
        )
        attended = functional.scaled_dot_product_attention(query, key, value, real[:, None, None])
        message = self.merge(attended.transpose(1, 2).flatten(2))
        hidden = self.expand(torch.cat([features, message], 2))
        hidden = hidden - hidden.mean(1, keepdim=True)
        hidden = hidden * (hidden.square().mean(1, keepdim=True) + 1e-5).rsqrt()
        return features + self.squeeze(functional.relu(hidden))


class Exchange(nn.Module):
    """Self, cross and self attention, and a linear layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before, self.cross, self.after = (Propagation(width) for _ in range(3))
        self.project = nn.Linear(width, width)

    def forward(
        self, target: Tensor, source: Tensor, real_target: Tensor, real_source: Tensor
    ) -> tuple[Tensor, Tensor]:
        target = self.before(target, target, real_target)
        source = self.before(source, source, real_source)
        source = self.cross(source, target, real_target)
        target = self.cross(target, source, real_source)
        return (
            self.project(self.after(target, target, real_target)),
            self.project(self.after(source, source, real_source)),
        )


class CoFiNet(Matcher):
    estimators = ("ransac", "lgr")
    telling_confidence = 0.04

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.transformer_width
        self.backbone = Backbone(config, deep=False, top_width=width)
        self.project_in = nn.Linear(config.widths[-1], width)
        self.between_nodes, self.between_points = Exchange(width), Exchange(config.fine_width)

    def _encode(self, features: Tensor, pyramid: Pyramid) -> list[Tensor]:
        *stages, top = self.backbone.encode(features, pyramid)
        return [*stages, self.project_in(top)]

    def compare(self, target: Encoded, source: Encoded) -> Comparison:
        """`coarse` holds the nodes' soft assignment, with its dustbins."""
        clouds = target, source
        tops = [cloud.features[-1][None] for cloud in clouds]
        attended = self.between_nodes(*tops, *(top.new_ones(top.shape[:2]).bool() for top in tops))
        patches, nodes = [], []
        for cloud, (top,) in zip(clouds, attended, strict=True):
            fine = self.backbone.decode(top, cloud.features, cloud.pyramid)
            patches.append(gather(fine, cloud.pyramid.patches))
            nodes.append(top[cloud.pyramid.nodes])
        plan = assignment(
            (nodes[0] @ nodes[1].T)[None] / math.sqrt(self.config.transformer_width),
            target.pyramid.patch_mask[None, :, 0],
            source.pyramid.patch_mask[None, :, 0],
            self.dustbin,
            self.config.sinkhorn_iterations,
        )[0]
        return Comparison(target.pyramid, source.pyramid, plan, plan[:-1, :-1].detach(), *patches)

    def assign(self, pair: Comparison, rows: Tensor, columns: Tensor) -> Tensor:
        real = pair.target.patch_mask[rows], pair.source.patch_mask[columns]
        first, second = self.between_points(
            pair.target_patches[rows], pair.source_patches[columns], *real
        )
        scores = first @ second.transpose(1, 2) / math.sqrt(self.config.fine_width)
        return slack_assignment(scores, *real, self.config.sinkhorn_iterations)

    def matches(self, pair: Comparison, node_matches: int) -> Matches:
        # Lowering the threshold until enough pass is the same as taking the best, and it ends.
        confident = int((pair.scores > CONFIDENT_NODES).sum())
        rows, columns = pair.best_nodes(max(confident, node_matches))
        plan = self.assign(pair, rows, columns)
        fine = plan[:, :-1, :-1]
        leads = (fine == fine.amax(2, keepdim=True)) | (fine == fine.amax(1, keepdim=True))
        cells = (leads & (fine > self.config.least_confidence)).nonzero()
        confidence = fine[tuple(cells.T)] * pair.scores[rows, columns][cells[:, 0]]
        if len(cells) > MOST_MATCHES:
            generator = torch.Generator().manual_seed(0)
            drawn = torch.multinomial(confidence.cpu(), MOST_MATCHES, generator=generator).sort()[0]
            cells, confidence = cells[drawn], confidence[drawn]
        return pair.matches(rows, columns, cells.cpu().numpy(), confidence.cpu().numpy())
