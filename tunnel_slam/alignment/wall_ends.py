"""Where a scan's walls end. A wall alone lets a scan slide, but its end lies on the next wall."""

import numpy as np

from tunnel_slam.alignment.surfels import Surfels, dots
from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, evenly

MOST_ENDS = 24
STEEP = 0.3  # the most that a wall's normal points up or down
MOST_POINTS = 60_000


def wall_ends(points: Array, surfels: Surfels) -> Array:
    """Rows of position and outward direction, as if they were surfels of the wall round the
    corner. `points` are the scan's own, with z up.
    """
    voxel, walls = surfels.voxel, surfels.table[np.abs(surfels.normals[:, 2]) < STEEP]
    if not len(walls):
        return walls
    along = np.cross(walls[:, 3:], [0, 0, 1])
    outward = np.concatenate([along, -along]) / np.tile(np.linalg.norm(along, axis=1), 2)[:, None]
    walls = np.concatenate([walls, walls])
    probes = walls[:, :3] + 2 * voxel * outward
    bare = surfels.tree.query(probes, 1, 1.2 * voxel)[:, 0] == len(surfels)
    walls, outward, probes = walls[bare], outward[bare], probes[bare]

    points = evenly(points, MOST_POINTS)
    tree = Neighbours(points)
    last, chosen = np.unique(tree.query(probes)[:, 0], return_index=True)
    ends, outward, walls = points[last], outward[chosen], walls[chosen]
    spacing = np.linalg.norm(points[tree.query(ends, 2)[:, 1]] - ends, axis=1)
    beyond = points[tree.query(ends + 3 * voxel * outward)[:, 0]] - ends
    real = (
        (dots(beyond, outward) < 0.2 * voxel)  # not a gap in the scan line
        & (spacing < voxel)  # nor where it fades out
        & (np.abs(dots(ends - walls[:, :3], walls[:, 3:])) < 2 * surfels.tolerance)
    )
    rows = np.hstack([ends + outward * spacing[:, None] / 2, outward])[real]
    return evenly(rows, MOST_ENDS).astype(np.float32)
