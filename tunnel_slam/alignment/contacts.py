"""What the surfaces that scans share say about their motion, point to plane.

A motion is a small (rotation, translation) in the target's frame. Information counts in points:
one point that faces a slide squarely gives it 1. Leading dimensions are a batch of sources.
"""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.alignment.surfels import Surfels, dots
from tunnel_slam.geometry import Array, skew

PARALLEL = 0.85  # cosine between the normals of one surface
TILT = 0.01  # radians; a plane is known less well far from its surfel
LEAST_SHARE = 0.003  # of the points must face a motion; noisy normals fake less
FEWEST_HOLDING = 2.5
AROUND_END = 48  # neighbours, among which to look for the wall round the corner
END_ERROR = 0.4  # voxels
# The displacement of a point p under a motion is _MOVES @ (p, 1).
_MOVES = np.stack(
    [*(np.hstack([-skew(axis), np.zeros((3, 3))]) for axis in np.eye(3)), np.eye(3, 6, 3)], -1
)


@dataclass(frozen=True)
class Contacts:
    information: Array  # 6 x 6
    pull: Array  # 6; the best motion solves information @ motion = pull
    metric: Array  # 6 x 6; motion @ metric @ motion is the points' mean squared displacement

    def modes(self) -> tuple[Array, Array]:
        """The information in six motions (columns) that displace the points by 1, weakest first."""
        whiten = np.linalg.inv(np.linalg.cholesky(self.metric))
        values, vectors = np.linalg.eigh(whiten @ self.information @ whiten.swapaxes(-1, -2))
        return values, whiten.swapaxes(-1, -2) @ vectors

    def held(self, least: Array | float) -> tuple["Contacts", Array]:
        """Without the motions that have less information, and how many those are."""
        values, motions = self.modes()
        free = values < np.expand_dims(least, -1)
        keep = self.metric @ (motions * ~free[..., None, :]) @ motions.swapaxes(-1, -2)
        pull = (keep @ self.pull[..., None])[..., 0]
        return Contacts(keep @ self.information, pull, self.metric), free.sum(-1)


def counterparts(rows: Array, target: Surfels, radius: float, among: int = 1) -> Array:
    """For each row, the parallel one of the nearest surfels; one with no normal if none is."""
    flat = rows.reshape(-1, 6)
    found = target.tree.query(flat[:, :3], among, radius)
    parallel = (
        np.abs(dots(target.normals.take(found, 0, mode="clip"), flat[:, None, 3:])) > PARALLEL
    )
    parallel &= found < len(target)
    chosen = np.arange(len(flat)), parallel.argmax(1)
    matched = target.table.take(found[chosen], 0, mode="clip")
    matched[:, 3:] *= (np.sign(dots(matched[:, 3:], flat[:, 3:])) * parallel[chosen])[:, None]
    return matched.reshape(rows.shape)


def _sums(points: Array, gaps: Array, normals: Array, scale: float) -> tuple[Array, Array, Array]:
    """The information, the pull and each point's Geman-McClure weight."""
    heights = dots(gaps, normals)
    trust = scale**2 / (scale**2 + TILT**2 * dots(gaps, gaps))
    weights = normals.any(-1) * trust / np.square(1 + trust * np.square(heights / scale))
    slopes = np.concatenate([np.cross(points, normals), normals], -1)
    weighted = (slopes * weights[..., None]).swapaxes(-1, -2)
    return weighted @ slopes, (weighted @ heights[..., None])[..., 0], weights


def _metric(points: Array, weights: Array, voxel: float) -> Array:
    lifted = np.concatenate([points, np.ones_like(points[..., :1])], -1)
    shares = (weights + 1e-6) / (weights + 1e-6).sum(-1, keepdims=True)
    moments = (lifted * shares[..., None]).swapaxes(-1, -2) @ lifted
    moments[..., :3, :3] += voxel**2 * np.eye(3)
    return np.tensordot(moments, np.einsum("kia,kjb->abij", _MOVES, _MOVES), 2)


def contacts(rows: Array, ends: Array, target: Surfels, scale: float, radius: float) -> Contacts:
    """`rows` and `ends` are S x N x 6 surfels and wall ends in the target's frame; a row without a
    normal is padding. Points much over `scale` off their plane lose their say.
    """
    matched = counterparts(rows, target, radius).astype(float)
    points, found = rows[..., :3].astype(float), matched[..., 3:].any(-1, keepdims=True)
    between = found * (matched[..., 3:] + rows[..., 3:]) / 2  # cancels the surface's curvature
    information, pull, weights = _sums(points, matched[..., :3] - points, between, scale)
    surfaces = Contacts(information, pull, _metric(points, weights, target.voxel))
    surfaces, free = surfaces.held(np.maximum(LEAST_SHARE * weights.sum(-1), FEWEST_HOLDING))
    if not (free.any() and ends.shape[1]):
        return surfaces
    # An end may also be a shadow's, so ends only speak where surfaces are silent.
    loose, scale = free > 0, max(scale, END_ERROR * target.voxel)
    matched = counterparts(ends[loose], target, scale + 3 * target.voxel, AROUND_END).astype(float)
    points = ends[loose, :, :3].astype(float)
    information, pull, _ = _sums(points, matched[..., :3] - points, matched[..., 3:], scale)
    surfaces.information[loose] += information
    surfaces.pull[loose] += pull
    return surfaces.held(FEWEST_HOLDING / 2)[0]


def narrowing(widest: float, tolerance: float) -> list[float]:
    """The scales of a fit's iterations: they halve, and then rest at the tolerance."""
    halvings = max(int(np.ceil(np.log2(widest / tolerance))), 0)
    return [*(widest / 2**step for step in range(halvings)), tolerance, tolerance]
