"""A scan as the tunnel model sees it: turned into the tunnel's frame, thinned, with features."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, rigid, yaw_rotation
from tunnel_slam.pointops import (
    Neighbours,
    Planes,
    evenly,
    log_reflectivity,
    neighbour_means,
    voxel_labels,
    voxel_means,
)

REACH = 10.0  # metres along the axis; beyond, an OS0 samples the wall too thinly
MOST_POINTS = 6000
FEWEST_POINTS = 100
FEATURES = 6
CONTRAST = slice(1, 3)  # the features that come from reflectivity
HALF_TURN = rigid(yaw_rotation(np.pi))


@dataclass(frozen=True)
class TunnelView:
    points: Array
    features: Array
    view_from_scan: Array

    def moved(self, transform: Array) -> "TunnelView":
        return TunnelView(
            apply(transform, self.points), self.features, transform @ self.view_from_scan
        )


def _axis_frame(normals: Array) -> Array:
    """The rotation that lays the direction faced by the fewest surfaces along x."""
    axis = np.linalg.eigh((normals.T @ normals).astype(float))[1][:, 0]
    axis *= np.sign(axis[np.argmax(np.abs(axis))])
    left = np.cross(np.eye(3)[2 if abs(axis[2]) < 0.9 else 0], axis)
    left /= np.linalg.norm(left)
    return np.stack([axis, left, np.cross(axis, left)])


def _contrast(values: Array) -> Array:
    """Faint and strong stains look alike, down to the level of the noise."""
    return np.tanh(values / (3 * np.median(np.abs(values)) + 0.02))


def tunnel_view(cloud: Array, voxel: float) -> TunnelView | None:
    """The view of a finite N x 3 or N x 4 cloud, or None if it has too little surface."""
    if len(cloud) < FEWEST_POINTS:
        return None
    centre = np.median(evenly(cloud, 2003)[:, :3], axis=0)
    shade = log_reflectivity(cloud[:, 3] if cloud.shape[1] > 3 else None)
    local = np.column_stack(
        [cloud[:, :3] - centre, np.zeros(len(cloud)) if shade is None else shade]
    )
    local = local[np.einsum("ij,ij->i", local[:, :3], local[:, :3]) < (1.3 * REACH) ** 2]
    fine = voxel_means(local, voxel / 3)  # evens out the density within each voxel
    coarse = voxel_means(fine, voxel)
    if len(coarse) < FEWEST_POINTS:
        return None
    own = Planes.of_labels(fine, voxel_labels(fine, voxel)[0])
    points = coarse[:, :3]
    around = Neighbours(points).query(points, 20, 3 * voxel)
    wide = Planes.of_neighbours(points, around)
    rotation = _axis_frame(wide.normals[wide.thickness < 0.2 * wide.width])

    towards_centre = -np.sign(np.einsum("ij,ij->i", wide.normals, points))
    relief = towards_centre * np.einsum("ij,ij->i", wide.normals, points - wide.centres)
    near_shade = neighbour_means(coarse[:, 3], around[:, :7])
    wide_shade = neighbour_means(neighbour_means(coarse[:, 3], around), around)
    features = np.column_stack(
        [
            np.ones(len(points)),
            2 * _contrast(coarse[:, 3] - near_shade),
            2 * _contrast(near_shade - wide_shade),
            np.tanh(own.thickness / (0.1 * voxel)),
            2 * np.abs(own.normals @ rotation[0]) * np.minimum(own.width / (0.15 * voxel), 1),
            np.tanh(relief / (0.2 * voxel)),
        ]
    )
    turned = (points @ rotation.T).astype(np.float32)
    along = np.abs(turned[:, 0])
    kept = np.argsort(along, kind="stable")[: min(MOST_POINTS, int((along < REACH).sum()))]
    if len(kept) < FEWEST_POINTS:
        return None
    kept.sort()
    view_from_scan = rigid(rotation, -rotation @ centre)
    return TunnelView(turned[kept], features[kept].astype(np.float32), view_from_scan)
