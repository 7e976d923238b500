"""The camera's clock offset and the error of its mounting, learnt on the way."""

from dataclasses import dataclass, field

import numpy as np

from tunnel_slam.geometry import Array, adjoint, from_vector, invert
from tunnel_slam.tracking.deskew import SweepMotion

FIRST_SIGMAS = np.array([0.015] * 3 + [0.015] * 3 + [0.05])  # radians, metres, seconds
WANDER = 0.01 * FIRST_SIGMAS  # an anchor; it also keeps early errors from lasting
LIMITS = np.array([0.1] * 3 + [0.15] * 3 + [0.3])


@dataclass(frozen=True)
class Calibration:
    """`values`: the turn and shift from the stated to the true camera, and the stamps' delay."""

    values: Array = field(default_factory=lambda: np.zeros(7))
    covariance: Array = field(default_factory=lambda: np.diag(FIRST_SIGMAS**2))

    @property
    def delay(self) -> float:
        return float(self.values[6])

    def aged(self) -> "Calibration":
        return Calibration(self.values.clip(-LIMITS, LIMITS), self.covariance + np.diag(WANDER**2))


@dataclass(frozen=True)
class Exposure:
    """When an image was stamped within a sweep."""

    motion: SweepMotion
    offset: float  # seconds from the sweep's middle
    lidar_from_camera: Array  # as stated

    def pose(self, values: Array, jitter: float = 0.0) -> Array:
        """The camera in the frame of the sweep's middle, given a calibration's values."""
        then = self.motion.at(self.offset - values[6] - jitter)
        return then @ self.lidar_from_camera @ from_vector(values[:6])

    def slopes(self, values: Array) -> Array:
        """6 x 7: how the camera moves, in its own frame, with each value."""
        twist = adjoint(invert(self.lidar_from_camera)) @ self.motion.twist(self.offset - values[6])
        return np.column_stack([np.eye(6), -twist])
