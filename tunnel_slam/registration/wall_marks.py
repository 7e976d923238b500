"""What sets each point of a tunnel apart from the extruded cross-section."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import label_means, turns, voxel_means
from tunnel_slam.registration.cross_section import departures
from tunnel_slam.registration.lighting import wall_shade
from tunnel_slam.registration.tube import Tube
from tunnel_slam.tracking.cues import OWN_BODY

PIXELS_PER_RADIUS = 36
SMALLEST_PIXEL = 0.03  # metres; below it there is only range noise
MOST_PIXELS = 1500  # along the axis, each way
SECTORS, BEARINGS = 768, 180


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
        thinned = voxel_means(np.column_stack([cloud[:, :3], _stains(cloud, straight)]), pixel / 2)
        straight = tube.straightened(thinned[:, :3])
        fixtures = departures(straight)
        straight[:, 1:] -= centre
        kept = (fixtures == 0) | (np.linalg.norm(thinned[:, :3], axis=1) > OWN_BODY)
        marks = np.column_stack([thinned[kept, 3], _relief(straight[kept]), fixtures[kept]])
        return cls(tube, thinned[kept, :3], marks, centre, radius, pixel, reach)


def _stains(cloud: Array, straight: Array) -> Array:
    """Dirt on the sensor's window dims whole bearings, and would agree with itself."""
    shade, bearings = wall_shade(cloud, straight), turns(cloud[:, :2], BEARINGS)
    return shade - label_means(bearings, shade.clip(-0.5, 0.5))[bearings]


def _relief(straight: Array) -> Array:
    """How far each point lies outside the mean wall in its direction."""
    sectors, radii = turns(straight[:, 1:], SECTORS), np.hypot(*straight[:, 1:].T)
    return radii - label_means(sectors, radii)[sectors]
