"""A cast part on a turntable, seen by a depth camera from 8 angles at each of 3 heights."""

import numpy as np

from tunnel_slam.geometry import Array, apply, invert, rigid, rotation_exp
from tunnel_slam.simulation.castings import casting
from tunnel_slam.simulation.world import RayCaster

ANGLES = 8
ELEVATIONS = (20.0, 40.0, 60.0)  # degrees
RAYS = 24_000


def part_mesh(seed: int) -> tuple[Array, Array]:
    """Vertices and triangles, in the part's frame."""
    mesh = casting(seed)
    return np.concatenate(mesh.vertices), np.concatenate(mesh.triangles)


def _table_from_camera(azimuth: float, elevation: float, distance: float, aim: Array) -> Array:
    """The camera looks along its z, with y down."""
    level = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    forward = -np.cos(elevation) * level - np.sin(elevation) * np.array([0, 0, 1])
    right = np.cross([0, 0, 1], level)
    axes = np.column_stack([right, np.cross(forward, right), forward])
    return rigid(axes, aim - distance * forward)


def _pixels(corners: Array) -> Array:
    """Unit rays through square pixels that cover these points."""
    seen = corners[:, :2] / corners[:, 2:]
    low, high = seen.min(0), seen.max(0)
    pitch = np.sqrt(np.prod(high - low) / RAYS)
    x, y = np.meshgrid(*(np.arange(a, b, pitch) for a, b in zip(low, high, strict=True)))
    rays = np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def part_views(seed: int) -> list[tuple[Array, Array]]:
    """Each view's points in the camera's frame, and part_from_camera; height by height."""
    rng, mesh = np.random.default_rng([seed, 1]), casting(seed)
    shape, corners = RayCaster(mesh), np.concatenate(mesh.vertices)
    lying = rng.choice([0, 0, 0, 1]) * np.pi / 2  # on its base, or on its side
    part_from_table = rigid(rotation_exp(np.array([lying, 0, 0])))
    distance, start = rng.uniform(0.7, 1.1), rng.uniform(0, 2 * np.pi)
    noise, grazing = rng.uniform(0.0002, 0.0008), rng.uniform(0.15, 0.35)  # metres at 1 m; cosine
    views = []
    for elevation in np.radians(ELEVATIONS + rng.uniform(-4, 4, 3)):
        aim = rng.normal(0, 0.02, 3)
        for azimuth in start + np.arange(ANGLES) * 2 * np.pi / ANGLES:
            pose = part_from_table @ _table_from_camera(azimuth, elevation, distance, aim)
            rays = _pixels(apply(invert(pose), corners))
            hits = shape.cast(pose[:3, 3], rays @ pose[:3, :3].T)
            returned = hits.incidence > grazing + rng.normal(0, 0.06, len(rays))
            returned &= np.isfinite(hits.distance) & (rng.random(len(rays)) > 0.02)
            ranges, incidence = hits.distance[returned], hits.incidence[returned]
            ranges = ranges + rng.normal(0, noise * ranges**2 / np.sqrt(incidence.clip(0.1)))
            views.append(((rays[returned] * ranges[:, None]).astype(np.float32), pose))
    return views
