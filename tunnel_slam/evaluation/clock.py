"""Finds how late a station's clock is, from the motion."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.correlation import STEP, likely_offsets
from tunnel_slam.evaluation.strides import FEWEST_STRIDES, Strides, Track
from tunnel_slam.geometry import Array

LATENCY = 2.0  # seconds; an offset this near to the expected one needs less proof
FLOOR = 1e-6  # square metres; smaller misfits are all alike
# How many times worse the strides fit a second or two beside a proven offset.
MEAN_CONTRAST, TYPICAL_CONTRAST = 60.0, 6.0
BESIDE = np.array([0.0, -2.3, -1.2, 1.2, 2.3])
CALMEST = 0.6  # share of the moving strides
PARTLY = 0.3  # of the tolerable misfit, where only parts of the tracks overlap
AMPLE = 120.0  # seconds of overlap, which do not fit by chance
STRIDE_NOISE = 0.015  # share of a stride's length


@dataclass(frozen=True)
class _Candidate:
    offset: float
    misfit: float
    seconds: float  # of overlap
    whole: bool  # the overlap is most of the shorter track, and no sliver of the longer
    sharp: bool  # half a second more or less doubles the misfit
    proven: bool


def _least(estimate: Track, strides: Strides, around: float, reach: float, elastic: bool) -> float:
    best = round(around / STEP) * STEP
    for step, count in ((STEP, round(reach / STEP)), (0.01, 20), (0.0005, 20)):
        offsets = best + step * np.arange(-count, count + 1)
        misfits, counts = strides.misfit(estimate, offsets, elastic)
        if (enough := counts >= max(FEWEST_STRIDES, 0.6 * counts.max())).any():
            best = float(offsets[enough][np.argmin(misfits[enough])])
    return best


def _evidence(estimate: Track, strides: Strides, offsets: Array) -> tuple[bool, float]:
    """Whether the first offset fits far better than those beside it, and its misfit on the
    calm stretches, 1 being tolerable: another drive may start and stop alike, but not cruise so.
    """
    squares, known = strides.misses(estimate, offsets, elastic=True)
    lengths = np.square(strides.true).sum(1)
    moving = known & known[0] & (lengths > 0.04 * np.quantile(lengths[known[0]], 0.9))
    sides = [side for side in range(1, len(offsets)) if moving[side].sum() >= FEWEST_STRIDES / 2]
    if not sides:
        return False, 0.0

    def contrast(average: Callable[[Array], float]) -> float:
        ratios = np.zeros(len(offsets))
        for side in sides:
            here, there = squares[[0, side]][:, moving[side]]
            ratios[side] = average(there) / (average(here) + FLOOR)
        return float(ratios[1:].reshape(2, -1).max(1).min())  # the worse of earlier and later

    own = strides.along(estimate, offsets)[0]
    change = np.where(moving, np.square(own - own[0]).sum(2), np.inf)[sides].min(0)
    rows = np.flatnonzero(moving[sides].any(0))
    calm = rows[change[rows] <= np.quantile(change[rows], CALMEST)]
    allowed = np.median(change[calm]) + STRIDE_NOISE**2 * np.median(lengths[calm])
    stands_out = contrast(np.mean) > MEAN_CONTRAST or contrast(np.median) > TYPICAL_CONTRAST
    return stands_out, float(np.median(squares[0, calm]) / (allowed + FLOOR))


def _is_sharp(estimate: Track, strides: Strides, offset: float) -> bool:
    least, *flanks = strides.misfit(estimate, offset + np.array([0.0, -0.5, 0.5]))[0]
    return bool(min(flanks) > 2 * least + FLOOR)


def _candidate(estimate: Track, truth: Track, around: float, reach: float) -> _Candidate | None:
    strides = every_stride = Strides.of(truth, *(estimate.times[[0, -1]] + around))
    if len(strides.true) < FEWEST_STRIDES:
        return None
    offset = _least(estimate, strides, around, reach, elastic=False)
    if not (sharp := _is_sharp(estimate, strides, offset)):
        # A wild fix, a leap of the estimate or its error of scale may hide the offset.
        strides = strides.without_leaps(estimate, offset)
        offset = _least(estimate, strides, around, reach, elastic=True)
    if strides.along(estimate, np.array(offset))[1].sum() < FEWEST_STRIDES:
        return None
    seconds = estimate.at(truth.times - offset)[1].sum() * truth.interval
    stands_out, unlike = _evidence(estimate, strides, offset + BESIDE * max(1, truth.interval / 2))
    # The more ways two tracks can be laid side by side, the likelier one fits by chance.
    shorter, longer = sorted(len(track.times) * track.interval for track in (estimate, truth))
    whole = seconds > max(0.75 * shorter, min(0.1 * longer, AMPLE))
    proven = stands_out and unlike < (1.0 if whole else PARTLY)
    (misfit,), _ = (strides if proven else every_stride).misfit(estimate, np.array([offset]), True)
    return _Candidate(offset, misfit + FLOOR, seconds, whole, sharp and unlike < 1, proven)


def _rivals(one: _Candidate, other: _Candidate) -> bool:
    """`other` fits about as well as `one`, or better, over about as long a time."""
    return (
        other.misfit < (2.5 if one.whole else 6) * one.misfit and other.seconds > 0.6 * one.seconds
    )


def clock_offset(estimate: Track, truth: Track, expected: float = 0.0) -> float | None:
    """Seconds by which the truth's stamps are late; None if the motion does not reveal that."""
    near, reach = _candidate(estimate, truth, expected, LATENCY), max(0.5, truth.interval / 2)
    likely = likely_offsets(estimate, truth)
    others = list(filter(None, (_candidate(estimate, truth, at, reach) for at in likely)))
    least_seconds = 0.3 * near.seconds if near else 0.0
    proven = [other for other in others if other.proven and other.seconds > least_seconds]
    best = min(proven, key=lambda other: other.misfit / other.seconds**2, default=None)
    if best and not (near and _rivals(best, near)):
        rivals = [o for o in others if abs(o.offset - best.offset) > 2 * reach and _rivals(best, o)]
        if twin := next((rival for rival in rivals if rival.proven), None):
            raise InputError(
                f"the motion repeats, so the truth fits at clock offsets of both "
                f"{best.offset:.2f} and {twin.offset:.2f} s; choose with --clock-offset"
            )
        if best.whole or not rivals:
            return best.offset
    if not near or abs(near.offset - expected) > LATENCY:
        return best.offset if best and near and abs(best.offset - near.offset) < reach else None
    # Sparse truth is often taken at stops, where any offset of a second or so fits.
    return near.offset if (all if truth.sparse else any)([near.sharp, near.proven]) else None
