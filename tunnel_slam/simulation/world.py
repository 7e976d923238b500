"""A world of triangles that rays can be cast into."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import product

import numpy as np
import open3d as o3d

from tunnel_slam.geometry import Array
from tunnel_slam.simulation.texture import Texture

JOINT_WIDTH = 0.12  # metres
MARK_ALBEDO = 1.5


class Material(IntEnum):
    LINING = 0
    ROAD = 1
    PAINT = 2
    FIXTURE = 3
    REFLECTOR = 4
    MOVER = 5  # whatever travels with the robot


_BOX_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_BOX_QUADS = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)


class Mesh:
    """Collects quadrilaterals, each with a material."""

    def __init__(self) -> None:
        self.vertices: list[Array] = []
        self.triangles: list[Array] = []
        self.materials: list[Array] = []
        self._count = 0

    def add_quads(self, vertices: Array, quads: Array, materials: Array | Material) -> None:
        self.vertices.append(vertices)
        self.triangles.append(quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3) + self._count)
        self.materials.append(np.repeat(np.broadcast_to(materials, len(quads)), 2))
        self._count += len(vertices)

    def add_box(self, centre: Array, size: Array, rotation: Array, material: Material) -> None:
        self.add_quads((_BOX_CORNERS * size) @ rotation.T + centre, _BOX_QUADS, material)

    def add_tube(self, rings: Array, materials: Array) -> None:
        """Join closed rings (count x corners x 3); `materials` has one entry a side."""
        index = np.arange(rings.shape[0] * rings.shape[1]).reshape(rings.shape[:2])
        beside = np.roll(index, -1, axis=1)
        quads = np.stack([index[:-1], beside[:-1], beside[1:], index[1:]], -1).reshape(-1, 4)
        self.add_quads(rings.reshape(-1, 3), quads, np.tile(materials, len(rings) - 1))


@dataclass(frozen=True)
class Hits:
    distance: Array  # infinite for a miss
    incidence: Array  # cosine
    material: Array
    points: Array
    pattern: Array | float = 0.0  # log albedo that a surface brings with it


def nearer(first: Hits, second: Hits) -> Hits:
    closer = second.distance < first.distance
    return Hits(
        np.where(closer, second.distance, first.distance),
        np.where(closer, second.incidence, first.incidence),
        np.where(closer, second.material, first.material),
        first.points,  # they only place stains, and what is carried has none
        np.where(closer, second.pattern, first.pattern),
    )


class RayCaster:
    def __init__(self, mesh: Mesh) -> None:
        self._scene = o3d.t.geometry.RaycastingScene()
        self._scene.add_triangles(
            np.concatenate(mesh.vertices).astype(np.float32),
            np.concatenate(mesh.triangles).astype(np.uint32),
        )
        self._materials = np.concatenate(mesh.materials).astype(np.uint8)

    def cast(self, origins: Array, directions: Array) -> Hits:
        rays = np.empty((len(directions), 6), np.float32)
        rays[:, :3], rays[:, 3:] = origins, directions
        answer = self._scene.cast_rays(o3d.core.Tensor.from_numpy(rays))
        distance = answer["t_hit"].numpy()
        triangle = np.minimum(answer["primitive_ids"].numpy(), len(self._materials) - 1)
        normals = answer["primitive_normals"].numpy()
        return Hits(
            distance,
            np.abs(np.einsum("ij,ij->i", normals, rays[:, 3:])),
            self._materials[triangle],
            origins + directions * np.minimum(distance, 1e3)[:, None],
        )


@dataclass(frozen=True)
class Finish:
    """How surfaces look to one sensor."""

    albedo: Array  # by material
    stains: Texture
    joint_spacing: float | None = None  # dark rings in the lining, exactly periodic in x
    blank: tuple[float, float] | None = None  # no stains between these x
    period: float | None = None  # of the stains, in x
    marks: tuple[tuple[Array, float], ...] = ()  # the centre and radius of each disc of paint

    @classmethod
    def random(cls, rng: np.random.Generator, strength: float, octaves: int) -> "Finish":
        lows, highs = [0.15, 0.08, 0.4, 0.1, 2.0, 0.1], [0.5, 0.3, 0.8, 0.7, 2.5, 0.5]
        return cls(rng.uniform(lows, highs), Texture.random(rng, strength, octaves))

    def at(self, hits: Hits, footprint: Array) -> Array:
        stained = hits.material <= Material.PAINT
        if self.blank:
            stained &= (hits.points[:, 0] < self.blank[0]) | (hits.points[:, 0] > self.blank[1])
        points = hits.points
        if self.period:
            points = np.column_stack([points[:, 0] % self.period, points[:, 1:]])
        shade = self.stains.at(points, footprint) * stained + hits.pattern
        if self.joint_spacing:
            on_joint = hits.points[:, 0] % self.joint_spacing < JOINT_WIDTH
            shade -= 0.6 * (on_joint & (hits.material == Material.LINING))
        albedo = self.albedo[hits.material] * np.exp(shade)
        for centre, radius in self.marks:
            painted = np.linalg.norm(hits.points - centre, axis=1) < radius
            albedo[painted & (hits.material == Material.LINING)] = MARK_ALBEDO
        return albedo


@dataclass(frozen=True)
class World:
    shape: RayCaster
    laser: Finish
    visible: Finish
