"""The losses of the methods that match descriptors: DGR, LMVR and CDMCT. Lengths are voxels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunnel_slam.geometry import Array, apply, invert, procrustes, to_vector
from tunnel_slam.pointops import Neighbours
from tunnel_slam.registration.cdmct import CDMCT
from tunnel_slam.registration.dgr import DGR
from tunnel_slam.registration.fcgf import Descriptors, Nearest
from tunnel_slam.registration.lmvr import EXTENT, LMVR
from tunnel_slam.registration.model import Model
from tunnel_slam.training.losses import NEGATIVE_MARGIN, POSITIVE_MARGIN, circle_loss
from tunnel_slam.training.pairs import Pair

SAMPLES = 512
PARTNER, SAFE, INLIER = 1.0, 3.0, 2.0  # a match is true, surely false beyond, and counts as right


def _partners(moved: Array, target: Array, radius: float = PARTNER) -> Array:
    return Neighbours(target).query(moved, 1, radius)[:, 0]


def _sampled(
    model: Model, source: Descriptors, target: Descriptors, truth: Array, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Distances between descriptors and in space. The diagonal holds true matches."""
    moved = apply(truth, source.points)
    partners = _partners(moved, target.points)
    rows = rng.permutation(np.flatnonzero(partners < len(target.points)))[:SAMPLES]
    likeness = source.values[rows] @ target.values[partners[rows]].T
    apart = torch.cdist(model.tensor(moved[rows]), model.tensor(target.points[partners[rows]]))
    return (2 - 2 * likeness).clamp_min(1e-9).sqrt(), apart


def hardest_contrastive(distances: Tensor, apart: Tensor) -> Tensor:
    false = distances + 10 * (apart < SAFE)
    pushes = [(NEGATIVE_MARGIN - false.amin(axis)).relu().square().mean() for axis in (0, 1)]
    return (distances.diagonal().square() - POSITIVE_MARGIN).relu().mean() + sum(pushes) / 2


def _circle(distances: Tensor, apart: Tensor, scale: float) -> Tensor:
    """An overlap of 0.05 is neither a positive nor a negative."""
    return circle_loss(distances, torch.where(apart < PARTNER, 1.0, 0.05 * (apart < SAFE)), scale)


def balanced_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    each = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    shares = (side / side.sum().clamp_min(1) for side in (labels, 1 - labels))
    return torch.stack([each @ share for share in shares]).mean()


def pose_error(source: Array, target: Array, weights: Tensor, truth: Array) -> Tensor:
    """The (rotation, translation / EXTENT) by which weighted Procrustes misses the truth.

    A Gauss-Newton step from the optimum is zero, but has its gradient; an SVD's can overflow.
    """
    pose = procrustes(source, target, weights.detach().cpu().numpy())
    moved = apply(pose, source) / EXTENT
    slopes = np.dstack([np.cross(np.eye(3), moved[:, None]).swapaxes(1, 2), np.tile(np.eye(3), (len(moved), 1, 1))])
    error = to_vector(pose @ invert(truth)) / np.repeat([1, EXTENT], 3)
    jacobian, misses, value = (
        torch.as_tensor(a).to(weights) for a in (slopes.reshape(-1, 6), (target / EXTENT - moved).ravel(), error)
    )
    weighted = jacobian.T * weights.repeat_interleave(3)
    curvature = (weighted @ jacobian).detach() + 1e-3 * torch.eye(6, device=weights.device)
    step = torch.linalg.solve(curvature, weighted @ misses)
    return value + step - step.detach()


def _right(model: Model, source: Array, target: Array, truth: Array) -> Tensor:
    return model.tensor(np.linalg.norm(apply(truth, source) - target, axis=1) < INLIER)


def _feature_loss(model, source, target, truth, rng):  # EXPERIMENT
    import os
    sampled = _sampled(model, source, target, truth, rng)
    return _circle(*sampled, 24) if os.environ.get("CIRCLE") else hardest_contrastive(*sampled)


def dgr_losses(model: DGR, pair: Pair, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """FCGF's loss; and the inlier network's, of its labels and its pose."""
    source, target, truth = model.encode(pair.source), model.encode(pair.target), pair.view_transform
    partners, logits = model.weigh(source, target)
    labels = _right(model, source.points, partners, truth)
    loss = functional.binary_cross_entropy_with_logits(logits, labels)
    if labels.sum() > 30:
        error = pose_error(source.points, partners, logits.sigmoid(), truth)
        loss = loss + 0.1 * error.view(2, 3).norm(dim=1).clamp_max(1).sum()
    return _feature_loss(model, source, target, truth, rng), loss


def lmvr_losses(model: LMVR, pair: Pair, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """FCGF's loss; and each block's, of its labels, its pose and its confidence."""
    source, target, truth = model.encode(pair.source), model.encode(pair.target), pair.view_transform
    matches = model.correspond(source, target)
    labels, parts = _right(model, matches.source, matches.target, truth), []
    for fit in model.fits(matches, 1):
        gaps = apply(fit.transform, matches.source) - apply(truth, matches.source)
        right = model.tensor(np.linalg.norm(gaps, axis=1).mean() < INLIER)
        parts += [
            balanced_entropy(fit.logits, labels),
            functional.binary_cross_entropy_with_logits(fit.confidence, right),
        ]
        if labels.mean() > 0.03 and fit.weights.sum() > 5:
            error = pose_error(matches.source, matches.target, fit.weights, truth)
            parts.append(error.abs().sum().clamp_max(0.5))
    return _feature_loss(model, source, target, truth, rng), 0.2 * torch.stack(parts).sum()


def cdmct_losses(model: CDMCT, pair: Pair, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The feature loss; and the sum of the overlap and the matching loss."""
    scored, truth = model.score(model.encode(pair.source), model.encode(pair.target)), pair.view_transform
    points, parts = (apply(truth, pair.source.points), pair.target.points), []
    for own, other in ((0, 1), (1, 0)):
        shared = model.tensor(_partners(points[own], points[other], 1.5 * PARTNER) < len(points[other]))
        nearest = Nearest.of(scored[own].descriptors, scored[other].descriptors).index
        matched = _right(model, points[own], points[other][nearest], np.eye(4))
        parts += [
            balanced_entropy(scored[own].overlap, shared),
            balanced_entropy(scored[own].matchability[shared > 0], matched[shared > 0]),
        ]
    source, target = (
        Descriptors(view.points, cloud.descriptors)
        for view, cloud in zip((pair.source, pair.target), scored, strict=True)
    )
    feature = _circle(*_sampled(model, source, target, truth, rng), model.config.circle_scale)
    return feature, torch.stack(parts).sum() / 2
