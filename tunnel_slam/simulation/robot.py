"""The robot: where its sensors sit, and what travels with it in their view."""

from dataclasses import replace

import numpy as np

from tunnel_slam.geometry import Array, apply, from_quaternion, rigid, rotation_exp, yaw_rotation
from tunnel_slam.simulation.texture import Texture
from tunnel_slam.simulation.world import Hits, Material, Mesh, RayCaster, nearer

COMPANIONS = {"person": (0.3, 0.5, 1.75), "vehicle": (4.0, 1.7, 1.5)}
CLOTHING = Texture(0.7, size=0.2, octaves=2, threshold=0.0)
SWAY = np.array([0.3, 0.1, 0.0])  # metres by which a companion gains and loses ground


def _boxes(*boxes: tuple[tuple[float, ...], tuple[float, ...]]) -> RayCaster:
    mesh = Mesh()
    for centre, size in boxes:
        mesh.add_box(np.array(centre), np.array(size), np.eye(3), Material.MOVER)
    return RayCaster(mesh)


class Robot:
    """Mountings as the Ouster driver and REP-103 define them, with random height and tilt."""

    def __init__(self, rng: np.random.Generator, companion: str | None = None) -> None:
        height = rng.uniform(0.6, 1.7)
        tilt = rotation_exp(np.append(rng.normal(0, 0.03, 2), 0.0))
        self.base_from_sensor = rigid(tilt, (rng.uniform(0.0, 0.3), 0.0, height))
        self.sensor_from_lidar = rigid(yaw_rotation(np.pi), (0.0, 0.0, 0.03618))
        self.sensor_from_imu = rigid(None, (0.006253, -0.011775, 0.007645))
        optical = from_quaternion((-0.5, 0.5, -0.5, 0.5))
        aim = rotation_exp(rng.normal(0, 0.02, 3))
        self.base_from_camera = rigid(aim @ optical, (0.5, rng.uniform(-0.1, 0.1), height - 0.2))
        self.base_from_prism = rigid(None, (-0.35, 0.1, height + 0.45))
        self.base_from_lidar = self.base_from_sensor @ self.sensor_from_lidar
        self._body = _boxes(
            ((-0.35, 0.1, height), (0.05, 0.05, 0.85)),  # the prism's mast
            ((0.0, 0.0, height - 0.5), (0.9, 0.6, 0.15)),  # the deck
        )
        self.companion = None
        if companion:
            size = COMPANIONS[companion]
            ahead = size[0] / 2 + rng.uniform(2.0, 4.0)
            self.companion = _boxes(((ahead, rng.uniform(-1.0, 1.0), size[2] / 2), size))

    def carried(
        self, base_from_sensor: Array, beams: tuple[Array, Array], time: float | None = None
    ) -> Hits:
        """Where a sensor's beams meet the robot's body and its companion.

        Given the `time` of a drive, the companion sways and wears a pattern.
        """
        origins = apply(base_from_sensor, beams[0])
        directions = beams[1] @ base_from_sensor[:3, :3].T
        body = self._body.cast(origins, directions)
        if self.companion is None:
            return body
        if time is None:
            return nearer(body, self.companion.cast(origins, directions))
        sway = SWAY * np.sin(np.array([0.7, 1.9, 0.0]) * time)
        hits = self.companion.cast(origins - sway, directions)
        pattern, met = np.zeros(len(directions)), np.isfinite(hits.distance)
        pattern[met] = 1.5 + CLOTHING.at(hits.points[met])  # high-visibility cloth or paint
        return nearer(body, replace(hits, pattern=pattern))
