"""A spinning LiDAR, by default an Ouster OS0-128, with the artefacts that move with it."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.simulation.nuisances import Nuisances, specks
from tunnel_slam.simulation.world import Hits, World, nearer

SWEEP = 0.1  # seconds
REACH = 50.0  # metres
BEAM_ORIGIN = 0.02767  # metres from the spin axis


@dataclass(frozen=True)
class Sweep:
    """Destaggered beams x columns images, as the driver publishes them."""

    points: Array  # NaN for a miss
    reflectivity: Array
    times: Array

    def cloud(self) -> Array:
        """The returns alone, N x 4 with reflectivity."""
        return np.dstack([self.points, self.reflectivity])[np.isfinite(self.points[..., 0])]


@kernel
def _rays(poses: Array, fired: Array, origins: Array, directions: Array) -> Array:
    """Each beam's origin and direction in the world, at the time that it fires."""
    rays = np.empty((len(fired), 6), np.float32)
    for i in range(len(fired)):
        pose = poses[fired[i]]
        for k in range(3):
            x, y, z = pose[k, 0], pose[k, 1], pose[k, 2]
            rays[i, k] = x * origins[i, 0] + y * origins[i, 1] + z * origins[i, 2] + pose[k, 3]
            rays[i, 3 + k] = x * directions[i, 0] + y * directions[i, 1] + z * directions[i, 2]
    return rays


class Lidar:
    """One unit: its beams' angles, gains and range biases are drawn once."""

    def __init__(
        self, rng: np.random.Generator, beams: int = 128, columns: int = 1024, fov: float = 92.0
    ) -> None:
        level = np.linspace(1, -1, beams)
        altitude = np.radians(fov / 2 * (0.965 * level + 0.035 * level**3))
        altitude += np.radians(
            rng.normal(0, 0.05, beams) + 0.2 * level * np.resize([1, -1, -1, 1], beams)
        )
        # Four staggered emitter columns, which fan out towards the edges of the lens.
        stagger = np.resize([8.4, 2.8, -2.8, -8.4], beams) * (1 + 0.3 * level**2) + 0.4 * level
        offset = np.radians(stagger * fov / 92)
        shift = np.round(offset * columns / (2 * np.pi)).astype(int)
        self.altitudes, self.azimuth_offsets, self.shifts = altitude, offset, shift
        self._fired = (np.arange(columns) - shift[:, None]) % columns
        encoder = 2 * np.pi * (1 - self._fired / columns)
        azimuth, tilt = encoder - offset[:, None], altitude[:, None]
        self._directions = np.dstack(
            np.broadcast_arrays(
                np.cos(azimuth) * np.cos(tilt), np.sin(azimuth) * np.cos(tilt), np.sin(tilt)
            )
        )
        self._origins = BEAM_ORIGIN * np.dstack([np.cos(encoder), np.sin(encoder), 0 * encoder])
        self.column_times = np.arange(columns) * SWEEP / columns
        self._gain = np.exp(rng.normal(0, rng.uniform(0.02, 0.08), (beams, 1)))
        self._range_bias = rng.normal(0, rng.uniform(0.002, 0.008), (beams, 1))
        self._range_noise = rng.uniform(0.005, 0.012)
        self._speckle = rng.uniform(0.03, 0.09)
        self._incidence_power = rng.uniform(0.3, 1.0)
        self._range_power = rng.uniform(-0.2, 0.05)
        self._dust = 0.0

    def suffer(self, nuisances: Nuisances, rng: np.random.Generator) -> None:
        self._dust = nuisances.dust
        if nuisances.window_dirt:
            self._gain = self._gain * specks(rng, self._fired.shape, 250, 4.0)

    @property
    def beams(self) -> tuple[Array, Array]:
        """N x 3 origins and directions in the LiDAR's frame."""
        return self._origins.reshape(-1, 3), self._directions.reshape(-1, 3)

    def sweep(
        self, world: World, poses: Array, rng: np.random.Generator, carried: Hits | None = None
    ) -> Sweep:
        """Scan from `poses`: world_from_lidar at each of `column_times`."""
        return self.measure(*self.view(world, poses, carried), rng)

    def view(self, world: World, poses: Array, carried: Hits | None) -> tuple[Array, Array, Array]:
        """The exact distance, incidence and albedo of each return."""
        shape = self._fired.shape
        rays = _rays(np.ascontiguousarray(poses), self._fired.ravel(), *self.beams)
        hits = world.shape.cast(rays[:, :3], rays[:, 3:])
        if carried is not None:
            hits = nearer(hits, carried)
        distance = np.minimum(hits.distance, 1e3).reshape(shape) + 1e-3
        incidence = np.maximum(hits.incidence, 0.01).reshape(shape)
        albedo = world.laser.at(hits, (0.006 * distance / np.sqrt(incidence)).ravel())
        return distance, incidence, albedo.reshape(shape).astype(np.float32)

    def measure(
        self, distance: Array, incidence: Array, albedo: Array, rng: np.random.Generator
    ) -> Sweep:
        shape = distance.shape
        if self._dust:
            mote = 0.4 + rng.exponential(1.5, shape)
            hit = (rng.random(shape) < self._dust) & (mote < distance)
            distance, albedo = np.where(hit, mote, distance), np.where(hit, 0.02, albedo)
        strength = albedo * incidence * (20 / distance) ** 2 / 0.1  # 1 at the rated range
        noise = rng.standard_normal((2, *shape), np.float32)
        sigma = np.minimum(self._range_noise * np.sqrt(1 + 6 / strength), 0.06)
        measured = np.round(distance + self._range_bias + sigma * noise[0], 3)
        detected = 0.995 * strength**3 / (strength**3 + 0.02) * np.minimum(incidence / 0.08, 1)
        seen = (rng.random(shape) < detected) & (distance > 0.3) & (distance < REACH)
        points = self._origins + self._directions * np.where(seen, measured, np.nan)[..., None]

        response = self._gain * np.exp(noise[1] * self._speckle * np.sqrt(1 + 3 / (strength + 0.3)))
        falloff = incidence**self._incidence_power * (distance / 5) ** self._range_power
        return Sweep(
            points.astype(np.float32),
            (np.clip(np.round(100 * albedo * falloff * response), 1, 255) * seen).astype(np.uint8),
            self.column_times[self._fired].astype(np.float32),
        )
