"""Stains: solid noise, fixed to the world."""

import math
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel


@kernel
def _lattice(x: int, y: int, z: int, seed: int) -> float:
    mixed = (x * 73856093 + y * 19349663 + z * 83492791 + seed) & 0xFFFFFFFF
    mixed = ((mixed ^ (mixed >> 15)) * 0x2C1B3C6D) & 0xFFFFFFFF
    mixed = ((mixed ^ (mixed >> 12)) * 0x297A2D39) & 0xFFFFFFFF
    return (mixed >> 8) / 8388608.0 - 1.0


@kernel
def _add_octave(total: Array, cells: Array, frequency: float, gains: Array, seed: int) -> None:
    for i in range(len(total)):
        if gains[i] <= 0:
            continue
        x, y, z = cells[i, 0] * frequency, cells[i, 1] * frequency, cells[i, 2] * frequency
        a, b, c = math.floor(x), math.floor(y), math.floor(z)
        x, y, z = x - a, y - b, z - c
        x, y, z = x * x * (3 - 2 * x), y * y * (3 - 2 * y), z * z * (3 - 2 * z)
        value = 0.0
        for corner in range(8):
            u, v, w = corner & 1, (corner >> 1) & 1, corner >> 2
            weight = (x if u else 1 - x) * (y if v else 1 - y) * (z if w else 1 - z)
            value += weight * _lattice(a + u, b + v, c + w, seed)
        total[i] += gains[i] * value


@dataclass(frozen=True)
class Texture:
    strength: float = 0.0  # RMS of the logarithm of the albedo
    size: float = 1.0  # metres, of the largest blotches
    octaves: int = 4
    persistence: float = 0.6  # amplitude of each octave over the one before
    streak: float = 1.0  # vertical stretch: water runs down
    threshold: float | None = None  # if set, only noise above it shows, as sharp-edged patches
    seed: int = 0

    @classmethod
    def random(cls, rng: np.random.Generator, strength: float, octaves: int) -> "Texture":
        return cls(
            strength=strength,
            size=float(np.exp(rng.uniform(np.log(0.35), np.log(2.5)))),
            octaves=octaves,
            persistence=rng.uniform(0.5, 0.9),
            streak=float(rng.choice([1.0, 1.0, rng.uniform(1.5, 4.0)])),
            threshold=rng.uniform(0.0, 1.2) if rng.random() < 0.3 else None,
            seed=int(rng.integers(2**31)),
        )

    def at(self, points: Array, footprint: Array | None = None) -> Array:
        """The value at N x 3 world points, without the detail finer than each one's footprint."""
        total = np.zeros(len(points))
        if self.strength == 0:
            return total
        # A skewed lattice keeps the noise's cells from lining up with the tunnel.
        skewed = np.array([[0.8, 0.6, 0.13], [-0.6, 0.8, 0.21], [0.0, 0.0, 0.97]])
        cells = points @ (skewed / [[1.0], [1.0], [self.streak]] / self.size)
        amplitudes = self.persistence ** np.arange(self.octaves)
        amplitudes /= 0.37 * np.linalg.norm(amplitudes)
        for octave, amplitude in enumerate(amplitudes):
            frequency = 2.1**octave
            gains = np.full(len(points), amplitude)
            if footprint is not None:
                gains *= np.clip(2 - 2 * frequency / self.size * footprint, 0, 1)
            _add_octave(total, cells, frequency, gains, self.seed + 7919 * octave)
        if self.threshold is not None:
            total = -1.2 * (1 + np.tanh(3 * (total - self.threshold)))
        return self.strength * total
