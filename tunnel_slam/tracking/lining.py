"""Tells a tunnel's lining from what stands or travels inside it."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly, turns

SECTORS = 48
DEPTH = (0.25, 0.15)  # metres, and share of its distance, by which the lining may stand in
SHARPEST_BEND = 1 / 40  # per metre


class Lining:
    """In each direction across the axis, the lining is the farthest surface."""

    def __init__(self, outline: Array, axis: Array) -> None:
        self._basis = np.linalg.svd(axis[None])[2].T.astype(np.float32)
        along, sectors, radii = self._cylindrical(evenly(outline, 1200))
        self._radii = np.zeros(SECTORS, np.float32)
        np.maximum.at(self._radii, sectors, radii - SHARPEST_BEND / 2 * along**2)

    def _cylindrical(self, points: Array) -> tuple[Array, Array, Array]:
        along, left, up = straight = self._basis.T @ points[:, :3].T
        return along, turns(straight[1:].T, SECTORS), np.sqrt(left * left + up * up)

    def holds(self, points: Array) -> Array:
        along, sectors, radii = self._cylindrical(points)
        leeway = DEPTH[0] + SHARPEST_BEND / 2 * along**2
        return radii + leeway > (1 - DEPTH[1]) * self._radii[sectors]
