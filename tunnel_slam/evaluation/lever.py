"""Fits those parts of an unknown lever arm that the robot's turning reveals."""

from typing import NamedTuple

import numpy as np

from tunnel_slam.evaluation.strides import FEWEST_STRIDES, Strides, Track
from tunnel_slam.geometry import Array

LEAST_TURN = 0.05  # radians a stride; less is too near to the errors of an estimate's attitude
WORST_SIGMA, LONGEST_ARM = 0.02, 5.0  # metres
NUDGE = 0.05  # seconds
GAIN = 4.0  # times by which the fit must lessen the strides' squared errors
STARTS = 0.5 * np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])  # a flat track has two fits


class _Fit(NamedTuple):
    variance: float
    arm: Array
    revealed: Array
    offset: float


def _fit(poses: Track, strides: Strides, arm: Array, offset: float) -> _Fit | None:
    """Errors of scale, clock and heading are fitted beside the arm, so that it absorbs none."""
    for _ in range(8):
        changes, each_known = strides.along(poses, offset + np.array([0.0, -NUDGE, NUDGE]))
        if len(known := np.flatnonzero(each_known.all(0))) < FEWEST_STRIDES:
            return None
        changes, true = changes[:, known].reshape(3, -1, 3, 4), strides.true[known]
        turns, (moves, early, late) = changes[0, ..., :3], changes @ [*arm, 1]
        others = [moves, (late - early) / (2 * NUDGE), *np.cross(np.eye(3)[:, None], moves)]
        design = np.dstack([turns, *others]).reshape(-1, 8)
        left, _, right = np.linalg.svd(true.T @ moves)
        misses = (true @ left @ right - moves + turns @ arm).ravel()
        solution = np.linalg.lstsq(design, misses, rcond=1e-6)[0]
        arm = solution[:3].clip(-LONGEST_ARM, LONGEST_ARM)
        offset += solution[4].clip(-0.2, 0.2)
    variance = float(np.mean(np.square(misses - design @ solution)))
    # Strides overlap, so only one a second is a measurement of its own.
    overlap = max(1.0, len(true) / np.ptp(strides.ends[known]))
    information = design.T @ design / (overlap * variance + 1e-12) + np.eye(8) / LONGEST_ARM**2
    sigmas = np.sqrt(np.abs(np.diag(np.linalg.pinv(information))[:3]))
    turned = np.sqrt(np.square(turns).sum(1).mean(0)) > LEAST_TURN
    return _Fit(variance, arm, turned & (sigmas < WORST_SIGMA), offset)


def fit_lever_arm(times: Array, poses: Array, truth: Track, offset: float) -> tuple[Array, str]:
    """The arm, zero where not revealed, and the axes that are, such as "xy"."""
    rows = Track(times, poses[:, :3].reshape(-1, 12))
    strides = Strides.of(truth, *(times[[0, -1]] + offset))
    fits = (_fit(rows, strides, arm, offset) for arm in STARTS if not truth.sparse)
    best = min(filter(None, fits), key=lambda fit: fit.variance, default=None)
    if best and np.abs(best.arm).max() < LONGEST_ARM:
        body = Track(times, poses[:, :3, 3])
        bare = strides.misfit(body, np.array([offset, best.offset]), elastic=True)[0].min() / 3
        if bare > GAIN * best.variance + 1e-6:
            return best.arm * best.revealed, "".join(np.array([*"xyz"])[best.revealed])
    return np.zeros(3), ""
