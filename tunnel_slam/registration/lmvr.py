"""Learning Multiview Registration (Gojcic et al., CVPR 2020). docs/models.md lists departures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from tunnel_slam.geometry import Array, apply, procrustes
from tunnel_slam.registration.compatibility import consensus
from tunnel_slam.registration.estimators import Hypothesis
from tunnel_slam.registration.fcgf import Descriptors, Nearest, OnFcgf
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.order_aware import OrderAware

MATCHES = 1000
ROUNDS = 4
EXTENT = 20.0  # voxels; the blocks see coordinates in this unit
TOLERANCE = 1.2  # voxels, for matches to count as compatible


@dataclass(frozen=True)
class Correspondences:
    source: Array
    partners: Tensor
    hints: Tensor  # of each match: descriptor distance, mutuality and consensus

    @cached_property
    def target(self) -> Array:
        return self.partners.detach().cpu().numpy()


@dataclass(frozen=True)
class Fit:
    """A registration block's answer."""

    logits: Tensor
    weights: Tensor
    transform: Array
    confidence: Tensor  # the logit that the transform is right


class LMVR(OnFcgf):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.transformer_width
        self.temperature = nn.Parameter(torch.tensor(0.3))
        self.initial, self.iterated = OrderAware(9, width), OrderAware(11, width)
        self.confidence = nn.Sequential(nn.Linear(width + 2, width), nn.ReLU(), nn.Linear(width, 1))

    def correspond(self, source: Descriptors, target: Descriptors) -> Correspondences:
        """Nearest descriptors forward; backward, the gradient of the soft correspondence."""
        nearest = Nearest.of(source.values, target.values)
        kept = np.lexsort((nearest.distance, ~nearest.mutual))[:MATCHES]
        points, hard = source.points[kept], target.points[nearest.index[kept]]
        partners = self.tensor(hard)
        if torch.is_grad_enabled():
            likeness = 2 * source.values[kept] @ target.values.T
            shares = (likeness / self.temperature.square().clamp_min(1e-4)).softmax(1)
            soft = shares @ self.tensor(target.points)
            partners = partners + (soft - soft.detach())
        agreed = consensus(points, hard, TOLERANCE)
        hints = np.column_stack([4 * nearest.distance[kept] - 2, nearest.mutual[kept], 4 * agreed])
        return Correspondences(points, partners, self.tensor(hints))

    def fit(
        self, matches: Correspondences, pose: Array | None = None, before: Fit | None = None
    ) -> Fit:
        """The first block or, given a pose and the last weights, the second."""

        def misses(transform: Array) -> Tensor:
            gaps = np.linalg.norm(apply(transform, matches.source) - matches.target, axis=1)
            return self.tensor(1 / (1 + np.square(gaps / self.config.acceptance_radius)))

        moved = self.tensor(matches.source if pose is None else apply(pose, matches.source))
        columns = [moved / EXTENT, matches.partners / EXTENT, matches.hints]
        if pose is None or before is None:
            logits, features = self.initial(torch.cat(columns, 1))
        else:
            columns += [4 * misses(pose)[:, None], before.weights.detach()[:, None]]
            logits, features = self.iterated(torch.cat(columns, 1))
        weights = logits.tanh().relu()
        shares = weights.detach().cpu().numpy()
        transform = procrustes(matches.source, matches.target, shares if shares.any() else None)
        near = misses(transform)
        pooled = [near @ features / near.sum(), near.mean()[None].log(), near.sum()[None].log()]
        return Fit(logits, weights, transform, self.confidence(torch.cat(pooled).detach())[0])

    def fits(self, matches: Correspondences, rounds: int = ROUNDS) -> list[Fit]:
        found = [self.fit(matches)]
        for _ in range(rounds):
            found.append(self.fit(matches, found[-1].transform, found[-1]))
        return found

    def estimate(
        self,
        source: Descriptors,
        target: Descriptors,
        estimator: str | None = None,
        node_matches: int | None = None,
    ) -> list[Hypothesis]:
        last = self.fits(self.correspond(source, target))[-1]
        return [Hypothesis(last.transform, float(last.confidence.sigmoid()))]
