"""Foresees a scan's correction from those of the scans before and after it."""

import numpy as np

from tunnel_slam.alignment.placing import Attempt, RoughScan
from tunnel_slam.geometry import Array, from_vector, rotation_log, to_vector

WINDOWS = (1, 2, 8, 64)  # scans to average
LEVER = 15.0  # metres at which a turn is compared with a shift


class Drift:
    """If the pre-alignment drifts, the nearest scan knows best; if each scan has its own error, the
    mean of many does. The window that has foreseen best so far is used.
    """

    def __init__(self, count: int) -> None:
        self._corrections = np.zeros((count, 3, 4))
        self._turns = np.zeros((count, 3))
        self._known = np.zeros(count, bool)
        self._misses = np.zeros(len(WINDOWS))

    def _foresights(self, index: int, middle: Array) -> Array:
        """A pose vector for each window."""
        known = np.flatnonzero(self._known)
        if not len(known):
            return np.tile([0, 0, 0, *middle], (len(WINDOWS), 1))
        place, most = np.searchsorted(known, index), WINDOWS[-1]
        near = known[max(place - most, 0) : place + most]
        near = near[np.argsort(np.abs(near - index), kind="stable")]
        vectors = np.hstack([self._turns[near], self._corrections[near] @ [*middle, 1]])
        weights = 1 / np.maximum(np.abs(near - index), 0.5)  # between two scans, it interpolates
        return np.array(
            [np.average(vectors[:n], 0, weights[:n] if n == 2 else None) for n in WINDOWS]
        )

    def foresee(self, scan: RoughScan) -> Array:
        return from_vector(self._foresights(scan.index, scan.middle)[self._misses.argmin()])

    def rate(self, found: Attempt) -> None:
        """Score the windows by a pose that is not kept yet."""
        misses = self._foresights(found.scan.index, found.scan.middle) - to_vector(found.pose)
        self._misses += np.linalg.norm(misses * np.repeat([LEVER, 1], 3), axis=1)

    def keep(self, found: Attempt) -> None:
        index = found.scan.index
        self._corrections[index], self._known[index] = found.correction[:3], True
        self._turns[index] = rotation_log(found.pose)
