"""Whether matched surfaces fix all six motions, or could slide or turn within themselves."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, expm

from tunnel_slam.geometry import Array, rigid, skew
from tunnel_slam.registration.general.evidence import TIGHT, Meetings
from tunnel_slam.registration.general.facets import Facets

FEWEST = 12


@dataclass(frozen=True)
class Hold:
    """The motions of the source that the surfaces resist least, the freest first."""

    strengths: Array  # how many facets' worth of surface faces each
    motions: Array  # 4 x 4 generators, each of a motion that moves the matches by a voxel, RMS

    @classmethod
    def of(cls, moving: Facets, fixed: Facets, sided: bool, pose: Array) -> "Hold":
        """Each cloud gives one normal of a match, so that their noise does not add up to a hold."""
        meetings = Meetings.of(pose[None], moving.rows, fixed, sided)
        met = meetings.gaps[0] < TIGHT
        if met.sum() < FEWEST:
            return cls(np.zeros(6), np.zeros((6, 4, 4)))
        points, here = moving.points[met].astype(float), moving.normals[met]
        there = fixed.normals[meetings.partners[0, met]] @ pose[:3, :3]
        there *= np.sign(np.einsum("ij,ij->i", here, there))[:, None]
        middle = points.mean(0)
        points = (points - middle) / fixed.voxel
        first, second = (np.hstack([np.cross(points, n), n]) for n in (here, there))
        scatter, size = points.T @ points / len(points), np.eye(6)
        size[:3, :3] = (np.trace(scatter) + 1e-6) * np.eye(3) - scatter
        shared = first.T @ second
        strengths, twists = eigh((shared + shared.T) / 2, size)
        motions = np.zeros((6, 4, 4))
        motions[:, :3, :3] = [skew(turn) for turn in twists[:3].T]
        motions[:, :3, 3] = twists[3:].T * fixed.voxel
        return cls(strengths.clip(0), rigid(None, middle) @ motions @ rigid(None, -middle))

    def swept(self, pose: Array, which: int, step: float, count: int) -> Array:
        """The pose after each of -count to count steps, of so many voxels, along a motion."""
        move = expm(step * self.motions[which])
        poses = [pose @ expm(-count * step * self.motions[which])]
        for _ in range(2 * count):
            poses.append(poses[-1] @ move)
        return np.array(poses)
