"""Losses that pull the descriptors of one place together, and push the others apart."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import Neighbours
from tunnel_slam.registration.fcgf import Descriptors

POSITIVE_OVERLAP = 0.1
POSITIVE_MARGIN, NEGATIVE_MARGIN = 0.1, 1.4
SAMPLES = 512
PARTNER, SAFE = 1.0, 3.0  # voxels within which a match is true, and beyond which surely false


def circle_loss(distances: Tensor, overlap: Tensor, scale: float) -> Tensor:
    positive, negative = overlap > POSITIVE_OVERLAP, overlap == 0
    pull, push = distances - POSITIVE_MARGIN, NEGATIVE_MARGIN - distances
    pull = scale * pull * (overlap.sqrt() * pull.clamp_min(0)).detach()
    push = scale * push * push.clamp_min(0).detach()
    pull, push = pull.masked_fill(~positive, -1e4), push.masked_fill(~negative, -1e4)
    total = distances.new_zeros(())
    for axis in (0, 1):
        anchors = positive.any(axis) & negative.any(axis)
        each = functional.softplus(pull.logsumexp(axis) + push.logsumexp(axis)) / scale
        total = total + (each * anchors).sum() / anchors.sum().clamp_min(1) / 2
    return total


def partners_of(moved: Array, target: Array, radius: float = PARTNER) -> Array:
    return Neighbours(target).query(moved, 1, radius)[:, 0]


@dataclass(frozen=True)
class Sampled:
    """Distances between descriptors, and in space. The diagonal holds true matches."""

    distances: Tensor
    apart: Tensor

    @classmethod
    def of(
        cls, source: Descriptors, target: Descriptors, truth: Array, rng: np.random.Generator
    ) -> "Sampled":
        moved = apply(truth, source.points)
        partners = partners_of(moved, target.points)
        rows = rng.permutation(np.flatnonzero(partners < len(target.points)))[:SAMPLES]
        likeness = source.values[rows] @ target.values[partners[rows]].T
        here, there = (
            torch.as_tensor(points).to(likeness)
            for points in (moved[rows], target.points[partners[rows]])
        )
        return cls((2 - 2 * likeness).clamp_min(1e-9).sqrt(), torch.cdist(here, there))

    def hardest_contrastive(self) -> Tensor:
        false = self.distances + 10 * (self.apart < SAFE)
        pushes = [(NEGATIVE_MARGIN - false.amin(axis)).relu().square().mean() for axis in (0, 1)]
        pulls = (self.distances.diagonal().square() - POSITIVE_MARGIN).relu()
        return pulls.mean() + sum(pushes) / 2

    def circle(self, scale: float) -> Tensor:
        neither = POSITIVE_OVERLAP / 2 * (self.apart < SAFE)
        return circle_loss(self.distances, torch.where(self.apart < PARTNER, 1.0, neither), scale)
