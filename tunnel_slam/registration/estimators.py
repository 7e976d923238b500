"""Poses from putative point matches."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import convolve1d

from tunnel_slam.geometry import Array, apply, procrustes, rigid
from tunnel_slam.pointops import as_float32, evenly, kernel, turns
from tunnel_slam.registration.compatibility import first_order

REFITS = 5
CONFIDENCE_POWER = 3
SECTORS = 6
GROUP = 20  # matches


@kernel
def _within(transforms: Array, source: Array, target: Array, square_radius: np.float32) -> Array:
    """The points are 3 x N, so that the inner loop vectorises."""
    explained = np.empty((len(transforms), source.shape[1]), np.bool_)
    for k in range(len(transforms)):
        (a, b, c, d), (e, f, g, h), (m, n, o, p) = (
            transforms[k, 0],
            transforms[k, 1],
            transforms[k, 2],
        )
        for i in range(source.shape[1]):
            x, y, z = source[0, i], source[1, i], source[2, i]
            u = a * x + b * y + c * z + d - target[0, i]
            v = e * x + f * y + g * z + h - target[1, i]
            w = m * x + n * y + o * z + p - target[2, i]
            explained[k, i] = u * u + v * v + w * w < square_radius
    return explained


@dataclass(frozen=True)
class Matches:
    source: Array
    target: Array
    weights: Array
    patches: Array | None = None  # the node match that gave each, in ascending order

    def inliers(self, transforms: Array, radius: float) -> Array:
        """Which matches each target_from_source explains."""
        points = (as_float32(points.T) for points in (self.source, self.target))
        explained = _within(
            as_float32(transforms.reshape(-1, 4, 4)), *points, np.float32(radius**2)
        )
        return explained.reshape(*transforms.shape[:-2], -1)


@dataclass(frozen=True)
class Hypothesis:
    transform: Array
    score: float  # how well the matches back it


@kernel
def mutual_best(confidence: Array, top_k: int, least: float) -> Array:
    """(patch, row, column) of the entries above `least` that lead both their row and column."""
    patches, rows, columns = confidence.shape
    found, count = np.empty((patches * rows * top_k, 3), np.int64), 0
    for patch in range(patches):
        for row in range(rows):
            for column in range(columns):
                value = confidence[patch, row, column]
                if value <= least:
                    continue
                in_row = in_column = 0
                for other in range(columns):
                    in_row += confidence[patch, row, other] >= value
                for other in range(rows if in_row <= top_k else 0):
                    in_column += confidence[patch, other, column] >= value
                if 0 < in_column <= top_k:
                    found[count, 0], found[count, 1], found[count, 2] = patch, row, column
                    count += 1
    return found[:count]


def _refit(matches: Matches, transform: Array, radius: float, rounds: int = REFITS) -> Hypothesis:
    for _ in range(rounds):
        kept = np.flatnonzero(matches.inliers(transform, radius))
        if len(kept) < 3:
            break
        transform = procrustes(matches.source[kept], matches.target[kept], matches.weights[kept])
    return Hypothesis(transform, float(matches.weights @ matches.inliers(transform, radius)))


def local_to_global(matches: Matches, radius: float) -> Hypothesis | None:
    """Fit each patch pair's matches, keep the best pose and refit it."""
    patches = matches.patches
    if patches is None or len(patches) < 3:
        return None
    _, starts, counts = np.unique(patches, return_index=True, return_counts=True)
    starts, counts = starts[counts >= 3], counts[counts >= 3]
    if not len(starts):
        return _refit(matches, procrustes(matches.source, matches.target, matches.weights), radius)
    slots = np.arange(counts.max())
    members = np.minimum(starts[:, None] + slots, len(patches) - 1)
    weights = matches.weights[members] * (slots < counts[:, None])
    local = procrustes(matches.source[members], matches.target[members], weights)
    return _refit(
        matches, local[np.argmax(np.count_nonzero(matches.inliers(local, radius), axis=1))], radius
    )


def slide_to_confident(
    matches: Matches, transform: Array, radius: float, telling: float
) -> Hypothesis:
    """Keep the fit across the x axis, and let the confident matches choose the place along it.

    In a tunnel, thousands of vague matches on the bare wall agree that nothing has moved. And a row
    of blocks agrees at each period, so a sector's votes count ever less beyond one `telling` match.
    """
    sharpened = replace(matches, weights=(matches.weights / telling) ** CONFIDENCE_POWER)
    misses = matches.target - apply(transform, matches.source)
    across = np.hypot(misses[:, 1], misses[:, 2]) < radius
    if not across.any():
        return Hypothesis(transform, 0.0)
    section = matches.target[:, 1:]
    sectors = turns(section[across] - (section.min(0) + section.max(0)) / 2, SECTORS)
    step, along = radius / 7, misses[across, 0]
    bins = ((along - along.min()) / step).astype(int)
    votes = np.zeros((SECTORS, bins.max() + 1))
    np.add.at(votes, (sectors, bins), sharpened.weights[across])
    bell = np.exp(-0.5 * np.square(np.arange(-9, 10) / 3))
    backing = np.log1p(convolve1d(votes, bell, mode="constant")).sum(0)
    slid = rigid(None, (along.min() + (backing.argmax() + 0.5) * step, 0, 0)) @ transform
    return Hypothesis(_refit(matches, slid, radius, rounds=1).transform, float(backing.max()))


def ransac(matches: Matches, radius: float, keep: int, trials: int) -> list[Hypothesis]:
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


def compatible_groups(matches: Matches, radius: float, keep: int) -> list[Hypothesis]:
    """As SC2-PCR (Chen et al., 2022): poses from anchors' firmest partners, the best first."""
    if len(matches.source) <= GROUP:
        return []
    table = first_order(matches.source, matches.target, radius / 2)
    anchors = np.argsort(-(table @ (table @ table.sum(1))), kind="stable")[: 4 * keep]
    shared = table[anchors] * (table[anchors] @ table)
    groups = np.argpartition(-shared, GROUP, axis=1)[:, :GROUP]
    within = table[groups[:, :, None], groups[:, None]]
    weights = np.square((within * (within @ within)).sum(2)) + 1e-9
    poses = procrustes(matches.source[groups], matches.target[groups], weights)
    explains = matches.inliers(poses, radius)
    found: list[Hypothesis] = []
    while len(found) < keep and (votes := explains.sum(1)).max() >= 3:
        best = np.argmax(votes)
        found.append(_refit(matches, poses[best], radius, rounds=2))
        explains &= ~explains[best]
    return found
