"""A drone with a 16-beam LiDAR circles a building, and knows only roughly where it is."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tunnel_slam.geometry import Array, apply, from_vector, invert, procrustes, rigid, yaw_rotation
from tunnel_slam.pointops import evenly
from tunnel_slam.simulation.lidar import Lidar
from tunnel_slam.simulation.motion import Motion, wander
from tunnel_slam.simulation.world import Material, Mesh, RayCaster

ERRORS = {"drift": (1.0, 0.0), "jitter": (0.0, 1.0), "both": (0.7, 0.7)}  # shares of SIGMAS
SIGMAS = np.repeat([np.radians(0.8), 0.3], 3)  # of the pre-alignment; walls get about 1 m thick
DRIFT_TIME = 0.04  # laps over which the drifting error stays alike
ALBEDO = 0.6
ON_WALL = 0.15  # metres


class Flight:
    """`count` scans over whole `laps`. A `plain` building is a box alone on a level field."""

    def __init__(
        self,
        seed: int,
        count: int,
        error: str = "both",
        plain: bool = True,
        laps: int = 1,
        columns: int = 1800,
    ) -> None:
        rng, self._seed = np.random.default_rng([seed, 16]), seed
        self.size = rng.uniform([22, 14, 9], [45, 28, 16])
        self._shape = RayCaster(self._site(rng, plain))
        self._lidar = Lidar(rng, beams=16, columns=columns, fov=30.0)
        self.poses = self._path(rng, count, laps)  # world_from_lidar
        drift = gaussian_filter1d(rng.normal(size=(count, 6)), DRIFT_TIME * count / laps, axis=0)
        slow, fast = ERRORS[error]
        errors = slow * (drift - drift.mean(0)) / drift.std(0) + fast * rng.normal(size=(count, 6))
        self.rough_poses = self.poses @ np.array([from_vector(row) for row in errors * SIGMAS])

    def _site(self, rng: np.random.Generator, plain: bool) -> Mesh:
        mesh, half = Mesh(), self.size[:2] / 2

        def stand(place: Array, size: Array, yaw: float = 0.0) -> None:
            mesh.add_box(np.append(place, size[2] / 2), size, yaw_rotation(yaw), Material.LINING)

        mesh.add_box(np.array([0, 0, -0.5]), np.array([400, 400, 1]), np.eye(3), Material.ROAD)
        stand(np.zeros(2), self.size)
        if plain:
            return mesh
        for side in (-1, 1):  # pilasters that repeat exactly, and a porch
            for x in np.arange(2 - half[0], half[0] - 1, rng.uniform(3, 5)):
                stand(np.array([x, side * half[1]]), np.array([0.6, 0.8, self.size[2]]))
            stand(half * [side, rng.uniform(-0.4, 0.4)], rng.uniform([3, 3, 3], [6, 6, 5]))
        for bearing in rng.uniform(0, 2 * np.pi, 8):  # sheds and vans
            place = (np.hypot(*half) + rng.uniform(14, 25)) * yaw_rotation(bearing)[:2, 0]
            stand(place, rng.uniform([2, 2, 1.5], [8, 4, 4]), rng.uniform(0, np.pi))
        return mesh

    def _path(self, rng: np.random.Generator, count: int, laps: int) -> Array:
        """A rounded rectangle, at a height that wanders."""
        done = np.arange(count) * laps / count
        bearing = 2 * np.pi * done + rng.uniform(0, 2 * np.pi)
        rays = np.column_stack([np.cos(bearing), np.sin(bearing)])
        half = self.size[:2] / 2 + rng.uniform(7, 9)
        places = rays / np.linalg.norm(rays / half, 6, axis=1, keepdims=True)
        positions = np.column_stack([places, rng.uniform(4.5, 6) + wander(rng, done, 1.0, 0.4)])
        tilts = [wander(rng, done, 0.05, 0.07) for _ in range(2)]
        angles = np.column_stack([bearing + wander(rng, done, 0.3, 0.2), *tilts])
        return Motion(done, positions, angles).poses(done)

    def scan(self, index: int) -> Array:
        """N x 3, deskewed, in the sensor's frame."""
        pose, (origins, directions) = self.poses[index], self._lidar.beams
        hits = self._shape.cast(apply(pose, origins), directions @ pose[:3, :3].T)
        distance, incidence = (row.reshape(16, -1) for row in (hits.distance, hits.incidence))
        rng = np.random.default_rng([self._seed, 17, index])
        sweep = self._lidar.measure(
            distance.clip(max=1e3), incidence.clip(0.01), np.full(distance.shape, ALBEDO), rng
        )
        return sweep.cloud()[:, :3]

    def rough_scan(self, index: int) -> Array:
        """The same, pre-aligned."""
        return apply(self.rough_poses[index], self.scan(index))

    def misplacements(self, poses: Array, scans: Array) -> Array:
        """The RMS error of each of these scans' points, after one rigid fit of them all."""
        clouds = [evenly(self.scan(index), 200).astype(float) for index in scans]
        true, placed = (list(map(apply, chosen[scans], clouds)) for chosen in (self.poses, poses))
        fit = procrustes(np.concatenate(placed), np.concatenate(true))
        misses = (apply(fit, one) - other for one, other in zip(placed, true, strict=True))
        return np.array([np.sqrt(np.square(miss).sum(1).mean()) for miss in misses])

    def wall_thickness(self, poses: Array, scans: Array) -> float:
        """Of the thickest wall when these scans have these poses: the span of the middle 90 % of
        its points about their plane.
        """
        clouds = [self.scan(index)[::5].astype(float) for index in scans]
        true, placed = (
            np.concatenate(list(map(apply, chosen[scans], clouds)))
            for chosen in (self.poses, poses)
        )
        spans = []
        for yaw in np.arange(4) * np.pi / 2:
            turn = yaw_rotation(yaw)
            depth, width, height = np.abs(turn.T @ self.size) * [0.5, 0.5, 1]
            x, y, z = apply(invert(rigid(turn)), true).T
            inside = (np.abs(y) < width - ON_WALL) & (z > ON_WALL) & (z < height - ON_WALL)
            if len(wall := placed[inside & (np.abs(x - depth) < ON_WALL)]) > 100:
                normal = np.linalg.eigh(np.cov(wall.T))[1][:, 0]
                spans.append(np.ptp(np.quantile(wall @ normal, [0.05, 0.95])))
        return float(max(spans))
