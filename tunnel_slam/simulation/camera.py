"""A forward mono camera, lit by a headlight that moves with it."""

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.sensors import Camera
from tunnel_slam.simulation.nuisances import Nuisances, specks
from tunnel_slam.simulation.world import Hits, World, nearer

SUBSAMPLE = 2  # pixels a ray, each way: the lens resolves less than the sensor


class HeadlightCamera:
    def __init__(self, rng: np.random.Generator, width: int, height: int) -> None:
        self.size = (width, height)
        focal = width * rng.uniform(0.5, 0.7)
        centre = (np.array(self.size) - 1) / 2 + rng.normal(0, 8, 2)
        self.model = Camera(
            np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]]),
            np.array([rng.uniform(-0.1, 0.0), rng.uniform(0.0, 0.02), 0.0, 0.0, 0.0]),
        )
        self._shape = (height // SUBSAMPLE, width // SUBSAMPLE)
        pixels = (np.indices(self._shape)[::-1].reshape(2, -1).T + 0.5) * SUBSAMPLE - 0.5
        plane = cv2.undistortPoints(pixels[:, None], self.model.matrix, self.model.distortion)
        rays = np.column_stack([plane.reshape(-1, 2), np.ones(len(pixels))])
        self._rays = (rays / np.linalg.norm(rays, axis=1, keepdims=True)).astype(np.float32)
        self._ray_angle = SUBSAMPLE / focal
        self._off_beam = off_beam = np.linalg.norm(
            rays[:, :2] - rng.normal([0, 0.15], 0.05), axis=1
        )
        self._beam = 0.35 + np.exp(-((off_beam / rng.uniform(0.3, 0.6)) ** 4))
        self._vignette = self._rays[:, 2] ** 2
        self._ambient = rng.uniform(0.001, 0.006)
        self._exposure: float | None = None
        self._glare, self._spell = False, (0, 1.0)

    def suffer(self, nuisances: Nuisances, rng: np.random.Generator) -> None:
        self._glare = nuisances.glare
        if nuisances.glare:
            around = np.arctan2(self._rays[:, 1] - 0.15, self._rays[:, 0])
            facets = 1 + 0.15 * np.sin(60 * self._off_beam) * np.sin(14 * around)
            self._beam = (self._beam + 1.5 * (self._off_beam < 0.3)) * facets
        if nuisances.lens_dirt:
            dirt = specks(rng, self._shape, 120, self._shape[1] / 120)
            self._vignette = self._vignette * dirt.ravel()

    @property
    def beams(self) -> tuple[Array, Array]:
        return np.zeros(3, np.float32), self._rays

    def view(self, world: World, world_from_camera: Array, carried: Hits) -> Array:
        """The light that reaches each ray's pixels."""
        pose = world_from_camera.astype(np.float32)
        hits = nearer(world.shape.cast(pose[:3, 3], self._rays @ pose[:3, :3].T), carried)
        distance = np.clip(hits.distance, 0.5, 1e3)
        footprint = 1.5 * self._ray_angle * distance / np.maximum(hits.incidence, 0.02)
        light = self._ambient + self._beam * (0.2 + hits.incidence) / (distance**2 + 4)
        radiance = world.visible.at(hits, footprint) * light * self._vignette
        radiance[np.isinf(hits.distance)] = 0
        return radiance.astype(np.float32)

    def _jump(self, rng: np.random.Generator) -> float:
        """Now and then a few images are brighter or darker, some of them white or black."""
        left, factor = self._spell
        if not left and self._glare and rng.random() < 0.06:
            left, factor = int(rng.integers(1, 6)), float(rng.choice([0.002, 0.3, 0.5, 2, 3, 200]))
        self._spell = max(left - 1, 0), factor
        return factor if left else 1.0

    def capture(self, radiance: Array, rng: np.random.Generator) -> Array:
        wanted = 0.6 / np.percentile(radiance[::97], 95)
        self._exposure = 0.8 * (self._exposure or wanted) + 0.2 * wanted * np.exp(
            rng.normal(0, 0.1)
        )
        exposure = float(self._exposure * self._jump(rng))
        grey = 255 * np.minimum(radiance * exposure, 1).reshape(self._shape) ** 0.7
        image = cv2.resize(cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0.6), self.size)
        image += rng.standard_normal(image.shape, np.float32) * np.sqrt(1.5 + 0.03 * image)
        return np.clip(image + 0.5, 0, 255).astype(np.uint8)
