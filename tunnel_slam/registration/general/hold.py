"""Whether matched surfaces fix all six motions, or could slide or turn within themselves."""

import numpy as np
from scipy.linalg import eigh

from tunnel_slam.geometry import Array

FACING = 0.35  # the least share of a point's motion along its normal; noise stays below it
FEWEST = 12


def weakest_hold(points: Array, normals: Array, other_normals: Array) -> float:
    """How many points' worth of surface faces the freest motion, by both clouds' normals."""
    if len(points) < FEWEST:
        return 0.0
    points = points - points.mean(0, dtype=float)
    other_normals = other_normals * np.sign((normals * other_normals).sum(1, keepdims=True))
    first, second = (np.hstack([np.cross(points, n), n]) for n in (normals, other_normals))
    scatter, size = points.T @ points / len(points), np.eye(6)
    size[:3, :3] = (np.trace(scatter) + 1e-6) * np.eye(3) - scatter
    shared = first.T @ second
    motions = eigh(shared + shared.T, size)[1][:, :3]  # each moves the points by 1, RMS
    moves = np.cross(motions[:3].T, points[:, None]) + motions[3:].T
    resistance = (first @ motions) * (second @ motions)
    clear = resistance > FACING**2 * np.square(moves).sum(2).clip(0.25)
    return float((resistance.clip(0, 1) * clear).sum(0).min())
