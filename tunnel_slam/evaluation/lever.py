"""Fits those parts of an unknown lever arm that the robot's turning reveals."""

import numpy as np

from tunnel_slam.evaluation.strides import FEWEST_STRIDES, Strides, Track
from tunnel_slam.geometry import Array

LEAST_TURN = 0.05  # radians a stride; less is too near to the errors of an estimate's attitude
WORST_SIGMA, LONGEST_ARM = 0.02, 5.0  # metres
NUDGE = 0.05  # seconds
GAIN = 4.0  # times by which the fit must lessen the strides' squared errors


def _solved(design: Array, misses: Array) -> tuple[Array, float]:
    solution = np.linalg.lstsq(design, misses, rcond=1e-6)[0]
    return solution, float(np.mean(np.square(misses - design @ solution)))


def fit_lever_arm(times: Array, poses: Array, truth: Track, offset: float) -> tuple[Array, str]:
    """The arm, zero where not revealed, and the axes that are, such as "xy".

    Only strides count, and errors of scale, heading and clock are fitted beside the arm, so
    that it cannot absorb drift.
    """
    columns = Track(times, poses[:, :3].reshape(-1, 12))
    strides, arm = Strides.of(truth, *(times[[0, -1]] + offset)), np.zeros(3)
    for _ in range(8):
        changes, each_known = strides.along(columns, offset + np.array([0.0, -NUDGE, NUDGE]))
        known = np.flatnonzero(each_known.all(0))
        if len(known) < FEWEST_STRIDES or truth.sparse:
            return np.zeros(3), ""
        changes, true = changes[:, known].reshape(3, -1, 3, 4), strides.true[known]
        turns, (moves, early, late) = changes[0, ..., :3], changes @ [*arm, 1]
        others = [moves, (late - early) / (2 * NUDGE), *np.cross(np.eye(3)[:, None], moves)]
        design = np.dstack([turns, *others]).reshape(-1, 8)
        left, _, right = np.linalg.svd(true.T @ moves)
        misses = (true @ left @ right - moves + turns @ arm).ravel()
        solution, variance = _solved(design, misses)
        arm, offset = (
            solution[:3].clip(-LONGEST_ARM, LONGEST_ARM),
            offset + solution[4].clip(-0.2, 0.2),
        )
    # Strides overlap, so only one a second is a measurement of its own.
    overlap = max(1.0, len(true) / np.ptp(strides.ends[known]))
    information = design.T @ design / (overlap * variance + 1e-12) + np.eye(8) / LONGEST_ARM**2
    revealed = np.sqrt(np.abs(np.diag(np.linalg.pinv(information))[:3])) < WORST_SIGMA
    revealed &= np.sqrt(np.square(turns).sum(1).mean(0)) > LEAST_TURN
    bare = float(strides.misfit(Track(times, poses[:, :3, 3]), np.array([offset]), True)[0][0]) / 3
    if bare < GAIN * variance + 1e-6 or np.abs(arm).max() == LONGEST_ARM:
        return np.zeros(3), ""
    return arm * revealed, "".join(np.array([*"xyz"])[revealed])
