"""The flat parts of a scan or of a map, as points with unsigned normals."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import Neighbours, Planes, voxel_means

NEIGHBOURS = 10
COARSER = (1, 3, 9)  # the rings of a sparse LiDAR lie many voxels apart
NARROWEST = 0.25  # voxels; a narrower neighbourhood is a line
FLATNESS = 0.3  # thickness over width
FEWEST = 30


def dots(first: Array, second: Array) -> Array:
    return np.einsum("...i,...i->...", first, second)


def _no_ends() -> Array:
    return np.zeros((0, 6), np.float32)


@dataclass(frozen=True)
class Surfels:
    table: Array  # N x 6: position and normal, in float32 and so about a near origin
    voxel: float
    noise: float  # RMS, off the local planes
    ends: Array = field(default_factory=_no_ends)  # the same for where walls end; see `wall_ends`

    @classmethod
    def of(cls, points: Array, voxel: float) -> "Surfels":
        """Each voxel's mean takes the plane of the smallest neighbourhood that is not a line."""
        means = voxel_means(points[:, :3], voxel)
        if len(means) < FEWEST:
            return cls(_no_ends(), voxel, voxel)
        found, left, noise = [], means, 0.0
        for factor in COARSER:
            level = means if factor == 1 else voxel_means(means, factor * voxel)
            around = Neighbours(level).query(left, NEIGHBOURS, 6 * factor * voxel)
            planes = Planes.of_neighbours(level, around)
            wide = planes.width > NARROWEST * factor * voxel
            if not noise:
                typical = np.median(planes.thickness[wide] if wide.any() else planes.thickness)
                noise = max(float(typical), 0.01 * voxel)
            heights = dots(left - planes.centres, planes.normals)
            thickest = max(3 * noise, 0.075 * voxel)
            flat = planes.thickness < np.minimum(FLATNESS * planes.width, thickest)
            good = wide & flat & (np.abs(heights) < 2 * thickest)
            found.append(
                np.hstack([left - heights[:, None] * planes.normals, planes.normals])[good]
            )
            left = left[~wide]
        return cls(np.concatenate(found), voxel, noise)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def points(self) -> Array:
        return self.table[:, :3]

    @property
    def normals(self) -> Array:
        return self.table[:, 3:]

    @property
    def tolerance(self) -> float:
        """How far from a surface a point may be, and still lie on it."""
        return max(4 * self.noise, 0.15 * self.voxel)

    @cached_property
    def tree(self) -> Neighbours:
        return Neighbours(self.points)

    @cached_property
    def shuffled(self) -> Array:
        """The table in an order whose every beginning favours the rare directions: the few
        surfels on a doorway's side hold what thousands on the wall cannot.
        """
        largest = np.take_along_axis(self.normals, np.abs(self.normals).argmax(1)[:, None], 1)
        facing = (np.round(self.normals / largest) + 1).astype(int) @ [9, 3, 1]
        turns = np.random.default_rng(0).random(len(self)) * np.sqrt(np.bincount(facing)[facing])
        return self.table[np.argsort(turns)]


def moved(pose: Array, table: Array) -> Array:
    """Rows of position and normal in another frame."""
    normals = table[:, 3:] @ pose[:3, :3].T.astype(table.dtype)
    return np.hstack([apply(pose, table[:, :3]), normals])
