"""A range image of a cloud from its viewpoint: what lies before the surfaces was empty."""

import math
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, rigid
from tunnel_slam.pointops import as_float32, kernel, voxel_means
from tunnel_slam.registration.tube import axis_frame

WIDEST = 600  # pixels from the middle
SPREAD = 1.5  # cells; each return covers this radius, so that edges and gaps prove nothing
LARGEST_SPOT = 12  # pixels


@kernel
def pixel_of(x: float, y: float, z: float, pitch: float, side: int) -> tuple[int, int]:
    """Lambert's equal-area projection about the x axis, which holds the whole sphere."""
    length = math.sqrt(x * x + y * y + z * z)
    scale = 1 / (pitch * math.sqrt(0.5 * length * (length + x)) + 1e-30)
    last = side - 1.0
    return int(min(max(y * scale + side / 2, 0), last)), int(
        min(max(z * scale + side / 2, 0), last)
    )


@kernel
def _render(points: Array, spots: Array, pitch: float, side: int) -> Array:
    """The points come farthest first. The image's border stays void."""
    image = np.full((side, side), -1, np.int32)
    for i in range(len(points)):
        row, column = pixel_of(points[i, 0], points[i, 1], points[i, 2], pitch, side)
        span = int(spots[i])
        for a in range(max(row - span, 1), min(row + span + 1, side - 1)):
            for b in range(max(column - span, 1), min(column + span + 1, side - 1)):
                if (a - row) ** 2 + (b - column) ** 2 <= spots[i] ** 2:
                    image[a, b] = i
    return image


@dataclass(frozen=True)
class Sight:
    eye_from_cloud: Array
    returns: Array  # N x 3, in the eye's frame
    image: Array  # the nearest return about each pixel, or -1
    pitch: float  # radians a pixel

    @classmethod
    def of(cls, points: Array, place: Array, cell: float) -> "Sight":
        rays = voxel_means(points, cell) - place
        ranges = np.linalg.norm(rays, axis=1).clip(cell)
        ahead = (rays / ranges[:, None]).mean(0) + 1e-9
        rotation = axis_frame(ahead / np.linalg.norm(ahead))
        order = np.argsort(-ranges)
        returns, ranges = as_float32(apply(rigid(rotation), rays[order])), ranges[order]
        extent = math.sqrt(max(2 - 2 * float((returns[:, 0] / ranges).min()), 0))
        pitch = max(0.7 * cell / float(np.quantile(ranges, 0.75)), extent / WIDEST)
        spots = (SPREAD * cell / ranges / pitch).clip(1.5, LARGEST_SPOT)
        side = 2 * (math.ceil(extent / pitch) + LARGEST_SPOT)
        image = _render(returns, spots, pitch, side)
        return cls(rigid(rotation, -rotation @ place), returns, image, pitch)
