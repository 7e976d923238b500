"""A tunnel's own coordinates: x along its axis, which may bend, and y and z across it."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, invert, rigid, yaw_rotation
from tunnel_slam.pointops import turns
from tunnel_slam.tracking.residuals import robust_weights
from tunnel_slam.tracking.solver import FREE_SHARE
from tunnel_slam.tracking.surfels import NORMAL, Frame

MOST_FACING = 0.1  # share of the surface; ribs and rough rock stay below it
LEAST_ELONGATION = 1.3
NARROWEST = 1.0  # metres
SECTORS = 24
LEAST_CURVATURE = 1e-6


def axis_frame(axis: Array) -> Array:
    """The rotation that lays this unit direction along x, and keeps z as upright as it can."""
    left = np.cross(np.eye(3)[2 if abs(axis[2]) < 0.9 else 0], axis)
    left /= np.linalg.norm(left)
    return np.stack([axis, left, np.cross(axis, left)])


def long_and_closed(points: Array) -> bool:
    """Unlike a street, a room or a small part."""
    low, high = np.quantile(points, [0.02, 0.98], axis=0)
    length, *across = high - low
    sectors = np.unique(turns((points - (low + high) / 2)[:, 1:], SECTORS))
    long = length > LEAST_ELONGATION * max(across)
    return long and min(across) > NARROWEST and len(sectors) >= 0.9 * SECTORS


@dataclass(frozen=True)
class Tube:
    tube_from_cloud: Array  # x is the axis at the sensor, and the tunnel bends about z
    curvature: float

    @classmethod
    def of(cls, frame: Frame) -> "Tube | None":
        """None unless the surfaces run along one direction."""
        points, normals = (frame.outline[:, k : k + 3].astype(float) for k in (0, NORMAL))
        shares, directions = np.linalg.eigh(normals.T @ normals)
        if not shares[0] < MOST_FACING * shares.sum() < shares[1] + shares[0]:
            return None
        free = shares[0] < FREE_SHARE * shares.sum()
        if free or long_and_closed(points @ axis_frame(directions[:, 0]).T):
            return cls.fitted(points, normals)
        return None

    @classmethod
    def fitted(cls, points: Array, normals: Array) -> "Tube":
        """The best that any surfaces allow."""
        least_faced = np.linalg.eigh((normals.T @ normals).astype(float))[1][:, 0]
        rotation = axis_frame(least_faced * np.sign(least_faced[np.argmax(np.abs(least_faced))]))
        points, normals = points @ rotation.T, normals @ rotation.T
        # The screw motion (1, v_y, v_z; 0, w_y, w_z) under which the walls slide within themselves.
        slopes = np.column_stack([normals[:, 1:], np.cross(points, normals)[:, 1:]])
        screw = np.zeros(4)
        for scale in (0.5, 0.2, 0.1, 0.05):
            weighted = slopes.T * robust_weights(normals[:, 0] + slopes @ screw, scale)
            screw = -np.linalg.solve(weighted @ slopes + 1e-3 * np.eye(4), weighted @ normals[:, 0])
        axis = np.array([1, *screw[:2]]) / np.linalg.norm([1, *screw[:2]])
        turn = np.array([0, *screw[2:]]) + LEAST_CURVATURE
        turn -= axis * (axis @ turn)
        pole = turn / np.linalg.norm(turn)
        bent = np.stack([axis, np.cross(pole, axis), pole])
        return cls(rigid(bent @ rotation), float(np.linalg.norm(turn)))

    def straightened(self, points: Array) -> Array:
        """The cloud's points as if the tunnel were straight."""
        matrix = self.tube_from_cloud.astype(points.dtype)  # by rows, it is faster than `apply`
        x, y, z = matrix[:3, :3] @ points.T + matrix[:3, 3:]
        ahead, inward = self.curvature * x, 1 - self.curvature * y
        across = (y * (1 + inward) - x * ahead) / (1 + np.sqrt(ahead**2 + inward**2))
        return np.column_stack([np.arctan2(ahead, inward) / self.curvature, across, z])

    def slide(self, distance: float) -> Array:
        """The motion, in the cloud's frame, that carries things this far along the tunnel."""
        angle = self.curvature * distance
        chord = np.array([np.sin(angle), 2 * np.sin(angle / 2) ** 2, 0]) / self.curvature
        return (
            invert(self.tube_from_cloud) @ rigid(yaw_rotation(angle), chord) @ self.tube_from_cloud
        )

    def along(self, points: Array) -> Array:
        """The tunnel's unit direction at each of the cloud's points."""
        angles = self.curvature * self.straightened(points)[:, 0]
        return np.column_stack([np.cos(angles), np.sin(angles)]) @ self.tube_from_cloud[:2, :3]

    @property
    def axis(self) -> Array:
        return self.tube_from_cloud[0, :3]
