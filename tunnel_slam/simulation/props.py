"""Things to fill a scene with: plain solids, and furniture, trees and houses made of them."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from tunnel_slam.geometry import Array, apply, rigid, yaw_rotation
from tunnel_slam.simulation.world import Material, Mesh


def standing(x: float, y: float, z: float = 0.0, yaw: float = 0.0) -> Array:
    return rigid(yaw_rotation(yaw), (x, y, z))


class Props:
    """Each is added at a `frame`: the middle of its base, with z up and its back towards -y."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.mesh = rng, Mesh()

    def any(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def any_turn(self) -> Array:
        return Rotation.from_quat(self.rng.normal(size=4)).as_matrix()

    def box(self, frame: Array, size: ArrayLike, base: ArrayLike = (0, 0, 0)) -> None:
        sides = np.asarray(size, float)
        centre = apply(frame, np.add(base, [0, 0, sides[2] / 2]))
        self.mesh.add_box(centre, sides, frame[:3, :3], Material.FIXTURE)

    def rings(self, frame: Array, rings: Array) -> None:
        self.mesh.add_tube(apply(frame, rings), np.full(rings.shape[1], Material.FIXTURE))

    def turned(self, frame: Array, radii: ArrayLike, height: float) -> None:
        """A solid of revolution through evenly spaced radii."""
        profile = np.pad(np.asarray(radii, float), 1)[:, None]
        heights = np.pad(np.linspace(0, height, len(profile) - 2), 1, "edge")[:, None]
        angles = np.arange(16) * np.pi / 8
        x, y = profile * np.cos(angles), profile * np.sin(angles)
        self.rings(frame, np.dstack([x, y, heights + 0 * x]))

    def waves(self, points: Array, length: float) -> Array:
        """A smooth random field of about unit size."""
        numbers = self.rng.normal(0, 2 * np.pi / length, (points.shape[-1], 8))
        return np.sin(points @ numbers + self.rng.uniform(0, 2 * np.pi, 8)).sum(-1) / 2

    def lump(self, frame: Array, size: ArrayLike, roughness: float, detail: int = 12) -> None:
        """A dented solid between an ellipsoid and a box, about the frame's origin."""
        up, around = np.meshgrid(
            np.linspace(-np.pi / 2, np.pi / 2, detail),
            np.arange(2 * detail) * np.pi / detail,
            indexing="ij",
        )
        unit = np.dstack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
        dents = self.waves(unit, 4) + 0.35 * self.waves(unit, 1.3) + 0.1 * self.waves(unit, 0.5)
        squareness = int(self.rng.choice([2, 2, 5]))
        radii = np.exp(roughness * dents) / np.linalg.norm(unit, squareness, axis=2)
        self.rings(frame, unit * radii[..., None] * np.asarray(size) / 2)

    def sheet(self, frame: Array, grid: Array) -> None:
        index = np.arange(grid.shape[0] * grid.shape[1]).reshape(grid.shape[:2])
        quads = np.dstack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]])
        self.mesh.add_quads(apply(frame, grid.reshape(-1, 3)), quads.reshape(-1, 4), Material.ROAD)

    def foliage(self, frame: Array, size: ArrayLike, leaf: float) -> None:
        """Loose leaves, which beams partly pass through."""
        count = int(min(np.asarray(size).prod() ** (2 / 3) / leaf**2 * self.any(0.3, 1.5), 500)) + 5
        spots = self.rng.normal(size=(count, 3))
        spots *= (self.rng.random(count) ** 0.3 / np.linalg.norm(spots, axis=1))[:, None]
        corners = (spots * np.asarray(size) / 2)[:, None] + self.rng.normal(
            0, leaf / 2, (count, 4, 3)
        )
        quads = np.arange(4 * count).reshape(-1, 4)
        self.mesh.add_quads(apply(frame, corners.reshape(-1, 3)), quads, Material.FIXTURE)

    def clutter(self, frame: Array, size: float) -> None:
        sides = size * self.rng.uniform(0.3, 1, 3)
        frame, kind = frame @ standing(0, 0, 0, self.any(0, 7)), self.rng.integers(7)
        if kind < 3:
            self.box(frame, sides)
        elif kind < 5:
            self.turned(frame, sides[0] * self.rng.uniform(0.15, 0.5, kind * 2 - 4), 1.3 * sides[2])
        elif kind < 6:
            self.lump(frame @ standing(0, 0, sides[2] / 2), sides, 0.15)
        else:
            self.foliage(frame @ standing(0, 0, sides[2]), 1.5 * sides, size / 7)

    def _strew(self, frame: Array, width: float, depth: float, height: float, most: int) -> None:
        for x, y in self.rng.uniform(-0.4, 0.4, (self.rng.integers(most + 1), 2)):
            self.clutter(frame @ standing(x * width, y * depth, height), self.any(0.12, 0.5))

    def _legged(self, frame: Array, width: float, depth: float, height: float) -> None:
        self.box(frame, (width, depth, 0.05), (0, 0, height - 0.05))
        for x, y in np.ndindex(2, 2):
            self.box(
                frame, (0.05, 0.05, height), ((x - 0.5) * width * 0.9, (y - 0.5) * depth * 0.9, 0)
            )

    def furniture(self, frame: Array) -> None:
        width, depth, kind = self.any(0.6, 2.0), self.any(0.35, 0.9), self.rng.integers(7)
        if kind == 0:  # a table
            self._legged(frame, width, depth + 0.2, 0.75)
            self._strew(frame, width, depth, 0.75, 5)
        elif kind == 1:  # a chair
            frame = frame @ standing(0, 0, 0, self.any(0, 7))
            self._legged(frame, 0.45, 0.45, 0.45)
            self.box(frame, (0.45, 0.05, self.any(0.2, 0.5)), (0, -0.22, self.any(0.45, 0.65)))
        elif kind == 2:  # a cupboard
            self.box(frame, (width, 0.7 * depth, height := self.any(0.5, 2.1)))
            self._strew(frame, width, 0.7 * depth, height, 4)
        elif kind == 3:  # shelves
            levels = np.arange(0.1, self.any(0.9, 2.2), self.any(0.3, 0.5))
            for side in (-0.5, 0.5):
                self.box(frame, (0.03, 0.35, levels[-1]), (side * width, 0, 0))
            for level in levels:
                self.box(frame, (width, 0.35, 0.03), (0, 0, level))
                self._strew(frame, width, 0.1, level, 2)
        elif kind == 4:  # a sofa, or a bed
            depth += self.any(0.2, 1.0)
            self.lump(frame @ standing(0, 0, 0.22), (width, depth, 0.55), 0.03)
            self.lump(frame @ standing(0, -depth / 2, 0.5), (width, 0.3, 0.9), 0.03)
            self._strew(frame, width, depth, 0.45, 2)
        else:
            self.clutter(frame, self.any(0.3, 1.2))

    def tree(self, frame: Array) -> None:
        height, trunk = self.any(3, 14), self.any(0.08, 0.35)
        self.turned(frame @ standing(0, 0, -1), [trunk, 0.6 * trunk], 0.7 * height + 1)
        crown = np.array([1, 1, 0]) * self.any(0.35, 0.8) * height + [
            0,
            0,
            self.any(0.5, 0.8) * height,
        ]
        self.foliage(frame @ standing(0, 0, height - crown[2] / 2), crown, self.any(0.4, 0.8))

    def street_thing(self, frame: Array) -> None:
        kind = self.rng.integers(6)
        if kind == 0:  # a lamp or a sign
            self.turned(frame, [0.1, 0.07], height := self.any(2, 9))
            self.box(frame, self.rng.uniform(0.1, 1.0, 3), (0, 0, height))
        elif kind == 1:  # a car
            self.box(frame, (self.any(3.8, 5.5), 1.8, 0.75), (0, 0, 0.2))
            self.lump(frame @ standing(-0.3, 0, 1.0), (3.0, 1.7, self.any(1, 2)), 0.02)
        elif kind == 2:  # a bush
            self.foliage(frame @ standing(0, 0, 0.5), self.rng.uniform(1, [6, 3, 3]), 0.4)
        elif kind == 3:  # a low wall or a fence
            self.box(frame, (self.any(3, 20), self.any(0.1, 0.6), self.any(1.4, 3)), (0, 0, -1))
        else:
            self.clutter(frame, self.any(0.7, 3))

    def house(self, frame: Array, width: float, depth: float, height: float) -> None:
        """A block with piers and ledges round its windows, and perhaps a roof and a tower."""
        self.box(frame, (width, depth, height + 4), (0, 0, -4))
        bay, relief = self.any(2, 6), self.any(0.1, 1.2)
        for turn in range(4 if self.rng.random() < 0.7 else 0):
            length, across = (depth, width) if turn % 2 else (width, depth)
            face = frame @ standing(0, 0, 0, turn * np.pi / 2) @ standing(0, across / 2)
            for x in np.arange(-length / 2, length / 2, bay):
                if self.rng.random() < 0.85:
                    self.box(face, (0.3 * bay, relief, height + 4), (x, 0, -4))
            for z in np.arange(3, height, self.any(3, 6)):
                self.box(face, (length, 1.3 * relief, 0.6), (0, 0, z))
            if self.rng.random() < 0.5:
                self.box(face, self.rng.uniform(2, 6, 3), (self.any(-0.4, 0.4) * length, 0, -1))
        if self.rng.random() < 0.4:
            eaves = (
                np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * [width, depth, 0] / 2
            )
            ridge = eaves * [self.any(0.3, 1), 0, 0] + [0, 0, self.any(0.2, 0.5) * depth]
            self.rings(frame @ standing(0, 0, height), np.array([1.1 * eaves, ridge]))
        if self.rng.random() < 0.2:
            radii = self.any(1.5, 4) * np.array([1, 1, 1, 1, 0.2])
            self.turned(frame @ standing(width / 2, depth / 2, -2), radii, 1.6 * height)
