"""What spoils real recordings, above all the things that move with a sensor."""

from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array, from_vector


@dataclass(frozen=True)
class Nuisances:
    dust: float = 0.0  # share of the beams that return from the air
    lens_dirt: bool = False
    window_dirt: bool = False  # on the LiDAR; as sharp as stains, which real dirt is not
    glare: bool = False  # a hard, ringed headlight spot; exposure jumps; dark and saturated spells
    camera_delay: float = 0.0  # seconds from exposure to stamp; it jitters by a twentieth
    camera_turn: float = 0.0  # radians by which the stated mounting is wrong
    camera_shift: float = 0.0  # metres, likewise
    wheel_slip: bool = False

    def mounting_error(self, rng: np.random.Generator) -> Array:
        directions = rng.normal(size=(2, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return from_vector((directions * [[self.camera_turn], [self.camera_shift]]).ravel())


def specks(rng: np.random.Generator, shape: tuple[int, int], count: int, size: float) -> Array:
    """The light that passes a dirty window. `size` is a speck's radius in pixels."""
    clear = np.ones(shape, np.float32)
    for _ in range(count):
        centre = tuple(rng.integers(shape[::-1]).tolist())
        axes = tuple(np.ceil(size * rng.uniform(0.3, 1.7, 2)).astype(int).tolist())
        cv2.ellipse(clear, centre, axes, rng.uniform(0, 180), 0, 360, rng.uniform(0.4, 0.9), -1)
    return cv2.GaussianBlur(clear, (0, 0), 0.25 * size)
