"""Which matches could be right together: a rigid motion keeps distances (Chen et al., 2022)."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import as_float32, kernel


@kernel
def _compatible(source: Array, target: Array, tolerance: np.float32) -> Array:
    """The points are 3 x N, so that the inner loop vectorises."""
    count = source.shape[1]
    table = np.empty((count, count), np.float32)
    for i in range(count):
        for j in range(count):
            x, y, z = (
                source[0, i] - source[0, j],
                source[1, i] - source[1, j],
                source[2, i] - source[2, j],
            )
            u, v, w = (
                target[0, i] - target[0, j],
                target[1, i] - target[1, j],
                target[2, i] - target[2, j],
            )
            change = np.sqrt(x * x + y * y + z * z) - np.sqrt(u * u + v * v + w * w)
            table[i, j] = abs(change) < tolerance
        table[i, i] = 0
    return table


def first_order(source: Array, target: Array, tolerance: float) -> Array:
    """N x N: 1 where two different matches span the same length in both clouds."""
    return _compatible(as_float32(source.T), as_float32(target.T), np.float32(tolerance))


def second_order(source: Array, target: Array, tolerance: float) -> Array:
    """N x N: for two compatible matches, how many others are compatible with both."""
    table = first_order(source, target, tolerance)
    return table * (table @ table.T)


def consensus(source: Array, target: Array, tolerance: float) -> Array:
    """From 0 to 1: how firmly each match belongs to the largest compatible group."""
    table, share = second_order(source, target, tolerance), np.ones(len(source), np.float32)
    for _ in range(20):
        share = table @ share
        share /= share.max() + 1e-30
    return share
