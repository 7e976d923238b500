"""Two clouds at one voxel size, and the measures of any pose between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import UNKNOWN_VARIANCE, Array, adjoint
from tunnel_slam.registration.cloud import FEWEST_FACETS, Cloud
from tunnel_slam.registration.general.evidence import THROUGH, VOID, meetings, sightings
from tunnel_slam.registration.general.hold import weakest_hold
from tunnel_slam.registration.general.icp import aligned, systems
from tunnel_slam.registration.scale import shared_size

STEPS = 4  # of voxel size in an octave, so that a cloud's facets serve many pairs
ALL = 10**9
SAME = 2.5  # voxels between poses that count as one
FINER = 2.0
POLISH = [1.0, 0.7, 0.5, 0.5, 0.35, 0.35, 0.35, 0.35]
INDEPENDENT = 300  # at most so many facets' errors average out; the rest are alike


@dataclass(frozen=True)
class Tally:
    """For each pose, counts of facets in both clouds together."""

    met: Array
    through: Array
    void: Array
    overlap: Array  # the larger of the two clouds' shares


class Pair:
    def __init__(self, source: Cloud, target: Cloud) -> None:
        self.source, self.target = source, target
        size = shared_size([source.voxel, target.voxel])
        self.voxel = float(2 ** (np.round(np.log2(size) * STEPS) / STEPS))
        self.moving, self.fixed = source.facets(self.voxel), target.facets(self.voxel)
        self.sided = source.sided and target.sided

    @property
    def unfit(self) -> str:
        """Why the clouds cannot be compared at all, if so."""
        if min(len(self.moving), len(self.fixed)) >= FEWEST_FACETS:
            return ""
        if max(len(self.moving), len(self.fixed)) < FEWEST_FACETS:
            return "the clouds show too little surface"
        return "one cloud shows too little surface beside the other; are their units the same?"

    def aligned(self, poses: Array, scales: list[float], count: int = ALL) -> Array:
        """The smaller cloud moves, since more of its sample meets the other."""
        if len(self.moving) <= len(self.fixed):
            return aligned(poses, self.moving.rows[:count], self.fixed, scales)
        back = aligned(np.linalg.inv(poses), self.fixed.rows[:count], self.moving, scales)
        return np.linalg.inv(back)

    def polished(self, pose: Array) -> tuple[Array, Array]:
        """The pose fitted to finer facets, where the points allow them, and its covariance."""
        moving, fixed = (cloud.facets(self.voxel / FINER) for cloud in (self.source, self.target))
        scales = POLISH
        if len(moving) < FINER * len(self.moving) or len(fixed) < FINER * len(self.fixed):
            moving, fixed, scales = self.moving, self.fixed, POLISH[-3:]
        poses = aligned(pose[None], moving.rows, fixed, scales)
        sums = systems(poses, moving.rows, fixed, scales[-1])[0]
        count = max(np.trace(sums[3:6, 3:6]), 1.0)
        variance = max(sums[6, 6] / count, (0.02 * fixed.voxel) ** 2) * max(count / INDEPENDENT, 1)
        carry = adjoint(poses[0])
        information = carry.T @ sums[:6, :6] @ carry / variance
        return poses[0], np.linalg.inv(information + np.eye(6) / UNKNOWN_VARIANCE)

    def overlap(self, pose: Array) -> float:
        """The share of the source that meets the target."""
        return float(meetings(pose[None], self.moving.rows, self.fixed, self.sided)[0].mean())

    def tally(self, poses: Array, count: int = ALL) -> Tally:
        """Estimated from `count` facets of each cloud."""
        sums, shares = np.zeros((3, len(poses))), []
        ways = (poses, self.source, self.target), (np.linalg.inv(poses), self.target, self.source)
        for moves, one, other in ways:
            rows = one.facets(self.voxel).rows
            sample, each = rows[:count], len(rows) / min(count, len(rows))
            quality = meetings(moves, sample, other.facets(self.voxel), self.sided)[0]
            shares.append(quality.mean(1))
            sums[0] += each * quality.sum(1)
            if other.sight and other.viewpoint:
                seen = sightings(moves, sample, other.sight, self.voxel, one.sided)
                seen *= quality < 0.1
                sums[1] += each * (seen == THROUGH).sum(1)
                sums[2] += (
                    each * (seen == VOID).sum(1) * (other.viewpoint.afar and other.viewpoint.sure)
                )
        return Tally(sums[0], sums[1], sums[2], np.max(shares, axis=0))

    def holds(self, poses: Array) -> Array:
        """For each pose, the number of facets that resist the motion that fewest resist."""
        counts = []
        for pose, quality, partners in zip(
            poses, *meetings(poses, self.moving.rows, self.fixed, self.sided), strict=True
        ):
            met = quality > 0.5
            turned = self.fixed.normals[partners[met]] @ pose[:3, :3]
            counts.append(
                weakest_hold(self.moving.points[met] / self.voxel, self.moving.normals[met], turned)
            )
        return np.array(counts)

    @cached_property
    def _moments(self) -> Array:
        points = np.column_stack([self.moving.points, np.ones(len(self.moving))])
        values, vectors = np.linalg.eigh(points.T @ points / len(points))
        return vectors * np.sqrt(values.clip(0)) / self.voxel

    def places(self, poses: Array) -> Array:
        """Coordinates in which distance is the RMS displacement of the source, in voxels."""
        return (poses[..., :3, :] @ self._moments).reshape(*poses.shape[:-2], 12)

    def same(self, first: Array, second: Array) -> bool:
        return bool(np.linalg.norm(self.places(first - second)) < SAME)

    def distinct(self, poses: Array, merits: Array, apart: float, most: int) -> Array:
        """The indices of the best poses that lie `apart` voxels from all better ones."""
        order, kept = np.argsort(-merits, kind="stable"), list[int]()
        places = self.places(poses)[order]
        while len(order) and len(kept) < most:
            kept.append(order[0])
            misses = places - places[0]
            far = np.einsum("ij,ij->i", misses, misses) > apart**2
            order, places = order[far], places[far]
        return np.array(kept, int)

    @cached_property
    def doubt(self) -> float:
        """The conflicts to expect of a right pose, from how ill the viewpoints suit."""
        views = [cloud.viewpoint for cloud in (self.source, self.target)]
        return sum(0.3 * max(view.hidden - 0.03, 0) for view in views if view) * len(self.moving)
