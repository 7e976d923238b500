"""Poses that would fit as well as a given one, if the scene were symmetric or repeated itself."""

import numpy as np

from tunnel_slam.geometry import Array, rigid, rotation_exp
from tunnel_slam.tracking.surfels import NORMAL, Frame

BINS = 512
LIKENESS = 0.4  # of the cross walls with themselves, one period on


def half_turn(axis: Array, through: Array) -> Array:
    return rigid(None, through) @ rigid(rotation_exp(np.pi * axis)) @ rigid(None, -through)


def _period(frame: Frame, axis: Array, low: float, high: float) -> float | None:
    """The distance at which the surfaces that face this axis best repeat."""
    facing = frame.surfels[np.abs(frame.surfels[:, NORMAL : NORMAL + 3] @ axis) > 0.7, :3] @ axis
    step = max((high - low) / BINS, frame.spacing)
    counts = np.histogram(facing, np.arange(low, high + 2 * step, step))[0].astype(float)
    counts = np.convolve(np.sqrt(counts) - np.sqrt(counts).mean(), [1, 2, 1])
    likeness = np.correlate(counts, counts, "full")[len(counts) - 1 :]
    tops = likeness[1:-1] > np.maximum(likeness[:-2], likeness[2:]).clip(LIKENESS * likeness[0])
    peaks = np.flatnonzero(tops) + 1
    return float(step * peaks[np.argmax(likeness[peaks])]) if len(peaks) else None


def look_alikes(target: Frame, transform: Array) -> list[Array]:
    """target_from_source turned round about each main axis, and slid by a period of the longest."""
    points = target.samples[:, :3].astype(float)
    axes = np.linalg.eigh(np.cov(points.T))[1].T
    low, high = np.quantile(points @ axes.T, [0.02, 0.98], axis=0)
    moves = [half_turn(axis, (low + high) / 2 @ axes) for axis in axes]
    if period := _period(target, axes[2], low[2], high[2]):
        moves += [rigid(None, sign * period * axes[2]) for sign in (-1, 1)]
    return [move @ transform for move in moves]
