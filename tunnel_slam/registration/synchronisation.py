"""Poses of many scans from their pairwise transforms, as in LMVR (Gojcic et al., 2020).

`pairs` is M x 2, and the transform of the pair (i, j) is i_from_j. Poses are world_from_scan.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from tunnel_slam.geometry import Array

ROUNDS = 4
SPREAD = 1.482 * 3  # a standard deviation by the median deviation, times the paper's gamma
LEAST_SPREAD = 0.01  # exact pairs would otherwise leave no room for any other


def components(count: int, pairs: ArrayLike) -> Array:
    """A label for each scan. Those that a chain of pairs joins have the same."""
    first, second = np.asarray(pairs, int).reshape(-1, 2).T
    graph = coo_matrix((np.ones(len(first)), (first, second)), (count, count))
    return connected_components(graph, directed=False)[1]


def _rotations(count: int, pairs: Array, rotations: Array, confidences: Array) -> Array:
    """The three lowest eigenvectors of the connection Laplacian stack the transposed rotations."""
    blocks = np.zeros((count, count, 3, 3))
    for (i, j), rotation, confidence in zip(pairs, rotations, confidences, strict=True):
        blocks[[i, j], [i, j]] += confidence * np.eye(3)
        blocks[i, j] -= confidence * rotation
        blocks[j, i] -= confidence * rotation.T
    laplacian = blocks.swapaxes(1, 2).reshape(3 * count, 3 * count)
    stacked = np.linalg.eigh(laplacian)[1][:, :3].reshape(count, 3, 3)
    if np.sign(np.linalg.det(stacked)).sum() < 0:
        stacked[..., 0] *= -1
    left, _, right = np.linalg.svd(stacked)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    transposed = left @ right
    return transposed[0] @ transposed.swapaxes(1, 2)


def _translations(count: int, pairs: Array, steps: Array, confidences: Array) -> Array:
    """Least squares for t_j - t_i = step, with the first at the origin."""
    incidence = np.eye(count)[pairs[:, 1], 1:] - np.eye(count)[pairs[:, 0], 1:]
    weighted = incidence.T * confidences
    return np.vstack([np.zeros(3), np.linalg.solve(weighted @ incidence, weighted @ steps)])


def synchronise(
    count: int, pairs: ArrayLike, transforms: ArrayLike, confidences: ArrayLike
) -> Array:
    """count x 4 x 4 poses. A pair without confidence joins nothing, and the first scan of each
    connected component has the identity.
    """
    kept = np.asarray(confidences, float) > 0
    weights = np.asarray(confidences, float)[kept]
    ends = np.asarray(pairs, int).reshape(-1, 2)[kept]
    motions = np.asarray(transforms, float).reshape(-1, 4, 4)[kept]
    poses, labels = np.tile(np.eye(4), (count, 1, 1)), components(count, ends)
    for label in np.unique(labels[ends]):
        scans, own = np.flatnonzero(labels == label), labels[ends[:, 0]] == label
        local = np.searchsorted(scans, ends[own])
        rotations = _rotations(len(scans), local, motions[own, :3, :3], weights[own])
        steps = np.einsum("mij,mj->mi", rotations[local[:, 0]], motions[own, :3, 3])
        poses[scans, :3, :3] = rotations
        poses[scans, :3, 3] = _translations(len(scans), local, steps, weights[own])
        poses[scans[0]] = np.eye(4)
    return poses


def relative_poses(poses: Array, pairs: ArrayLike) -> Array:
    """i_from_j for each pair."""
    first, second = np.asarray(pairs, int).reshape(-1, 2).T
    return np.linalg.inv(poses[first]) @ poses[second]


def residuals(poses: Array, pairs: ArrayLike, transforms: ArrayLike, length: float = 1.0) -> Array:
    """The Frobenius distance of each transform from what the poses imply. Translations count in
    units of `length`; the paper's rooms use metres.
    """
    gaps = np.asarray(transforms, float).reshape(-1, 4, 4) - relative_poses(poses, pairs)
    return np.linalg.norm(gaps / [1, 1, 1, length], axis=(1, 2))


def global_confidence(misfits: Array) -> Array:
    """Cauchy weights of the `residuals`, at a scale that outliers do not widen."""
    if not len(misfits):
        return misfits
    spread = SPREAD * np.median(np.abs(misfits - np.median(misfits)))
    return 1 / (1 + misfits / max(spread, LEAST_SPREAD))


def fuse(local: Array, overall: Array, beta: float = 1.0) -> Array:
    """The harmonic mean of a pair's own and its global confidence. `beta` favours its own."""
    return (1 + beta**2) * overall * local / (beta**2 * overall + local + 1e-30)


def reweighted(
    count: int,
    pairs: ArrayLike,
    transforms: ArrayLike,
    local: ArrayLike,
    length: float = 1.0,
    rounds: int = ROUNDS,
) -> tuple[Array, Array]:
    """Poses that wrong pairs pull less, and the fused confidence that each pair ends with."""
    confidences = own = np.asarray(local, float)
    poses = synchronise(count, pairs, transforms, confidences)
    for _ in range(rounds):
        confidences = fuse(own, global_confidence(residuals(poses, pairs, transforms, length)))
        poses = synchronise(count, pairs, transforms, confidences)
    return poses, confidences


def agreeing(
    count: int,
    pairs: ArrayLike,
    transforms: ArrayLike,
    local: ArrayLike,
    tolerance: float,
    length: float = 1.0,
) -> tuple[Array, Array]:
    """Poses, and a mask of the pairs whose residuals are within `tolerance` of them.

    Not in the paper, whose weights only weaken a wrong pair: the worst is cut, until all agree.
    """
    ends, motions = np.asarray(pairs, int).reshape(-1, 2), np.reshape(transforms, (-1, 4, 4))
    own = np.asarray(local, float)
    kept = own > 0
    while True:
        poses, _ = reweighted(count, ends[kept], motions[kept], own[kept], length)
        misfits = residuals(poses, ends, motions, length) * kept
        if misfits.max(initial=0) <= tolerance:
            return poses, kept
        kept[misfits.argmax()] = False
