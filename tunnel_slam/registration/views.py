"""A scan as a model sees it: thinned, with features, and for our models in the tunnel's frame."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, rigid, yaw_rotation
from tunnel_slam.pointops import (
    Neighbours,
    Planes,
    as_float32,
    evenly,
    neighbour_means,
    voxel_labels,
    voxel_means,
)
from tunnel_slam.registration.lighting import wall_shade
from tunnel_slam.registration.model_config import ModelConfig

REACH = 10.0  # metres along the axis; beyond, an OS0 samples the wall too thinly
MOST_POINTS = 6000
MOST_PLAIN_POINTS, MOST_PLAIN_NODES = 30_000, 450
FEWEST_POINTS = 100
FEWEST_NODES = 4
CONTRAST = slice(1, 3)  # the features that come from reflectivity
HALF_TURN = rigid(yaw_rotation(np.pi))


@dataclass(frozen=True)
class View:
    points: Array
    features: Array
    view_from_scan: Array

    def moved(self, transform: Array) -> "View":
        return View(apply(transform, self.points), self.features, transform @ self.view_from_scan)


def axis_frame(axis: Array) -> Array:
    """The rotation that lays this unit direction along x, and keeps z as upright as it can."""
    left = np.cross(np.eye(3)[2 if abs(axis[2]) < 0.9 else 0], axis)
    left /= np.linalg.norm(left)
    return np.stack([axis, left, np.cross(axis, left)])


def _least_faced(normals: Array) -> Array:
    axis = np.linalg.eigh((normals.T @ normals).astype(float))[1][:, 0]
    return axis * np.sign(axis[np.argmax(np.abs(axis))])


def _contrast(values: Array) -> Array:
    """Faint and strong stains look alike, down to the level of the noise."""
    return np.tanh(values / (3 * np.median(np.abs(values)) + 0.02))


def _tunnel_view(cloud: Array, centre: Array, voxel: float) -> View | None:
    local = cloud[:, :3] - centre
    near = np.einsum("ij,ij->i", local, local) < (1.3 * REACH) ** 2
    cloud, local = cloud.compress(near, axis=0), local.compress(near, axis=0)
    fine = voxel_means(local, voxel / 3)  # evens out the density within each voxel
    points = voxel_means(fine, voxel)
    if len(points) < FEWEST_POINTS:
        return None
    own = Planes.of_labels(fine, voxel_labels(fine, voxel)[0])
    around = Neighbours(points).query(points, 20, 3 * voxel)
    wide = Planes.of_neighbours(points, around)
    rotation = axis_frame(_least_faced(wide.normals[wide.thickness < 0.2 * wide.width]))

    shade = wall_shade(cloud, apply(rigid(rotation), cloud[:, :3]))
    shade = voxel_means(voxel_means(np.column_stack([local, shade]), voxel / 3), voxel)[:, 3]
    towards_centre = -np.sign(np.einsum("ij,ij->i", wide.normals, points))
    relief = towards_centre * np.einsum("ij,ij->i", wide.normals, points - wide.centres)
    near_shade = neighbour_means(shade, around[:, :7])
    wide_shade = neighbour_means(neighbour_means(shade, around), around)
    features = np.column_stack(
        [
            np.ones(len(points)),
            2 * _contrast(shade - near_shade),
            2 * _contrast(near_shade - wide_shade),
            np.tanh(own.thickness / (0.1 * voxel)),
            2 * np.abs(own.normals @ rotation[0]) * np.minimum(own.width / (0.15 * voxel), 1),
            np.tanh(relief / (0.2 * voxel)),
        ]
    )
    turned = (points @ rotation.T).astype(np.float32)
    along = np.abs(turned[:, 0])
    kept = np.sort(np.argsort(along, kind="stable")[: min(MOST_POINTS, int((along < REACH).sum()))])
    view_from_scan = rigid(rotation, -rotation @ centre)
    return View(turned[kept], features[kept].astype(np.float32), view_from_scan)


def _plain_view(cloud: Array, centre: Array, config: ModelConfig) -> View:
    """As the authors have it. Only the middle of a large cloud: nodes cost their square."""
    points = voxel_means(cloud[:, :3] - centre, config.voxel)
    points = points[np.argsort(np.linalg.norm(points, axis=1))[:MOST_PLAIN_POINTS]]
    points = points[voxel_labels(points, config.node_voxel)[0] < MOST_PLAIN_NODES]
    return View(points, np.ones((len(points), 1), np.float32), rigid(None, -centre))


def view_of(cloud: Array, config: ModelConfig) -> View | None:
    """The view of a finite N x 3 or N x 4 cloud, or None if it has too little surface."""
    if len(cloud) < FEWEST_POINTS:
        return None
    cloud = as_float32(cloud)
    centre = np.median(evenly(cloud, 2003)[:, :3], axis=0)
    view = (
        _plain_view(cloud, centre, config)
        if config.published
        else _tunnel_view(cloud, centre, config.voxel)
    )
    return view if view and roomy(view.points, config) else None


def roomy(points: Array, config: ModelConfig) -> bool:
    """Whether every stage of a model's pyramid gets enough of these points."""
    nodes = voxel_labels(points, config.node_voxel)[1]
    return len(points) >= FEWEST_POINTS and nodes >= FEWEST_NODES
