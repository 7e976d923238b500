"""Training and validation pairs from simulated tunnels and other scenes."""

from dataclasses import replace

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.progress import Progress
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.views import view_of
from tunnel_slam.simulation.stations import PAIR_DISTANCE, scattered_scans
from tunnel_slam.simulation.tunnel import coripe_like, random_tunnel
from tunnel_slam.training.general import scene_pairs
from tunnel_slam.training.pairs import TRAINING_SPAN, Posed, Split, pairs_within

FIRST_TRAINING_SEED = 1_000_000  # every test, demo and benchmark world has a smaller seed
SCANS_PER_WORLD = 9
WORLDS_PER_VALIDATION_WORLD = 25


def _worsened(cloud: Array, noise: Array, rng: np.random.Generator) -> Array:
    """With more noise in range and reflectivity, as from a lesser sensor."""
    shake = rng.standard_normal((len(cloud), 2), np.float32) * noise
    cloud[:, :3] *= (1 + shake[:, 0] / np.linalg.norm(cloud[:, :3], axis=1))[:, None]
    cloud[:, 3] *= np.exp(shake[:, 1])
    return cloud


def world_scans(world: int, config: ModelConfig) -> list[Posed]:
    """The scans of training world number `world`."""
    seed = FIRST_TRAINING_SEED + world
    rng = np.random.default_rng([seed, 8])
    spec = (random_tunnel if world % 3 else coripe_like)(seed)
    if world % 15 == 0:
        spec = replace(spec, laser_stains=0.0)
    noise = rng.uniform(0, [0.025, 0.15]) * (rng.random() < 0.35)
    return [
        Posed(view, pose)
        for cloud, pose in scattered_scans(spec, SCANS_PER_WORLD)
        if (view := view_of(_worsened(cloud, noise, rng), config))
    ]


def simulated_split(
    worlds: int, scenes: str | None, config: ModelConfig, share: slice, progress: Progress
) -> Split:
    """This process's `share` of the worlds. Validation has worlds of its own."""
    training = range(worlds)[share] or range(worlds)
    held_out = range(worlds, worlds + 1 + worlds // WORLDS_PER_VALIDATION_WORLD)[share]
    split = Split([], [])
    for done, world in enumerate([*training, *held_out], 1):
        if config.general:
            pairs = scene_pairs(FIRST_TRAINING_SEED + world, config, scenes == "parts")
        else:
            span = PAIR_DISTANCE if world in held_out else TRAINING_SPAN
            pairs = pairs_within(world_scans(world, config), span)
        if world in held_out:
            split.validation.extend(pairs[::4])
        else:
            split.training.extend(pairs)
        progress(done / (len(training) + len(held_out)))
    return split
