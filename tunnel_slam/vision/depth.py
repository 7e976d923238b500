"""The surface behind each feature, from the LiDAR's points."""

import numpy as np

from tunnel_slam.geometry import Array, apply, invert
from tunnel_slam.pointops import Neighbours, Planes
from tunnel_slam.tracking.lining import Lining
from tunnel_slam.tracking.surfels import Frame
from tunnel_slam.vision.features import Picture

PLANE_POINTS = 12
ENOUGH = 150  # features
DEPTHS = (0.7, 40.0)


def _surfaces_behind(rays: Array, cloud: Array, cloud_from_camera: Array) -> tuple[Array, Array]:
    """N x 6: where each ray meets the cloud, and the normal there; and which do so cleanly."""
    surface = apply(invert(cloud_from_camera), cloud)
    depth = surface[:, 2]
    widest = np.abs(rays).max() + 0.1
    off_axis = np.maximum(np.abs(surface[:, 0]), np.abs(surface[:, 1]))
    surface = surface.compress((depth > DEPTHS[0]) & (off_axis < widest * depth), axis=0)
    around = Neighbours(surface[:, :2] / surface[:, 2:]).query(rays, PLANE_POINTS, 0.08)
    planes = Planes.of_neighbours(surface, around)
    directions = np.column_stack([rays, np.ones(len(rays))])
    facing = np.einsum("ij,ij->i", planes.normals, directions)
    head_on = np.abs(facing) > 0.08 * np.linalg.norm(directions, axis=1)
    depth = np.einsum("ij,ij->i", planes.normals, planes.centres) / np.where(head_on, facing, 1)
    points = directions * depth[:, None]
    flat = planes.thickness < np.minimum(0.35 * planes.width, 0.012 + 0.002 * depth)
    among = np.linalg.norm(points - planes.centres, axis=1) < 0.1 + 0.06 * depth
    enough = around[:, PLANE_POINTS // 2] < len(surface)
    return (
        np.hstack([apply(cloud_from_camera, points), planes.normals @ cloud_from_camera[:3, :3].T]),
        head_on & flat & among & enough & (depth > DEPTHS[0]) & (depth < DEPTHS[1]),
    )


def features_with_depth(
    picture: Picture, frame: Frame, camera: Array, axis: Array, in_tunnel: bool
) -> tuple[Array, Array]:
    """Pixels and their planes. Where the LiDAR covers little of the view, they are more dense."""
    pixels, planes = np.empty((0, 2), np.float32), np.empty((0, 6))
    lining = Lining(frame.outline, axis) if in_tunnel else None
    for density in (1, 2):
        found = picture.features(axis @ camera[:3, :3], density)
        if not len(found):
            break
        planes, good = _surfaces_behind(picture.rays(found), frame.surfels[:, :3], camera)
        if lining:  # not on people and vehicles
            good &= np.abs(planes[:, 3:] @ axis) < 0.5
            good &= lining.holds(np.nan_to_num(planes))
        pixels, planes = found[good], planes[good]
        if len(pixels) >= ENOUGH:
            break
    return pixels, planes
