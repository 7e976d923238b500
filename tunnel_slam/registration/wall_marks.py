"""What sets each point of a tunnel apart from the extruded cross-section."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import voxel_means
from tunnel_slam.registration.lighting import wall_shade
from tunnel_slam.registration.tube import Tube
from tunnel_slam.tracking.cues import OWN_BODY

PIXELS_PER_RADIUS = 36
SMALLEST_PIXEL = 0.03  # metres; below it there is only range noise
MOST_PIXELS = 1500  # along the axis, each way
SECTORS = 96
OUTLINE_SHARE = 0.3  # of the length that the sector's best-seen cell has
STANDS_OUT = (0.03, 0.09)  # metres from the outline: from nothing to a whole fixture


@dataclass(frozen=True)
class WallMarks:
    tube: Tube
    points: Array  # in the cloud's frame
    marks: Array  # a row a point: stain, relief, fixture
    centre: Array  # of the straightened cross-section
    radius: float
    pixel: float
    reach: float  # how far along the axis the wall is sampled well

    @classmethod
    def of(cls, cloud: Array, tube: Tube, samples: Array) -> "WallMarks":
        section = tube.straightened(samples[:, :3])
        reach = float(np.quantile(np.abs(section[:, 0]), 0.96))
        section = section[np.abs(section[:, 0]) <= reach, 1:]
        centre = np.quantile(section, [0.02, 0.98], axis=0).mean(0)
        radius = max(float(np.median(np.linalg.norm(section - centre, axis=1))), SMALLEST_PIXEL)
        pixel = max(radius / PIXELS_PER_RADIUS, SMALLEST_PIXEL)
        reach = min(reach, MOST_PIXELS * pixel)

        straight = tube.straightened(cloud[:, :3])
        kept = (np.abs(straight[:, 0]) <= reach) & (
            np.abs(straight[:, 1:] - centre) < 2.5 * radius
        ).all(1)
        cloud, straight = cloud.compress(kept, axis=0), straight.compress(kept, axis=0)
        thinned = voxel_means(
            np.column_stack([cloud[:, :3], wall_shade(cloud, straight)]), pixel / 2
        )
        straight = tube.straightened(thinned[:, :3]) - np.append(np.float32(0), centre)
        fixtures = _fixtures(straight, pixel)
        kept = (fixtures == 0) | (np.linalg.norm(thinned[:, :3], axis=1) > OWN_BODY)
        marks = np.column_stack([thinned[kept, 3], _relief(straight[kept]), fixtures[kept]])
        return cls(tube, thinned[kept, :3], marks, centre, radius, pixel, reach)


def turns(section: Array, count: int) -> Array:
    """Which of `count` sectors about the axis each (y, z) lies in."""
    share = np.arctan2(section[:, 1], section[:, 0]) / (2 * np.pi) + 0.5
    return (share * count).astype(np.int64) % count


def _relief(straight: Array) -> Array:
    """How far each point lies outside the mean wall in its direction."""
    sectors, radii = turns(straight[:, 1:], 8 * SECTORS), np.hypot(*straight[:, 1:].T)
    return radii - (np.bincount(sectors, radii) / np.bincount(sectors).clip(1))[sectors]


def _fixtures(straight: Array, pixel: float) -> Array:
    """From 0 to 1. The outline is where the cross-section is occupied over much of the length."""
    cell = pixel / 3
    sites = voxel_means(straight * np.array([1 / 6, 1, 1]), cell)[:, 1:]
    low = straight[:, 1:].min(0) - 2 * cell
    cells, site_cells = (tuple(((v - low) / cell).astype(int).T) for v in (straight[:, 1:], sites))
    length = np.zeros([indices.max() + 3 for indices in cells], np.float32)
    np.add.at(length, site_cells, 1)
    length = cv2.boxFilter(length, -1, (3, 3))[site_cells]
    sectors, best = turns(sites, SECTORS), np.zeros(SECTORS)
    np.maximum.at(best, sectors, length)
    best = ndimage.maximum_filter1d(best, 3, mode="wrap")
    off_outline = np.ones([indices.max() + 3 for indices in cells], np.uint8)
    off_outline[tuple(k[length >= OUTLINE_SHARE * best[sectors]] for k in site_cells)] = 0
    distance = cell * cv2.distanceTransform(off_outline, cv2.DIST_L2, 3)[cells]
    return np.interp(distance, STANDS_OUT, (0, 1))
