"""Tells a left-handed grid, such as Northing before Easting, from a right-handed one."""

from typing import NamedTuple

import numpy as np

from tunnel_slam.geometry import Array, apply, procrustes

SWAPPED = [1, 0, 2]
CLEARLY = 0.6  # of the other fit's errors
NOISE = 0.003  # metres
LEAST_BEND, PRECISE = 0.02, 0.1  # metres
LEVEL, UPRIGHT = np.cos(np.radians([5.0, 45.0]))


class _Fit(NamedTuple):
    upright: float  # the cosine between the two frames' z axes
    across: float  # RMS error across the track's long axis, along which an estimate drifts most
    locally: float  # RMS change of that error over a few fixes
    bend: float  # RMS distance of the truth from that axis

    @classmethod
    def of(cls, estimate: Array, truth: Array) -> "_Fit":
        grid_from_map, centred = procrustes(estimate, truth), truth - truth.mean(0)
        sideways = np.linalg.eigh(centred.T @ centred)[1][:, :2]
        errors, lag = (
            (apply(grid_from_map, estimate) - truth) @ sideways,
            min(len(truth) // 10 + 1, 6),
        )
        parts = errors, errors[lag:] - errors[:-lag], centred @ sideways
        return cls(grid_from_map[2, 2], *(np.sqrt(np.square(p).sum(1).mean()) for p in parts))

    def beats(self, other: "_Fit") -> bool:
        return self.across + NOISE < CLEARLY * other.across and self.locally < other.locally

    def equals(self, other: "_Fit") -> bool:
        """Or is better. Only a precise estimate gets the benefit of the doubt."""
        slack = NOISE + 0.05 * other.across if self.across < PRECISE else 0.0
        return self.across <= other.across + slack or self.locally < 0.8 * other.locally

    @property
    def holds_roll(self) -> bool:
        return self.bend > max(LEAST_BEND, 3 * self.across)


def is_mirrored(estimate: Array, truth: Array) -> bool | None:
    """None if the track does not show it, as a straight one does not."""
    plain, mirrored = _Fit.of(estimate, truth), _Fit.of(estimate, truth[:, SWAPPED])
    # Vertical drift can favour the wrong fit a little, but not fourfold.
    for verdict, fit, other in ((False, plain, mirrored), (True, mirrored, plain)):
        if fit.holds_roll and fit.across + NOISE < other.across / 4:
            return verdict
    if plain.holds_roll and plain.upright > UPRIGHT:
        return None if mirrored.beats(plain) else False
    # A flat track fits its mirror image upside down, but so does an estimate whose z is down.
    if mirrored.holds_roll and mirrored.upright > LEVEL and mirrored.equals(plain):
        return True
    if plain.holds_roll and plain.beats(mirrored):
        return False
    return True if mirrored.holds_roll and mirrored.beats(plain) else None


def has_sides(estimate: Array, truth: Array) -> bool:
    """The track bends enough to tell its left from its right."""
    return bool(_Fit.of(estimate, truth).holds_roll)
