"""Deep Global Registration (Choy, Dong and Koltun, CVPR 2020). docs/models.md lists departures."""

import numpy as np
from torch import Tensor

from tunnel_slam.geometry import Array, apply, procrustes
from tunnel_slam.registration.estimators import Hypothesis, Matches, ransac
from tunnel_slam.registration.fcgf import Descriptors, Nearest, OnFcgf
from tunnel_slam.registration.model import RANSAC_TRIALS, RUNNERS_UP
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.sparse import UNet

INLIER_WIDTHS = (16, 24, 32, 32)
LEAST_WEIGHT = 0.05
SAFE_SUM, SAFE_SHARE = 100.0, 0.05
HUBER = 2.0  # voxels
REFINEMENTS = 30


def refined(matches: Matches, transform: Array) -> Array:
    """Minimise the weighted Huber loss, by reweighting."""
    for _ in range(REFINEMENTS):
        misses = np.linalg.norm(apply(transform, matches.source) - matches.target, axis=1)
        weights = matches.weights * HUBER / np.maximum(misses, HUBER)
        transform = procrustes(matches.source, matches.target, weights)
    return transform


class DGR(OnFcgf):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.inliers = UNet(6, 2, INLIER_WIDTHS, 1)

    def weigh(self, source: Descriptors, target: Descriptors) -> tuple[Array, Tensor]:
        """Each source point's partner, and the logit that it is right.

        A match is a site in six dimensions, where the right ones lie on a surface.
        """
        nearest = Nearest.of(source.values, target.values)
        partners = target.points[nearest.index]
        features = self.tensor(np.column_stack([nearest.mutual, 4 * nearest.distance - 2]))
        return partners, self.inliers(np.hstack([source.points, partners]), features)[:, 0]

    def estimate(
        self,
        source: Descriptors,
        target: Descriptors,
        estimator: str | None = None,
        node_matches: int | None = None,
    ) -> list[Hypothesis]:
        partners, logits = self.weigh(source, target)
        weights, radius = logits.sigmoid().cpu().numpy(), self.config.acceptance_radius
        matches = Matches(source.points, partners, weights * (weights > LEAST_WEIGHT))
        pose = refined(matches, procrustes(matches.source, matches.target, matches.weights))
        backing = float(matches.weights @ matches.inliers(pose, 2 * radius))
        if backing > max(SAFE_SUM, SAFE_SHARE * len(weights), 0.7 * matches.weights.sum()):
            return [Hypothesis(pose, backing)]
        likely = np.argsort(-weights)[: len(weights) // 3]
        safeguard = Matches(source.points[likely], partners[likely], weights[likely])
        return ransac(safeguard, radius, 1 + RUNNERS_UP, RANSAC_TRIALS)
