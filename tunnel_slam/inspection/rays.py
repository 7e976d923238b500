"""Where a ray meets a map's surface."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.pointops import Neighbours, Planes

NEAREST, FARTHEST, STEP = 0.5, 50.0, 0.02  # metres along a ray
SIGHT = 15.0  # metres from a ray, within which keyframes count
PLANE_POINTS, FEWEST_POINTS, PLANE_REACH = 40, 8, 0.3
AMONG = 1.2  # RMS widths from a patch's middle; further out, the ray has passed its edge
ONE_SURFACE = 0.3  # metres along the ray
SURFACE_SIGMA = 0.004  # metres; the beams' biases, which no number of points removes
WITNESSES, WITNESS_ANGLE = 12, 0.03  # keyframes, and radians about their line of sight
BEHIND = 0.04  # metres


@dataclass(frozen=True)
class Hit:
    distance: float
    normal: Array
    sigma: float  # metres along the normal


def _off_ray(points: Array, direction: Array) -> tuple[Array, Array]:
    along = points @ direction
    return along, np.sqrt((np.einsum("ij,ij->i", points, points) - along**2).clip(0))


class Corridor:
    """The part of a map about one ray, with the ray's origin as its own."""

    def __init__(
        self, keyframes: KeyframeMap, origin: Array, direction: Array, spread: float
    ) -> None:
        """Rays up to `spread` radians from `direction` can be cast in it."""
        poses = np.array(keyframes.poses).reshape(-1, 4, 4)
        poses[:, :3, 3] -= origin
        along = (poses[:, :3, 3] @ direction).clip(0, FARTHEST)
        near = np.linalg.norm(poses[:, :3, 3] - along[:, None] * direction, axis=1) < SIGHT
        self._sensors = poses[near, :3, 3]
        self._clouds = [keyframes.submaps[k].cloud(poses[k])[:, :3] for k in np.flatnonzero(near)]
        points = np.vstack([np.empty((0, 3), np.float32), *self._clouds])
        along, aside = _off_ray(points.astype(float), direction)
        self._points = points[(along > 0) & (aside < PLANE_REACH + spread * along)]
        self._neighbours = Neighbours(self._points)

    def _crossings(self, direction: Array) -> Iterator[Hit]:
        """Nearest first."""
        steps = np.arange(NEAREST, FARTHEST, STEP)
        around = self._neighbours.query(steps[:, None] * direction, PLANE_POINTS, PLANE_REACH)
        counts = (around < len(self._points)).sum(1)
        enough = counts >= FEWEST_POINTS
        steps, around, counts = steps[enough], around[enough], counts[enough]
        planes = Planes.of_neighbours(self._points, around)
        facing = planes.normals @ direction
        heights = np.einsum("ij,ij->i", planes.normals, planes.centres)
        distances = heights / np.where(np.abs(facing) > 1e-3, facing, np.nan)
        misses = np.linalg.norm(distances[:, None] * direction - planes.centres, axis=1)
        met = np.flatnonzero((misses < AMONG * planes.width) & (np.abs(distances - steps) < 0.1))
        for rows in np.split(met, np.flatnonzero(np.diff(steps[met]) > ONE_SURFACE) + 1):
            if len(rows):
                row = rows[np.argsort(distances[rows])[len(rows) // 2]]
                # A patch that is thicker than noise makes it is a corner, and no plane.
                noise = planes.thickness[row] * (3 / counts[row]) ** 0.5
                bend = planes.thickness[row] ** 2 / planes.width[row]
                sigma = np.linalg.norm([SURFACE_SIGMA, noise, bend])
                yield Hit(float(distances[row]), planes.normals[row].astype(float), float(sigma))

    def _stays(self, point: Array, normal: Array) -> bool:
        """Whether more keyframes have seen this surface than have looked through it, if any has."""
        saw = saw_through = 0
        for index in np.argsort(np.linalg.norm(self._sensors - point, axis=1))[:WITNESSES]:
            cloud, sight = self._clouds[index] - self._sensors[index], point - self._sensors[index]
            along, aside = _off_ray(cloud, sight / np.linalg.norm(sight))
            seen = np.flatnonzero(aside < WITNESS_ANGLE * along)
            offsets = cloud[seen[np.argsort(aside[seen] / along[seen])[:3]]] - sight
            if len(offsets):
                behind = np.median(offsets @ normal) * np.sign(sight @ normal)
                near = np.linalg.norm(offsets, axis=1).min() < PLANE_REACH
                saw += bool(abs(behind) < BEHIND and near)
                saw_through += bool(behind > BEHIND)
        return saw > saw_through or not saw_through

    def cast(self, direction: Array) -> tuple[Hit | None, bool]:
        """The first surface that stays, and whether something that moved came before it."""
        passed = False
        for hit in self._crossings(direction):
            if self._stays(hit.distance * direction, hit.normal):
                return hit, passed
            passed = True
        return None, passed
