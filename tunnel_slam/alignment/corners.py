"""The corner metric of Siddique et al. (2021), as published and cured."""

import numpy as np

from tunnel_slam.alignment.surfels import Surfels, dots, moved
from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly

METRICS = ("cured", "literal")
WIDTH = 3.0  # voxels from the line where two planes meet
SHARPEST = np.cos(np.radians(30))
NEIGHBOURS = 32
MOST_SURFELS = 1000
WORST = 2.5  # voxels; the cured metric counts no point as farther off


def corners_of(scan: Surfels) -> Array:
    """The surfels near a line where their own plane meets a neighbouring one."""
    rows, width = evenly(scan.table, MOST_SURFELS), WIDTH * scan.voxel
    around = scan.tree.query(rows[:, :3], NEIGHBOURS, 2 * width)
    others = scan.table.take(around, 0, mode="clip")
    cosines = np.abs(dots(others[..., 3:], rows[:, None, 3:]))
    heights = dots(rows[:, None, :3] - others[..., :3], others[..., 3:])
    near = np.square(heights) < width**2 * (1 - np.square(cosines))
    return rows[(near & (cosines < SHARPEST) & (around < len(scan))).any(1)]


def corner_error(corners: Array, pose: Array, target: Surfels, metric: str) -> float:
    """The mean over a scan's corners, each against its nearest neighbour; NaN without corners.

    The literal distance is multiplied by the cosine between the normals, so a wall that stands
    across another costs nothing. Cured, it costs double; and the distance is taken to the plane,
    since that to the point mostly measures the gaps between scan lines.
    """
    if not len(corners):
        return np.nan
    rows = moved(pose, corners)
    nearest = target.table[target.tree.query(rows[:, :3])[:, 0]]
    gaps, cosines = nearest[:, :3] - rows[:, :3], np.abs(dots(nearest[:, 3:], rows[:, 3:]))
    distances = np.linalg.norm(gaps, axis=1)
    if metric == "literal":
        return float(np.mean(distances * cosines))
    off = np.where(distances < 2 * WIDTH * target.voxel, np.abs(dots(gaps, nearest[:, 3:])), np.inf)
    return float(np.minimum(off * (2 - cosines), WORST * target.voxel).mean())
