"""How much the odometry may have drifted over each step, for the graphs that correct it."""

import math

import numpy as np

from tunnel_slam.geometry import Array, along_axis, separation
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.tracking.tracker import Tracked

# Metres of error a metre, one sigma. They add up linearly, as errors of scale and heading do.
IN_TUNNEL, IN_THE_OPEN = 0.0015, 0.006
LASTING = 10.0  # metres over which an error along the axis keeps its sign
LOST = (0.05, 1.0)  # radians and metres a scan
RECOVERED = 4.0  # times the sigmas
LEAST_SIGMAS = np.repeat([1e-5, 1e-4], 3)


class Drift:
    def __init__(self) -> None:
        self._driven, self._doubts, self._sigma = [0.0], [0.0], 0.0
        self._sums = [np.zeros((6, 6))]
        # In the open, less is asked of a pose; these two count as if in a tunnel.
        self._lasting, self._scatter = [0.0], [0.0]

    def add(self, graph: Smoother, tracked: Tracked, information: float, spread: float) -> None:
        """The newest step: what the cues proved along the axis, and its prediction's sigma."""
        way, found = separation(graph.pose(len(graph) - 2), graph.newest.pose)[0], tracked.alignment
        rate = IN_TUNNEL if found and found.free_axis else IN_THE_OPEN
        if found is None:
            covariance, doubt, scatter = np.diag(np.repeat(LOST, 3) ** 2), LOST[1], 0.0
        else:
            # Whatever the axis, the middle one of three variances is that of a held direction.
            blocks = found.covariance[:3, :3], found.covariance[3:, 3:]
            variances = np.repeat([np.linalg.eigvalsh(block)[1] for block in blocks], 3)
            share = min(way / max(float(np.linalg.norm(found.transform[:3, 3])), 0.1), 1.0)
            covariance = np.diag(variances * share * (RECOVERED**2 if tracked.recovered else 1))
            # The graph knows of more, such as the doubt in the wheels' scale.
            sigma = math.sqrt(max(found.axis @ graph.covariance[3:, 3:] @ found.axis, 0.0))
            growth, self._sigma = (sigma - self._sigma) * found.free_axis, sigma
            doubt = max(rate * way, growth, 0.0 if information else spread)
            scatter = share / information if information else 0.0
            along = LASTING / max(way, 0.1) * doubt**2 + scatter
            covariance += along_axis(found.axis, found.free_axis * along)
        self._sums.append(self._sums[-1] + covariance + np.diag(LEAST_SIGMAS**2))
        self._driven.append(self._driven[-1] + way)
        self._doubts.append(self._doubts[-1] + doubt)
        self._lasting.append(self._lasting[-1] + doubt * IN_TUNNEL / rate)
        self._scatter.append(self._scatter[-1] + scatter * (IN_TUNNEL / rate) ** 2)

    def covariance(self, earlier: int, later: int) -> Array:
        return self._sums[later] - self._sums[earlier] + 1e-12 * np.eye(6)

    def so_far(self, node: int) -> tuple[float, float]:
        """Metres driven, and metres of doubt."""
        return self._driven[node], self._doubts[node]

    def variance(self, first: int, second: int) -> float:
        """Of the way between two scans."""
        lasting = self._lasting[first] - self._lasting[second]
        return lasting**2 + abs(self._scatter[first] - self._scatter[second])
