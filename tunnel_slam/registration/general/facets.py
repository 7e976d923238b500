"""A cloud as small flat pieces, one a voxel."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, Planes, as_float32, kernel, voxel_labels, voxel_means

NEIGHBOURS = 14
REACH = 2.5  # voxels, within which a facet is found
CELL = 0.8  # voxels
SLOTS_EACH = 128


@kernel
def _slot(x: int, y: int, z: int, slots: int) -> int:
    """Cells along z stay side by side in memory."""
    return (x * 73856093 + y * 19349663 + z) & (slots - 1)


@kernel
def _nearest_table(points: Array, slots: int) -> Array:
    """The point nearest to the middle of each unit cell. Where cells collide, the closer wins."""
    table, gaps = np.full(slots, -1, np.int32), np.full(slots, (REACH / CELL) ** 2, np.float32)
    span = math.ceil(REACH / CELL - 0.5)
    for i in range(len(points)):
        a, b, c = points[i, 0], points[i, 1], points[i, 2]
        for x in range(math.floor(a) - span, math.floor(a) + span + 1):
            for y in range(math.floor(b) - span, math.floor(b) + span + 1):
                for z in range(math.floor(c) - span, math.floor(c) + span + 1):
                    gap = (x + 0.5 - a) ** 2 + (y + 0.5 - b) ** 2 + (z + 0.5 - c) ** 2
                    slot = _slot(x, y, z, slots)
                    if gap < gaps[slot]:
                        table[slot], gaps[slot] = i, gap
    return table


@kernel
def facet_near(table: Array, voxel: float, x: float, y: float, z: float) -> int:
    """Nearly the nearest facet, or -1. Rarely it is a far one, so check the distance."""
    scale = 1 / (CELL * voxel)
    return table[
        _slot(math.floor(x * scale), math.floor(y * scale), math.floor(z * scale), len(table))
    ]


@kernel
def moved(pose: Array, row: Array) -> tuple[float, float, float, float, float, float]:
    """A facet's centre and normal under a pose."""
    x, y, z, u, v, w = row[0], row[1], row[2], row[3], row[4], row[5]
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3],
        pose[0, 0] * u + pose[0, 1] * v + pose[0, 2] * w,
        pose[1, 0] * u + pose[1, 1] * v + pose[1, 2] * w,
        pose[2, 0] * u + pose[2, 1] * v + pose[2, 2] * w,
    )


@dataclass(frozen=True)
class Facets:
    """In random order, so that the first few are a fair sample."""

    rows: Array  # N x 7 float32: centre, unit normal, thickness over width
    voxel: float

    @classmethod
    def of(cls, points: Array, voxel: float) -> "Facets":
        fine = voxel_means(points[:, :3], voxel / 2)
        centres = np.random.default_rng(0).permutation(voxel_means(fine, voxel))
        planes = Planes.of_neighbours(fine, Neighbours(fine).query(centres, NEIGHBOURS, 6 * voxel))
        roughness = planes.thickness / np.maximum(planes.width, 1e-30)
        rows = np.column_stack([centres, planes.normals, roughness])
        return cls(as_float32(rows[planes.width > 0.02 * voxel]), voxel)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def points(self) -> Array:
        return self.rows[:, :3]

    @property
    def normals(self) -> Array:
        return self.rows[:, 3:6]

    @property
    def roughness(self) -> Array:
        return self.rows[:, 6]

    @cached_property
    def table(self) -> Array:
        """For `facet_near`."""
        slots = 1 << (SLOTS_EACH * len(self)).bit_length()
        return _nearest_table(as_float32(self.points / (CELL * self.voxel)), slots)

    @cached_property
    def neighbours(self) -> Array:
        return np.ascontiguousarray(Neighbours(self.points).query(self.points, 7)[:, 1:])

    def facing(self, directions: Array) -> "Facets":
        """With each normal on the side of its direction."""
        rows = self.rows.copy()
        rows[(self.normals * directions).sum(1) < 0, 3:6] *= -1
        return Facets(rows, self.voxel)

    def spread(self, size: float) -> Array:
        """The flattest row in each voxel of this size."""
        order = np.argsort(self.roughness, kind="stable")
        firsts = np.unique(voxel_labels(self.points[order], size)[0], return_index=True)[1]
        return self.rows[np.sort(order[firsts])]
