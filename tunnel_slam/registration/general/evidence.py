"""What a pose makes of each facet: it meets the other cloud, contradicts it, or neither."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.registration.general.facets import Facets, facet_near, moved
from tunnel_slam.registration.general.sight import Sight, pixel_of

BESIDE = 1.2  # voxels to a facet that a point may meet
TIGHT = 0.35  # voxels off its plane, at which a point meets it by half
MARGIN = 0.7  # voxels by which a ray must pass a facet
ALIKE = 0.8  # cosine between normals
SQUARELY = 0.5  # cosine of incidence, from which a surface gives a return
GRAZING = 0.35  # below which it may give none, though what lies behind its edge does
THROUGH, VOID = 1, 2


@kernel
def _meet(
    poses: Array, source: Array, target: Array, table: Array, voxel: float, sided: bool
) -> tuple[Array, Array]:
    quality = np.zeros((len(poses), len(source)), np.float32)
    partners = np.zeros(quality.shape, np.int32)
    for k in range(len(poses)):
        pose = poses[k]
        for i in range(len(source)):
            x, y, z, u, v, w = moved(pose, source[i])
            j = facet_near(table, voxel, x, y, z)
            if j < 0:
                continue
            a, b, c = x - target[j, 0], y - target[j, 1], z - target[j, 2]
            d, e, f = target[j, 3], target[j, 4], target[j, 5]
            facing = d * u + e * v + f * w
            if a * a + b * b + c * c > (BESIDE * voxel) ** 2:
                continue
            if (facing if sided else abs(facing)) > ALIKE:
                miss = (a * d + b * e + c * f) / (TIGHT * voxel)
                quality[k, i], partners[k, i] = 1 / (1 + miss**4), j
    return quality, partners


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


def meetings(poses: Array, source: Array, target: Facets, sided: bool) -> tuple[Array, Array]:
    """Poses x facets: from 0 to 1, how closely each lies on the target, and on which facet."""
    poses = np.ascontiguousarray(poses)
    return _meet(poses, source, target.rows, target.table, target.voxel, sided)


def sightings(poses: Array, source: Array, sight: Sight, voxel: float, sided: bool) -> Array:
    """Poses x facets: THROUGH where the other sensor saw past one, VOID where it saw nothing."""
    poses = sight.eye_from_cloud @ poses
    return _look(poses, source, sight.returns, sight.image, sight.pitch, MARGIN * voxel, sided)
