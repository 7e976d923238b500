"""Free space as evidence: a wrong pose puts surfaces where the other scan saw through."""

import cv2
import numpy as np

from tunnel_slam.geometry import Array, apply, invert
from tunnel_slam.tracking.surfels import Frame

ROWS, COLUMNS = 60, 120
UNSEEN = np.float32(1e9)


def _pixels(points: Array) -> tuple[Array, Array]:
    ranges = np.linalg.norm(points, axis=1).clip(1e-9)
    rows = (
        (np.arccos((points[:, 2] / ranges).clip(-1, 1)) * (ROWS / np.pi))
        .astype(int)
        .clip(max=ROWS - 1)
    )
    columns = ((np.arctan2(points[:, 1], points[:, 0]) / np.pi + 1) * (COLUMNS / 2)).astype(
        int
    ) % COLUMNS
    return rows * COLUMNS + columns, ranges


def _seen_through(viewer: Frame, points: Array) -> float:
    nearest = np.full(ROWS * COLUMNS, UNSEEN)
    np.minimum.at(nearest, *_pixels(viewer.surfels[:, :3]))
    clear = cv2.erode(nearest.reshape(ROWS, COLUMNS), np.ones((3, 3), np.uint8)).ravel()
    pixels, ranges = _pixels(points)
    seen = nearest[pixels] < UNSEEN
    return float(
        (seen & (1.03 * ranges + 2 * viewer.spacing < clear[pixels])).sum() / max(seen.sum(), 100)
    )


def conflict(source: Frame, target: Frame, target_from_source: Array) -> float:
    """The share of the two scans' surface that lies in the other's free space."""
    there = apply(target_from_source, source.samples[:, :3])
    back = apply(invert(target_from_source), target.samples[:, :3])
    return (_seen_through(target, there) + _seen_through(source, back)) / 2
