"""How much the odometry may have drifted over each step, for the graphs that correct it."""

import numpy as np

from tunnel_slam.geometry import Array, along_axis
from tunnel_slam.tracking.solver import Alignment

# Metres of error a metre, one sigma. They add up linearly, as errors of scale and heading do.
IN_TUNNEL, IN_THE_OPEN = 0.0015, 0.006
LOST = (0.05, 1.0)  # radians and metres a scan
RECOVERED = 4.0  # times the sigmas
LEAST_SIGMAS = np.repeat([1e-5, 1e-4], 3)


class Drift:
    def __init__(self) -> None:
        self.doubts = [0.0]  # metres since the start, a scan each
        self._driven = [0.0]
        self._sums = [np.zeros((6, 6))]

    def add(self, way: float, found: Alignment | None, recovered: bool, blind: float) -> None:
        """A step of `way` metres. `blind` is its sigma along the axis, if nothing held that."""
        if found is None:
            covariance, doubt = np.diag(np.repeat(LOST, 3) ** 2), LOST[1]
        else:
            # Whatever the axis, the middle one of three variances is that of a held direction.
            blocks = found.covariance[:3, :3], found.covariance[3:, 3:]
            variances = np.repeat([np.linalg.eigvalsh(block)[1] for block in blocks], 3)
            share = min(way / max(float(np.linalg.norm(found.transform[:3, 3])), 0.1), 1.0)
            covariance = np.diag(variances * share * (RECOVERED**2 if recovered else 1))
            rate = IN_TUNNEL if found.free_axis else IN_THE_OPEN
            covariance += along_axis(found.axis, found.free_axis * rate**2 * way + blind**2)
            doubt = rate * way + blind
        self._sums.append(self._sums[-1] + covariance + np.diag(LEAST_SIGMAS**2))
        self._driven.append(self._driven[-1] + way)
        self.doubts.append(self.doubts[-1] + doubt)

    def covariance(self, earlier: int, later: int) -> Array:
        return self._sums[later] - self._sums[earlier] + 1e-12 * np.eye(6)

    def so_far(self, node: int) -> tuple[float, float]:
        """Metres driven, and metres of doubt."""
        return self._driven[node], self.doubts[node]
