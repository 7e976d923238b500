"""Two clouds at one voxel size, and the poses between them."""

from functools import cached_property

import numpy as np

from tunnel_slam.geometry import UNKNOWN_VARIANCE, Array, adjoint
from tunnel_slam.registration.cloud import FEWEST_FACETS, Cloud
from tunnel_slam.registration.general.evidence import Meetings
from tunnel_slam.registration.general.hold import Hold
from tunnel_slam.registration.general.icp import aligned, systems
from tunnel_slam.registration.general.tally import Tally
from tunnel_slam.registration.scale import shared_size
from tunnel_slam.threads import of_both

STEPS = 4  # of voxel size in an octave, so that a cloud's facets serve many pairs
ALL = 10**9
SAME = 2.5  # voxels between poses that count as one
FINER = 2.0
POLISH = [1.0, 0.7, 0.5, 0.5, 0.35, 0.35, 0.35, 0.35]
INDEPENDENT = 300  # at most so many facets' errors average out; the rest are alike


class Pair:
    def __init__(self, source: Cloud, target: Cloud) -> None:
        self.source, self.target = source, target
        size = shared_size(list(of_both(lambda cloud: cloud.voxel, source, target)))
        self.voxel = float(2 ** (np.round(np.log2(size) * STEPS) / STEPS))
        self.moving, self.fixed = of_both(lambda cloud: cloud.facets(self.voxel), source, target)
        self.size = len(self.moving) + len(self.fixed)
        self.sided = source.sided and target.sided
        self.of_object = source.of_object and target.of_object
        self._holds: dict[bytes, Hold] = {}  # the same rivals are weighed against each method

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
        return float(
            Meetings.of(pose[None], self.moving.rows, self.fixed, self.sided).closeness().mean()
        )

    def tally(self, poses: Array, sample: int | None = None) -> Tally:
        return Tally.of(self.source, self.target, self.voxel, poses, sample)

    def hold(self, pose: Array) -> Hold:
        if (key := pose.tobytes()) not in self._holds:
            self._holds[key] = Hold.of(self.moving, self.fixed, self.sided, pose)
        return self._holds[key]

    def holds(self, poses: Array) -> Array:
        """For each pose, the facets' worth of surface that resists the freest motion."""
        return np.array([self.hold(pose).strengths[0] for pose in poses])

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
