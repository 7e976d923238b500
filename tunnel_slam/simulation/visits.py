"""Two visits to one tunnel, and what an inspector would click on in their images."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, invert
from tunnel_slam.results import Result
from tunnel_slam.simulation.drive import Drive
from tunnel_slam.simulation.tunnel import Mark
from tunnel_slam.vision.features import pixels_of

BORDER = 20  # pixels


@dataclass(frozen=True)
class Sighting:
    image: int
    pixel: Array


def map_from_world(drive: Drive, result: Result) -> Array:
    """By the first pose of the drive that made the map. Nothing is fitted."""
    trajectory = result.trajectory
    return trajectory.poses[0] @ invert(drive.truth(trajectory.stamps_ns[:1]).poses[0])


def nearest_sighting(drive: Drive, mark: Mark) -> Sighting | None:
    """The image that shows the mark from nearest by, unless the tunnel hides it in all."""
    assert drive.camera
    centre, cameras = drive.tunnel.on_lining(mark), drive.camera_poses
    sights = centre - cameras[:, :3, 3]
    distances = np.linalg.norm(sights, axis=1)
    hits = drive.tunnel.world.shape.cast(cameras[:, :3, 3], sights / distances[:, None])
    seen = np.array([apply(invert(camera), centre) for camera in cameras])
    pixels = pixels_of(drive.camera.model, seen)
    inside = ((pixels > BORDER) & (pixels < np.array(drive.camera.size) - BORDER)).all(1)
    ahead = np.abs(seen[:, :2]).max(1) < seen[:, 2]  # distortion folds what lies further out
    if not len(rows := np.flatnonzero(inside & ahead & (hits.distance > distances - 0.01))):
        return None
    image = int(rows[distances[rows].argmin()])
    return Sighting(image, pixels[image])
