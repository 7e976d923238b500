"""Depth for rays from the LiDAR's surfaces, and the camera's pose from points of known depth."""

from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array, apply, from_vector, invert, rigid, rotation_exp
from tunnel_slam.pointops import Neighbours, Planes
from tunnel_slam.tracking.residuals import robust_weights

PLANE_POINTS = 12
DEPTHS = (0.7, 40.0)
INLIER_PIXELS = 2.0
FEWEST_INLIERS = 15


def lift(rays: Array, surface: Array) -> tuple[Array, Array]:
    """Where rays meet planes fitted to nearby points (camera frame), and which do so cleanly."""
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
    return points, head_on & flat & among & enough & (depth > DEPTHS[0]) & (depth < DEPTHS[1])


@dataclass(frozen=True)
class Resection:
    anchor_from_camera: Array
    covariance: Array
    inliers: Array


def _refine(points: Array, rays: Array, pose: Array, pixel: float) -> Resection | None:
    jacobians = np.zeros((len(points), 2, 6))
    for scale in (8.0, 3.0, 1.5, 1.0, 1.0):
        local = apply(invert(pose), points)
        nearness = 1 / np.maximum(local[:, 2], 0.1)
        x, y = local[:, 0] * nearness, local[:, 1] * nearness
        errors = np.column_stack([x, y]) - rays
        jacobians[:, 0, :4] = np.column_stack([x * y, -1 - x * x, y, -nearness])
        jacobians[:, 1, :3] = np.column_stack([1 + y * y, -x * y, -x])
        jacobians[:, 1, 4], jacobians[:, 0, 5], jacobians[:, 1, 5] = (
            -nearness,
            x * nearness,
            y * nearness,
        )
        lengths = np.hypot(*errors.T) / pixel
        weighted = jacobians * robust_weights(lengths, scale)[:, None, None]
        inverse = np.linalg.inv(
            weighted.reshape(-1, 6).T @ jacobians.reshape(-1, 6) + 1e-9 * np.eye(6)
        )
        pulls = np.einsum("nki,nk->ni", weighted, errors)
        pose = pose @ from_vector(-inverse @ pulls.sum(0))
    inliers = lengths < INLIER_PIXELS
    if inliers.sum() < FEWEST_INLIERS:
        return None
    return Resection(pose, 4 * inverse @ pulls.T @ pulls @ inverse, inliers)


def resect(points: Array, rays: Array, guess: Array, pixel: float) -> Resection | None:
    """The pose that sees `points` along `rays`. `pixel` is a pixel's size on the plane z = 1."""
    if len(points) < FEWEST_INLIERS:
        return None
    near_guess = _refine(points, rays, guess, pixel)
    if near_guess and near_guess.inliers.mean() > 0.6:
        return near_guess
    solved, turn, shift, _ = cv2.solvePnPRansac(
        points,
        rays,
        np.eye(3),
        None,
        reprojectionError=INLIER_PIXELS * pixel,
        flags=cv2.SOLVEPNP_AP3P,
    )
    afresh = None
    if solved and np.isfinite([turn, shift]).all():
        start = invert(rigid(rotation_exp(turn.ravel()), shift.ravel()))
        afresh = _refine(points, rays, start, pixel)
    return max(filter(None, (near_guess, afresh)), key=lambda r: r.inliers.sum(), default=None)
