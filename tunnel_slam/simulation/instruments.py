"""The IMU, the wheels and the total station."""

import numpy as np
from scipy.spatial.transform import Rotation

from tunnel_slam.geometry import Array, apply, rigid, yaw_rotation
from tunnel_slam.sensors import GRAVITY
from tunnel_slam.simulation.motion import Motion, wander

IMU_RATE, WHEEL_RATE = 100.0, 30.0
ACCELERATION_NOISE = 230e-6 * GRAVITY  # per root hertz, of the Ouster's chip
TURN_NOISE = np.radians(0.015)


def imu_readings(
    motion: Motion, base_from_imu: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Times, and N x 6 specific force and turn rate with noise and wandering biases."""
    times, step = np.arange(0.003, motion.duration, 1 / IMU_RATE), 1e-3
    before, now, after = (motion.poses(times + shift) @ base_from_imu for shift in (-step, 0, step))
    force = (before - 2 * now + after)[:, :3, 3] / step**2 + [0, 0, GRAVITY]
    turn = Rotation.from_matrix(before[:, :3, :3].swapaxes(1, 2) @ after[:, :3, :3]).as_rotvec()
    exact = np.hstack([np.einsum("nji,nj->ni", now[:, :3, :3], force), turn / (2 * step)])
    walk = rng.normal(0, np.repeat([3e-4, 2e-5], 3) / np.sqrt(IMU_RATE), exact.shape).cumsum(0)
    bias = rng.normal(0, np.repeat([0.08, 0.006], 3)) + walk
    noise = np.repeat([ACCELERATION_NOISE, TURN_NOISE], 3) * np.sqrt(IMU_RATE)
    return times, exact + bias + rng.normal(0, noise, exact.shape)


def wheel_readings(motion: Motion, slip: bool, rng: np.random.Generator) -> tuple[Array, Array]:
    """Times and forward speeds, from wheels of not quite the stated size."""
    times = np.arange(0.011, motion.duration, 1 / WHEEL_RATE)
    before, after = (motion.poses(times + side / WHEEL_RATE) for side in (-0.5, 0.5))
    speeds = np.einsum("ni,ni->n", before[:, :3, 0], (after - before)[:, :3, 3]) * WHEEL_RATE
    scale = rng.uniform(0.95, 1.05) + wander(rng, times, 0.002, 15.0)
    if slip:  # for a second in every seven
        scale += 0.3 * ((times + rng.uniform(0, 3)) % 7 > 6)
    return times, speeds * (scale + rng.normal(0, 0.01, len(times)))


class Station:
    """A tracking total station, with its own clock and grid, an irregular rate and lost lock."""

    def __init__(self, motion: Motion, base_from_prism: Array, rng: np.random.Generator) -> None:
        self.clock_offset = rng.uniform(-0.4, 0.4)
        times = rng.uniform(0.08, 0.25, int(motion.duration / 0.08) + 1).cumsum()
        lost = rng.uniform(0.4, 0.7) * motion.duration
        locked = (times < lost) | (times > lost + min(2.5, 0.1 * motion.duration))
        self.times = times[locked & (times < motion.duration)]
        origin = rng.uniform([2e5, 4e6, 100], [7e5, 5e6, 900])
        grid_from_world = rigid(yaw_rotation(rng.uniform(0, 2 * np.pi)), origin)
        prism = (motion.poses(self.times) @ base_from_prism)[:, :3, 3]
        self.positions = apply(grid_from_world, prism) + rng.normal(0, 0.0015, prism.shape)
