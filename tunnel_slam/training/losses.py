"""GeoTransformer's overlap-aware circle loss and its point matching loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import Neighbours
from tunnel_slam.registration.geotransformer import Encoded, GeoTransformer

POSITIVE_OVERLAP = 0.1
POSITIVE_MARGIN, NEGATIVE_MARGIN = 0.1, 1.4
CIRCLE_SCALE = 24.0
PATCH_PAIRS = 48


def _covered(own: Encoded, other: Encoded, other_from_own: Array, radius: float) -> Array:
    """Own nodes x other nodes: the share of each own patch with a partner in each other patch."""
    patches, other_patches = own.patches.cpu().numpy(), other.patches.cpu().numpy()
    count, other_count = len(own.points), len(other.points)
    owner = np.full(other_count + 1, len(other_patches))
    owner[other_patches] = np.arange(len(other_patches))[:, None]
    owner[other_count] = len(other_patches)
    moved = apply(other_from_own, own.points.cpu().numpy())
    partners = Neighbours(other.points.cpu().numpy()).query(moved, 4, radius)
    touches = np.zeros((count + 1, len(other_patches) + 1), bool)
    touches[np.arange(count)[:, None], owner[partners]] = True
    return touches[patches].sum(1)[:, :-1] / (patches < count).sum(1, keepdims=True)


def circle_loss(distances: Tensor, overlap: Tensor) -> Tensor:
    positive, negative = overlap > POSITIVE_OVERLAP, overlap == 0
    pull, push = distances - POSITIVE_MARGIN, NEGATIVE_MARGIN - distances
    pull = CIRCLE_SCALE * pull * (overlap.sqrt() * pull.clamp_min(0)).detach()
    push = CIRCLE_SCALE * push * push.clamp_min(0).detach()
    pull, push = pull.masked_fill(~positive, -1e4), push.masked_fill(~negative, -1e4)
    total = distances.new_zeros(())
    for axis in (0, 1):
        anchors = positive.any(axis) & negative.any(axis)
        each = functional.softplus(pull.logsumexp(axis) + push.logsumexp(axis)) / CIRCLE_SCALE
        total = total + (each * anchors).sum() / anchors.sum().clamp_min(1) / 2
    return total


def losses(
    model: GeoTransformer,
    target: Encoded,
    source: Encoded,
    target_from_source: Array,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """The coarse and the fine loss of one pair."""
    radius, device = model.config.match_radius, target.points.device
    overlap = _covered(target, source, np.linalg.inv(target_from_source), radius)
    overlap = (overlap + _covered(source, target, target_from_source, radius).T) / 2
    coarse = circle_loss(
        model.node_distances(target, source).sqrt(), torch.as_tensor(overlap, device=device).float()
    )

    true_pairs = rng.permutation(np.argwhere(overlap > POSITIVE_OVERLAP))[:PATCH_PAIRS]
    if not len(true_pairs):
        return coarse, coarse.new_zeros(())
    rows, columns = torch.as_tensor(true_pairs, device=device).T
    truth = torch.as_tensor(target_from_source, device=device).float()
    moved = source.patch_points[columns] @ truth[:3, :3].T + truth[:3, 3]
    real_rows, real_columns = target.patch_mask[rows], source.patch_mask[columns]
    close = torch.cdist(target.patch_points[rows], moved) < radius
    close &= real_rows[:, :, None] & real_columns[:, None]
    labels = functional.pad(close, (0, 1, 0, 1))
    labels[:, :-1, -1] = real_rows & ~close.any(2)
    labels[:, -1, :-1] = real_columns & ~close.any(1)
    return coarse, -model.assign(target, source, rows, columns)[labels].clamp_min(
        1e-30
    ).log().mean()
