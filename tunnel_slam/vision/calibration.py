"""The camera's clock offset and the error of its mounting, learnt on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from tunnel_slam.geometry import Array, adjoint, from_vector, invert
from tunnel_slam.sensors import SECOND_NS
from tunnel_slam.tracking.deskew import SweepMotion

FIRST_SIGMAS = np.array([0.015] * 3 + [0.015] * 3 + [0.05])  # radians, metres, seconds
WANDER = 0.01 * FIRST_SIGMAS  # an anchor; it also keeps early errors from lasting
JITTERS = (0.0005, 0.003, 0.02)  # seconds: the least, until measured, and the most
LIMITS = np.array([0.1] * 3 + [0.15] * 3 + [0.3])
FEWEST_FITS, BORNE_OUT = 7, 12  # images
GOOD_FIT, RIGHT_FIT = 0.85, 0.9


@dataclass(frozen=True)
class Calibration:
    """`values`: the turn and shift from the stated to the true camera, and the stamps' delay."""

    values: Array = field(default_factory=lambda: np.zeros(7))
    covariance: Array = field(default_factory=lambda: np.diag(FIRST_SIGMAS**2))

    @property
    def delay(self) -> float:
        return float(self.values[6])

    @property
    def exhausted(self) -> bool:
        """The turn is beyond what is learnt."""
        return bool((np.abs(self.values[:3]) >= LIMITS[:3]).any())

    def aged(self) -> "Calibration":
        return Calibration(self.values.clip(-LIMITS, LIMITS), self.covariance + np.diag(WANDER**2))


class MountingFit:
    """The share of the moving features that each image's result explains; 0 if it gave none."""

    def __init__(self) -> None:
        self._shares: list[float] = []
        self._borne_out = False

    def attempt(self) -> None:
        recent = self._shares = self._shares[-BORNE_OUT:]
        self._borne_out |= len(recent) == BORNE_OUT and fmean(recent) > GOOD_FIT
        recent.append(0.0)

    def amend(self, share: float | None) -> None:
        """The last attempt's. None: the view stood, which any mounting explains."""
        self._shares[-1:] = [] if share is None else [share]

    @property
    def misfit(self) -> float:
        """How far recent results fall short of a right mounting's, until it is borne out."""
        recent = [share for share in self._shares if share][-FEWEST_FITS:]
        return 0.0 if self._borne_out or not recent else max(RIGHT_FIT - fmean(recent), 0.0)

    def strains(self, learnt: Calibration) -> bool:
        """The mounting's error has grown unlikely, and has never explained the features."""
        recent, turn = self._shares[-FEWEST_FITS:], np.linalg.norm(learnt.values[:3])
        tried = len(recent) == FEWEST_FITS and not self._borne_out
        return bool(tried and turn > 3 * FIRST_SIGMAS[0] and fmean(recent) < GOOD_FIT)


def jitter_of(stamps_ns: Sequence[int]) -> float:
    """A camera runs evenly, so how its stamps do not is their error. Lost images do not count."""
    if len(stamps_ns) < 8:
        return JITTERS[1]
    changes = np.sort(np.abs(np.diff(stamps_ns, 2))) / SECOND_NS
    return float(np.clip(0.45 * changes[3 * len(changes) // 4], JITTERS[0], JITTERS[2]))


@dataclass(frozen=True)
class Exposure:
    """When an image was stamped within a sweep."""

    motion: SweepMotion
    offset: float  # seconds from the sweep's middle
    lidar_from_camera: Array  # as stated
    jitter: float  # one sigma of a stamp, in seconds

    def pose(self, values: Array, jitter: float = 0.0) -> Array:
        """The camera in the frame of the sweep's middle, given a calibration's values."""
        then = self.motion.at(self.offset - values[6] - jitter)
        return then @ self.lidar_from_camera @ from_vector(values[:6])

    def slopes(self, values: Array) -> Array:
        """6 x 7: how the camera moves, in its own frame, with each value."""
        twist = adjoint(invert(self.lidar_from_camera)) @ self.motion.twist(self.offset - values[6])
        return np.column_stack([np.eye(6), -twist])
