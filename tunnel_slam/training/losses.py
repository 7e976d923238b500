"""The coarse losses of GeoTransformer and CoFiNet, and the point matching loss that they share."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import Neighbours
from tunnel_slam.registration.fcgf import Descriptors
from tunnel_slam.registration.matcher import Comparison, Matcher
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pyramid import Pyramid, gather
from tunnel_slam.registration.views import FIXTURE, FIXTURE_GAIN, View
from tunnel_slam.training.metric import POSITIVE_OVERLAP, Sampled, circle_loss
from tunnel_slam.training.pairs import Pair

PATCH_PAIRS = {"geotransformer": 60, "cofinet": 35}
# In fine-tuning, the model's own mistakes on the user's tunnel have the most to teach.
TRUE_SHARE, TRUE_SHARE_IN_TUNING = 0.8, 0.5
FIXTURE_WEIGHT = 8.0
PARTNERS = 4


@dataclass(frozen=True)
class Cover:
    """How the patches of one cloud meet those of the other, at the true pose."""

    share: Array  # own x other: of the own patch's points with a partner in the other patch
    count: Array  # own x other: point pairs
    visible: Array  # own: the share of its points with a partner anywhere

    @classmethod
    def of(cls, own: Pyramid, other: Pyramid, other_from_own: Array, radius: float) -> "Cover":
        patches, other_patches = own.patches.cpu().numpy(), other.patches.cpu().numpy()
        points, nowhere = len(own.fine), len(other_patches)
        owner = np.full(len(other.fine) + 1, nowhere)
        owner[other_patches] = np.arange(nowhere)[:, None]
        owner[-1] = nowhere
        moved = apply(other_from_own, own.fine.cpu().numpy())
        partners = Neighbours(other.fine.cpu().numpy()).query(moved, PARTNERS, radius)
        touches = np.zeros((points + 1, nowhere + 1), np.uint8)
        for column in owner[partners].T:
            touches[np.arange(points), column] += 1
        touches, sizes = touches[patches, :-1], (patches < points).sum(1)
        return cls(
            (touches > 0).sum(1) / sizes[:, None], touches.sum(1), touches.any(2).sum(1) / sizes
        )

    @property
    def spread(self) -> Array:
        """Each own patch's visible share, split over the other patches."""
        return self.visible[:, None] * self.count / np.maximum(self.count.sum(1, keepdims=True), 1)


def _log_loss(plan: Tensor, weights: Tensor) -> Tensor:
    cells = weights.nonzero(as_tuple=True)
    kept = weights[cells].to(plan.dtype)
    return -(kept * plan[cells].clamp_min(1e-30).log()).sum() / kept.sum().clamp_min(1e-9)


def _node_weights(target: Cover, source: Cover) -> Array:
    weights = np.pad(np.minimum(target.spread, source.spread.T), (0, 1))
    weights[:-1, -1], weights[-1, :-1] = 1 - target.visible, 1 - source.visible
    return weights


def _salience(view: View, pyramid: Pyramid, config: ModelConfig) -> Tensor:
    """Patches x points, from 0 to 1: how clearly each point is on a fixture."""
    marks = torch.as_tensor(view.features[:, FIXTURE:].sum(1) / FIXTURE_GAIN * config.tunnel)
    return gather(marks[:, None].to(pyramid.fine), pyramid.patches)[..., 0]


def _patch_pairs(
    model: Matcher,
    pair: Comparison,
    overlap: Array,
    marked: Array,
    tuning: bool,
    rng: np.random.Generator,
) -> Array:
    """True pairs, and for our models false ones that the coarse stage would pass on.

    A patch of bare wall fits anywhere. Only from false pairs does a model learn to say so.
    """
    config = model.config
    true_pairs = rng.permutation(np.argwhere(overlap > POSITIVE_OVERLAP))
    if config.published:
        return true_pairs[:128]
    total = PATCH_PAIRS[config.method]
    count = round(total * (TRUE_SHARE_IN_TUNING if tuning else TRUE_SHARE))
    favoured = marked[tuple(true_pairs.T)]
    favoured &= np.cumsum(favoured) <= count // 3
    true_pairs = true_pairs[np.argsort(~favoured, kind="stable")]
    proposed = torch.stack(pair.best_nodes(config.node_matches), 1).cpu().numpy()
    false_pairs = rng.permutation(proposed[overlap[tuple(proposed.T)] == 0])
    return np.concatenate([true_pairs[:count], false_pairs[: total - count]])


def _described(pyramid: Pyramid, patches: Tensor) -> Descriptors:
    real = pyramid.patch_mask
    return Descriptors(
        pyramid.patch_points[real].cpu().numpy(), functional.normalize(patches[real])
    )


def matcher_losses(
    model: Matcher, pair: Pair, rng: np.random.Generator, tuning: bool = False
) -> tuple[Tensor, Tensor]:
    """The coarse and the fine loss of one pair."""
    config, tensor, truth = model.config, model.tensor, pair.view_transform
    compared = model.compare(model.encode(pair.target), model.encode(pair.source))
    target, source, radius = compared.target, compared.source, config.match_radius
    covers = (
        Cover.of(target, source, np.linalg.inv(truth), radius),
        Cover.of(source, target, truth, radius),
    )
    overlap = (covers[0].share + covers[1].share.T) / 2
    if config.method == "cofinet":
        coarse = _log_loss(compared.coarse, tensor(_node_weights(*covers)))
    else:
        coarse = circle_loss(compared.coarse, tensor(overlap), config.circle_scale)
    if config.general:  # a thousand points teach the backbone faster than a hundred nodes
        points = (
            _described(source, compared.source_patches),
            _described(target, compared.target_patches),
        )
        coarse = coarse + Sampled.of(*points, truth, rng).circle(config.circle_scale)

    first, second = _salience(pair.target, target, config), _salience(pair.source, source, config)
    marked = torch.outer(first.amax(1), second.amax(1)).cpu().numpy() > 0.1
    chosen = _patch_pairs(model, compared, overlap, marked, tuning, rng)
    if not len(chosen):
        return coarse, coarse.new_zeros(())
    rows, columns = torch.as_tensor(chosen, device=model.device).T
    moved = source.patch_points[columns] @ tensor(truth[:3, :3].T) + tensor(truth[:3, 3])
    real_rows, real_columns = target.patch_mask[rows], source.patch_mask[columns]
    close = torch.cdist(target.patch_points[rows], moved) < radius
    close &= real_rows[:, :, None] & real_columns[:, None]
    labels = functional.pad(close, (0, 1, 0, 1))
    labels[:, :-1, -1] = real_rows & ~close.any(2)
    labels[:, -1, :-1] = real_columns & ~close.any(1)
    # Fixtures are a few points in a thousand, and all there is on a wall without stains.
    first, second = (functional.pad(marks, (0, 1)) for marks in (first[rows], second[columns]))
    weights = labels * (1 + FIXTURE_WEIGHT * torch.maximum(first[:, :, None], second[:, None]))
    return coarse, _log_loss(model.assign(compared, rows, columns), weights)
