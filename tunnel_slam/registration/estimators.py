"""Poses from putative point matches."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, procrustes
from tunnel_slam.pointops import evenly

REFITS = 5


@dataclass(frozen=True)
class Matches:
    source: Array
    target: Array
    weights: Array

    def inliers(self, transforms: Array, radius: float) -> Array:
        """Which matches each target_from_source explains."""
        single = transforms.astype(np.float32)
        moved = single[..., :3, :3] @ self.source.T + single[..., :3, 3:]
        return np.square(moved - self.target.T).sum(-2) < radius**2


@dataclass(frozen=True)
class Hypothesis:
    transform: Array
    score: float  # the weight of the matches that it explains


def _refit(matches: Matches, transform: Array, radius: float) -> Hypothesis:
    for _ in range(REFITS):
        weights = matches.weights * matches.inliers(transform, radius)
        if np.count_nonzero(weights) < 3:
            break
        transform = procrustes(matches.source, matches.target, weights)
    return Hypothesis(transform, float(matches.weights @ matches.inliers(transform, radius)))


def local_to_global(matches: Matches, patches: Array, radius: float) -> Hypothesis | None:
    """Fit each patch pair's matches (`patches` is sorted), keep the best pose and refit it."""
    if len(patches) < 3:
        return None
    _, starts, counts = np.unique(patches, return_index=True, return_counts=True)
    starts, counts = starts[counts >= 3], counts[counts >= 3]
    if not len(starts):
        return _refit(matches, procrustes(matches.source, matches.target, matches.weights), radius)
    slots = np.arange(counts.max())
    members = np.minimum(starts[:, None] + slots, len(patches) - 1)
    weights = matches.weights[members] * (slots < counts[:, None])
    local = procrustes(matches.source[members], matches.target[members], weights)
    return _refit(matches, local[np.argmax(matches.inliers(local, radius).sum(1))], radius)


def ransac(matches: Matches, radius: float, keep: int, trials: int = 100_000) -> list[Hypothesis]:
    """Up to `keep` poses that explain different matches, the best first."""
    if len(matches.source) < 3:
        return []
    samples = np.random.default_rng(0).integers(len(matches.source), size=(trials, 3))
    for first, second in ((0, 1), (1, 2), (2, 0)):
        here, there = (
            np.linalg.norm(points[samples[:, first]] - points[samples[:, second]], axis=1)
            for points in (matches.source, matches.target)
        )
        samples = samples[(np.abs(here - there) < radius) & (here > 3 * radius)]
    samples = evenly(samples, 2000)
    if not len(samples):
        return []
    poses = procrustes(matches.source[samples], matches.target[samples])
    explains = matches.inliers(poses, radius)
    found: list[Hypothesis] = []
    while len(found) < keep and (votes := explains.sum(1)).max() >= 3:
        best = np.argmax(votes)
        found.append(_refit(matches, poses[best], radius))
        explains &= ~(explains[best] | matches.inliers(found[-1].transform, 2 * radius))
    return found
