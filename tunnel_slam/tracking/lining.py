"""Tells a tunnel's lining from what stands or travels inside it."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import as_float32, evenly, kernel, turn_of

SECTORS = 48
DEPTH = (0.25, 0.15)  # metres, and share of its distance, by which the lining may stand in
SHARPEST_BEND = 1 / 40  # per metre


@kernel
def _cylindrical(points: Array, basis: Array) -> tuple[Array, Array, Array]:
    """Each point's sector and radius, and how far a bend may have moved the lining there."""
    sectors, radii = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    bends = np.empty(len(points), np.float32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        along = basis[0, 0] * x + basis[0, 1] * y + basis[0, 2] * z
        left = basis[1, 0] * x + basis[1, 1] * y + basis[1, 2] * z
        up = basis[2, 0] * x + basis[2, 1] * y + basis[2, 2] * z
        sector = turn_of(left, up) * SECTORS
        sectors[i], radii[i] = sector if sector < SECTORS else 0, np.sqrt(left * left + up * up)
        bends[i] = SHARPEST_BEND / 2 * along * along
    return sectors, radii, bends


@kernel
def _farthest(points: Array, basis: Array) -> Array:
    (sectors, radii, bends), farthest = _cylindrical(points, basis), np.zeros(SECTORS, np.float32)
    for i in range(len(points)):
        farthest[sectors[i]] = max(farthest[sectors[i]], radii[i] - bends[i])
    return farthest


@kernel
def _on_lining(points: Array, basis: Array, farthest: Array) -> Array:
    (sectors, radii, bends), held = _cylindrical(points, basis), np.empty(len(points), np.bool_)
    for i in range(len(points)):
        held[i] = radii[i] + DEPTH[0] + bends[i] > (1 - DEPTH[1]) * farthest[sectors[i]]
    return held


class Lining:
    """In each direction across the axis, the lining is the farthest surface."""

    def __init__(self, outline: Array, axis: Array) -> None:
        self._basis = as_float32(np.linalg.svd(axis[None])[2])
        self._radii = _farthest(as_float32(evenly(outline, 1200)), self._basis)

    def holds(self, points: Array) -> Array:
        return _on_lining(as_float32(points), self._basis, self._radii)
