"""How far each point of a tunnel departs from its extruded cross-section."""

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly, label_means, turns, voxel_labels

DIRECTIONS = 1440
SLAB = 0.25  # metres; each has one vote in a direction, however densely it is sampled
MOST_SLABS = 1000
WALL_QUANTILE = 0.7  # fixtures are nearer than the wall
CELLS = 400  # across the section
BACKGROUND = (24, 1.5)  # sectors round the tunnel, and metres along it
LEAST_STEP, WHOLE_STEP = 0.025, 0.06  # metres


def outline(straight: Array, directions: Array, radii: Array) -> tuple[Array, Array]:
    """The directions that are seen, and the wall's distance in each."""
    along = straight[:, 0] - straight[:, 0].min()
    slabs = (along / max(SLAB, along.max() / MOST_SLABS)).astype(np.int64)
    farthest = np.zeros((DIRECTIONS, slabs.max() + 1), np.float32)
    np.maximum.at(farthest, (directions, slabs), radii)
    votes = np.count_nonzero(farthest, axis=1)
    seen = np.flatnonzero(votes)
    ranks = -1 - ((1 - WALL_QUANTILE) * votes[seen]).astype(int)
    return seen, np.sort(farthest, axis=1)[seen, ranks]


def departures(straight: Array) -> Array:
    """From 0 on the wall to 1 on a fixture or in a niche. The sensor is at the origin.

    From a point inside an extrusion, the wall's distance depends on the direction across the
    tunnel alone, and so do its shadows.
    """
    directions, radii = turns(straight[:, 1:], DIRECTIONS), np.hypot(straight[:, 1], straight[:, 2])
    seen, distances = outline(straight, directions, radii)
    angles = ((seen + 0.5) / DIRECTIONS - 0.5) * 2 * np.pi
    corners = distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    low = straight[:, 1:].min(0)
    cell = max(float(np.ptp(straight[:, 1:], axis=0).max()) / CELLS, 0.01)
    drawn = np.ones((CELLS + 2, CELLS + 2), np.uint8)
    cv2.polylines(drawn, [np.rint((corners - low) / cell).astype(np.int32)], True, (0,))
    columns, rows = np.rint((straight[:, 1:] - low) / cell).astype(np.int64).T
    gaps = cell * cv2.distanceTransform(drawn, cv2.DIST_L2, 3)[rows, columns]
    gaps *= np.sign(np.interp(directions, seen, distances) - radii)

    # A turn during the sweep, or a change of curvature, moves whole stretches of wall.
    sectors = directions * BACKGROUND[0] // DIRECTIONS
    places = np.column_stack([straight[:, 0] / BACKGROUND[1], sectors, 0 * sectors])
    labels = voxel_labels(places, 1.0)[0]
    for limit in (WHOLE_STEP, LEAST_STEP):
        gaps -= label_means(labels, gaps.clip(-limit, limit), 5)[labels]
    gaps = np.abs(gaps)
    noise = 5 * np.median(evenly(gaps, 2003)) + 0.002 * np.abs(straight[:, 0])
    return np.clip((gaps - LEAST_STEP - noise) / WHOLE_STEP, 0, 1)
