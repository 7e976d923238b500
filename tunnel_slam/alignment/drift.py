"""Foresees a scan's correction from those of the scans before and after it."""

from collections import deque

import numpy as np

from tunnel_slam.alignment.placing import Attempt, RoughScan
from tunnel_slam.geometry import Array, from_vector, rotation_log, to_vector

WINDOWS = (1, 2, 3, 9, 63)  # scans whose median is taken
WORST_MISS = 1.5  # metres; a scan's own blunder says nothing of the windows
MEMORY = 0.95
TYPICAL_SHIFT = 0.4  # metres
LEVER = 15.0  # metres at which a turn is compared with a shift


class Drift:
    """If the pre-alignment drifts, the nearest scan knows best; if each scan has its own error, the
    median of many does. The window that has foreseen best of late is used.
    """

    def __init__(self, count: int) -> None:
        self._corrections = np.zeros((count, 3, 4))
        self._turns = np.zeros((count, 3))
        self._known = np.zeros(count, bool)
        self._misses = np.zeros(len(WINDOWS))
        self._shifts = deque([TYPICAL_SHIFT], 32)  # by which the foresight missed of late

    @property
    def spread(self) -> float:
        """A generous guess at the foresight's error along any one direction."""
        return 1.5 * max(float(np.median(self._shifts)), TYPICAL_SHIFT)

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
        between = np.average(vectors[:2], 0, weights[:2])
        return np.array([between if n == 2 else np.median(vectors[:n], 0) for n in WINDOWS])

    def foresee(self, scan: RoughScan) -> Array:
        return from_vector(self._foresights(scan.index, scan.middle)[self._misses.argmin()])

    def rate(self, found: Attempt) -> None:
        """Score the windows by a pose that is not kept yet."""
        misses = self._foresights(found.scan.index, found.scan.middle) - to_vector(found.pose)
        self._shifts.append(float(np.linalg.norm(misses[self._misses.argmin(), 3:])))
        self._misses *= MEMORY
        self._misses += np.linalg.norm(misses * np.repeat([LEVER, 1], 3), axis=1).clip(
            max=WORST_MISS
        )

    def keep(self, found: Attempt) -> None:
        index = found.scan.index
        self._corrections[index], self._known[index] = found.correction[:3], True
        self._turns[index] = rotation_log(found.pose)
