"""What a pose makes of each facet: it meets the other cloud, contradicts it, or neither."""

import math
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.registration.general.facets import REACH, Facets, facet_near, moved
from tunnel_slam.registration.general.sight import Sight, pixel_of

BESIDE = 1.2  # voxels to a facet that a point may meet
TIGHT = 0.35  # voxels off its plane, at which a point meets it by half
OFF = 0.6  # voxels, from which it does not
OVER = 0.7  # voxels sideways, within which a point lies over a facet
FLAT = 0.25  # thickness over width
MARGIN = 0.7  # voxels by which a ray must pass a facet
ALIKE = 0.8  # cosine between normals
SQUARELY = 0.5  # cosine of incidence, from which a surface gives a return
GRAZING = 0.35  # below which it may give none, though what lies behind its edge does
UNMET = 1e3  # the gap of a facet that meets none
ASTRAY, APART = 1, 2  # hovering over the other cloud's surface; nowhere near it
THROUGH, VOID = 1, 2  # the other sensor saw past the facet; saw nothing in its direction


@kernel
def _meet(
    poses: Array, source: Array, target: Array, table: Array, voxel: float, sided: bool
) -> tuple[Array, Array, Array]:
    gaps = np.full((len(poses), len(source)), UNMET, np.float32)
    partners, faults = np.zeros(gaps.shape, np.int32), np.full(gaps.shape, APART, np.int8)
    for k in range(len(poses)):
        pose = poses[k]
        for i in range(len(source)):
            x, y, z, u, v, w = moved(pose, source[i])
            j = facet_near(table, voxel, x, y, z)
            if j < 0:
                continue
            a, b, c = x - target[j, 0], y - target[j, 1], z - target[j, 2]
            d, e, f = target[j, 3], target[j, 4], target[j, 5]
            square, height = (a * a + b * b + c * c) / voxel**2, (a * d + b * e + c * f) / voxel
            facing = d * u + e * v + f * w
            if square < BESIDE**2:
                faults[k, i] = 0
                if (facing if sided else abs(facing)) > ALIKE:
                    # The mean of both normals leaves no gap where the surface is merely curved.
                    own = math.copysign(1.0, facing) * (a * u + b * v + c * w) / voxel
                    gaps[k, i], partners[k, i] = abs(height + own) / 2, j
            over = square < REACH**2 and square - height**2 < OVER**2
            flat = source[i, 6] < FLAT and target[j, 6] < FLAT
            if over and flat and (height if sided else abs(height)) > OFF:
                faults[k, i] = ASTRAY
    return gaps, partners, faults


@kernel
def _look(
    poses: Array,
    source: Array,
    returns: Array,
    image: Array,
    pitch: float,
    margin: float,
    sided: bool,
) -> Array:
    """The poses lead into the eye's frame."""
    seen = np.zeros((len(poses), len(source)), np.int8)
    for k in range(len(poses)):
        pose = poses[k]
        for i in range(len(source)):
            x, y, z, u, v, w = moved(pose, source[i])
            j = image[pixel_of(x, y, z, pitch, len(image))]
            length, height = math.sqrt(x * x + y * y + z * z), -(x * u + y * v + z * w)
            if j < 0:
                if (height if sided else abs(height)) > SQUARELY * length:
                    seen[k, i] = VOID
                continue
            if abs(height) < GRAZING * length:
                continue
            a, b, c = returns[j, 0], returns[j, 1], returns[j, 2]
            beyond = ((x - a) * u + (y - b) * v + (z - c) * w) * (1 if height > 0 else -1)
            if beyond > margin and a * a + b * b + c * c > (length + margin) ** 2:
                seen[k, i] = THROUGH
    return seen


@dataclass(frozen=True)
class Meetings:
    """Each array is poses x facets."""

    gaps: Array  # voxels to the like surface that a facet meets
    partners: Array
    faults: Array

    @classmethod
    def of(cls, poses: Array, source: Array, target: Facets, sided: bool) -> "Meetings":
        poses = np.ascontiguousarray(poses)
        return cls(*_meet(poses, source, target.rows, target.table, target.voxel, sided))

    def closeness(self, tight: float = TIGHT) -> Array:
        """From 0 to 1."""
        return 1 / (1 + np.square(np.square(self.gaps / np.float32(tight))))


def sightings(poses: Array, source: Array, sight: Sight, voxel: float, sided: bool) -> Array:
    """Poses x facets: THROUGH, VOID or 0."""
    poses = sight.eye_from_cloud @ poses
    return _look(poses, source, sight.returns, sight.image, sight.pitch, MARGIN * voxel, sided)
