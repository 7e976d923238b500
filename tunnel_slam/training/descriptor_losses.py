"""The losses of the methods that match descriptors: DGR, LMVR and CDMCT. Lengths are voxels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunnel_slam.geometry import Array, apply, invert, procrustes, to_vector
from tunnel_slam.registration.cdmct import CDMCT
from tunnel_slam.registration.dgr import DGR
from tunnel_slam.registration.fcgf import Descriptors, Nearest
from tunnel_slam.registration.lmvr import EXTENT, LMVR
from tunnel_slam.registration.model import Model
from tunnel_slam.training.metric import PARTNER, Sampled, partners_of
from tunnel_slam.training.pairs import Pair

INLIER = 2.0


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
    slopes = np.dstack(
        [np.cross(np.eye(3), moved[:, None]).swapaxes(1, 2), np.tile(np.eye(3), (len(moved), 1, 1))]
    )
    error = to_vector(pose @ invert(truth)) / np.repeat([1, EXTENT], 3)
    jacobian, misses, value = (
        torch.as_tensor(a).to(weights)
        for a in (slopes.reshape(-1, 6), (target / EXTENT - moved).ravel(), error)
    )
    weighted = jacobian.T * weights.repeat_interleave(3)
    curvature = (weighted @ jacobian).detach() + 1e-3 * torch.eye(6, device=weights.device)
    step = torch.linalg.solve(curvature, weighted @ misses)
    return value + step - step.detach()


def _right(model: Model, source: Array, target: Array, truth: Array) -> Tensor:
    return model.tensor(np.linalg.norm(apply(truth, source) - target, axis=1) < INLIER)


def dgr_losses(model: DGR, pair: Pair, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """FCGF's loss; and the inlier network's, of its labels and its pose."""
    source, target, truth = (
        model.encode(pair.source),
        model.encode(pair.target),
        pair.view_transform,
    )
    partners, logits = model.weigh(source, target)
    labels = _right(model, source.points, partners, truth)
    loss = functional.binary_cross_entropy_with_logits(logits, labels)
    if labels.sum() > 30:
        error = pose_error(source.points, partners, logits.sigmoid(), truth)
        loss = loss + 0.1 * error.view(2, 3).norm(dim=1).clamp_max(1).sum()
    return Sampled.of(source, target, truth, rng).hardest_contrastive(), loss


def lmvr_losses(model: LMVR, pair: Pair, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """FCGF's loss; and each block's, of its labels, its pose and its confidence."""
    source, target, truth = (
        model.encode(pair.source),
        model.encode(pair.target),
        pair.view_transform,
    )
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
    return Sampled.of(source, target, truth, rng).hardest_contrastive(), 0.2 * torch.stack(
        parts
    ).sum()


def cdmct_losses(model: CDMCT, pair: Pair, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The feature loss; and the sum of the overlap and the matching loss."""
    scored, truth = (
        model.score(model.encode(pair.source), model.encode(pair.target)),
        pair.view_transform,
    )
    points, parts = (apply(truth, pair.source.points), pair.target.points), []
    for own, other in ((0, 1), (1, 0)):
        shared = model.tensor(
            partners_of(points[own], points[other], 1.5 * PARTNER) < len(points[other])
        )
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
    feature = Sampled.of(source, target, truth, rng).circle(model.config.circle_scale)
    return feature, torch.stack(parts).sum() / 2
