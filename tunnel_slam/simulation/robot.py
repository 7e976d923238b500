"""The robot: where its sensors sit, and what travels with it in their view."""

import numpy as np

from tunnel_slam.geometry import Array, from_quaternion, invert, rigid, rotation_exp, yaw_rotation
from tunnel_slam.simulation.world import Material, Mesh, RayCaster

COMPANIONS = {"person": (0.3, 0.5, 1.75), "vehicle": (4.0, 1.7, 1.5)}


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
        self._boxes = [
            ((-0.35, 0.1, height), (0.05, 0.05, 0.85)),  # the prism's mast
            ((0.0, 0.0, height - 0.5), (0.9, 0.6, 0.15)),  # the deck
        ]
        if companion:
            size = COMPANIONS[companion]
            ahead = size[0] / 2 + rng.uniform(2.0, 4.0)
            self._boxes.append(((ahead, rng.uniform(-1.0, 1.0), size[2] / 2), size))

    def carried(self, base_from_frame: Array) -> RayCaster:
        """The robot's body and its companion, in a sensor's frame."""
        frame_from_base, mesh = invert(base_from_frame), Mesh()
        for centre, size in self._boxes:
            pose = frame_from_base @ rigid(None, centre)
            mesh.add_box(pose[:3, 3], np.array(size), pose[:3, :3], Material.MOVER)
        return RayCaster(mesh)
