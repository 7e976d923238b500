"""A scan as a model sees it: thinned, with features, and in the frame that suits the model."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, rigid, rotation_exp, yaw_rotation
from tunnel_slam.pointops import (
    Neighbours,
    Planes,
    as_float32,
    evenly,
    neighbour_means,
    voxel_labels,
    voxel_means,
)
from tunnel_slam.registration.cross_section import departures
from tunnel_slam.registration.lighting import wall_shade
from tunnel_slam.registration.model_config import GENERAL, ModelConfig
from tunnel_slam.registration.shape_features import shape_features
from tunnel_slam.registration.tube import Tube, axis_frame
from tunnel_slam.tracking.cues import OWN_BODY

REACH = 10.0  # metres along the axis; beyond, an OS0 samples the wall too thinly
FIXTURE_REACH = 18.0
MOST_WALL_POINTS, MOST_FAR_POINTS = 5000, 800
MOST_PLAIN_POINTS, MOST_GENERAL_POINTS, MOST_NODES = 30_000, 7000, 450
FEWEST_POINTS = 100
FEWEST_NODES = 4
CONTRAST = slice(1, 3)  # the features that come from reflectivity
FIXTURE, FIXTURE_GAIN = 6, 6.0  # the feature that says so, and its largest value
HALF_TURN = rigid(yaw_rotation(np.pi))
GENERAL_VOXELS = 2500  # in a typical cloud
# In training no view lies along the grid that it was thinned on.
OFF_GRID = rigid(rotation_exp(np.array([0.5, 0.3, 0.4])))


@dataclass(frozen=True)
class View:
    points: Array
    features: Array
    view_from_scan: Array  # for a general model it also scales

    def moved(self, transform: Array) -> "View":
        return View(apply(transform, self.points), self.features, transform @ self.view_from_scan)


def _contrast(values: Array) -> Array:
    """Faint and strong stains look alike, down to the level of the noise."""
    return np.tanh(values / (3 * np.median(np.abs(values)) + 0.02))


def beside_fixtures(points: Array, fixtures: Array, voxel: float) -> Array:
    """Which points a fixture needs around it to be described."""
    return Neighbours(fixtures).query(points, 1, 2.5 * voxel)[:, 0] < len(fixtures)


def _budget(points: Array, along: Array, departure: Array, voxel: float) -> Array:
    """Which voxels to keep: the nearest stretch of wall, and farther on what stands out from it."""
    order = np.argsort(along, kind="stable")
    count = min(MOST_WALL_POINTS, int((along < REACH).sum()))
    beyond = order[count:]
    beside = beside_fixtures(points[beyond], points[departure > 0.3], voxel)
    return np.sort(np.concatenate([order[:count], beyond[beside][:MOST_FAR_POINTS]]))


def _tunnel_view(cloud: Array, centre: Array, config: ModelConfig) -> View | None:
    voxel, viewpoint = config.voxel, centre * (np.linalg.norm(centre) > REACH)
    local = cloud[:, :3] - viewpoint
    near = np.einsum("ij,ij->i", local, local) < FIXTURE_REACH**2
    cloud, local = cloud.compress(near, axis=0), local.compress(near, axis=0)
    fine = voxel_means(local, voxel / 3)  # evens out the density within each voxel
    if len(fine) < FEWEST_POINTS:
        return None
    walls = Planes.of_labels(fine, voxel_labels(fine, 2 * voxel)[0])
    flat = (walls.thickness < 0.3 * walls.width) & (walls.width > 0.3 * voxel)
    tube = Tube.fitted(walls.centres[flat], walls.normals[flat])
    rotation = axis_frame(tube.axis)

    shade = wall_shade(cloud, tube.straightened(local))
    shade = voxel_means(np.column_stack([local, shade]), voxel / 3)[:, 3]
    departure = departures(tube.straightened(fine))
    departure *= np.einsum("ij,ij->i", fine, fine) > OWN_BODY**2
    pull = (1 + 9 * departure)[:, None]  # a voxel's point sits on its fixture, not on the wall
    labels, count = voxel_labels(fine, voxel)
    means = voxel_means(np.column_stack([fine, shade, pull, pull * fine]), voxel)
    points, marked = means[:, 5:] / means[:, 4:5], np.zeros(count, np.float32)
    np.maximum.at(marked, labels, departure.astype(np.float32))
    kept = _budget(points, np.abs((points - (centre - viewpoint)) @ rotation[0]), marked, voxel)
    if len(kept) < FEWEST_POINTS:
        return None

    own = Planes.of_labels(fine, labels)
    points, shade, marked = points[kept], means[kept, 3], marked[kept]
    around = Neighbours(points).query(points, 20, 3 * voxel)
    wide = Planes.of_neighbours(points, around)
    towards_sensor = -np.sign(np.einsum("ij,ij->i", wide.normals, points))
    relief = towards_sensor * np.einsum("ij,ij->i", wide.normals, points - wide.centres)
    facing = np.abs(own.normals @ rotation[0]) * np.minimum(own.width / (0.15 * voxel), 1)
    near_shade = neighbour_means(shade, around[:, :7])
    wide_shade = neighbour_means(neighbour_means(shade, around), around)
    features = np.column_stack(
        [
            np.ones(len(points)),
            2 * _contrast(shade - near_shade),
            2 * _contrast(near_shade - wide_shade),
            np.tanh(own.thickness[kept] / (0.1 * voxel)),
            2 * facing[kept],
            np.tanh(relief / (0.2 * voxel)),
            FIXTURE_GAIN * marked,
        ]
    )
    view_from_scan = rigid(rotation, -rotation @ centre)
    turned = apply(view_from_scan, points + viewpoint)
    return View(as_float32(turned), as_float32(features[:, : config.inputs]), view_from_scan)


def _middle(points: Array, most: int, node_voxel: float) -> Array:
    """Of a large cloud only the middle: nodes cost their square."""
    points = points[np.argsort(np.linalg.norm(points, axis=1))[:most]]
    return points[voxel_labels(points, node_voxel)[0] < MOST_NODES]


def _plain_view(cloud: Array, centre: Array, config: ModelConfig) -> View:
    """As the authors have it."""
    points = voxel_means(cloud[:, :3] - centre, config.voxel)
    points = _middle(points, MOST_PLAIN_POINTS, config.node_voxel)
    return View(points, np.ones((len(points), 1), np.float32), rigid(None, -centre))


def _general_view(cloud: Array, centre: Array, voxel: float) -> View:
    points = voxel_means((cloud[:, :3] - centre) / voxel, 1.0)
    points = _middle(points, MOST_GENERAL_POINTS, GENERAL["geotransformer"].node_voxel)
    shrunk = rigid(np.eye(3) / voxel, -centre / voxel)
    return View(points, shape_features(points), shrunk).moved(OFF_GRID)


def view_of(cloud: Array, config: ModelConfig, voxel: float = 1.0) -> View | None:
    """The view of a finite N x 3 or N x 4 cloud, or None if it has too little surface.

    A general model needs a `voxel`: one size for all the clouds that it is to compare.
    """
    if len(cloud) < FEWEST_POINTS:
        return None
    cloud = as_float32(cloud)
    centre = np.median(evenly(cloud, 2003)[:, :3], axis=0)
    view: View | None
    if config.general:
        view = _general_view(cloud, centre, voxel)
    else:
        view = (_plain_view if config.published else _tunnel_view)(cloud, centre, config)
    return view if view and roomy(view.points, config) else None


def roomy(points: Array, config: ModelConfig) -> bool:
    """Whether every stage of a model's pyramid gets enough of these points."""
    nodes = voxel_labels(points, config.node_voxel)[1]
    return len(points) >= FEWEST_POINTS and nodes >= FEWEST_NODES
