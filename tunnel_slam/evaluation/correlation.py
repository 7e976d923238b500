"""The few clock offsets, of all at which two tracks overlap, that are worth a closer look."""

from collections.abc import Iterator

import numpy as np
from numpy.fft import irfft, rfft

from tunnel_slam.evaluation.strides import FEWEST_STRIDES, STRIDE, Strides, Track
from tunnel_slam.geometry import Array

STEP = 0.1  # seconds
MOST_SAMPLES, MOST_SPARSE_OFFSETS = 500_000, 40_000
LONGEST_PAUSE = 3600.0  # seconds; a longer one parts two drives
MOST_DRIVES, MOST_OFFSETS = 6, 8
ENOUGH_SECONDS = 15.0


def _drives(track: Track) -> Iterator[Track]:
    """So that a wild stamp, or a file of several days, needs no vast grid."""
    cuts = np.flatnonzero(np.diff(track.times) > LONGEST_PAUSE) + 1
    for rows in sorted(np.split(np.arange(len(track.times)), cuts), key=len)[::-1][:MOST_DRIVES]:
        if len(rows) > FEWEST_STRIDES:
            yield Track(track.times[rows], track.positions[rows])


def _pace(track: Track, step: float) -> tuple[Array, Array]:
    """Speed and the change of velocity, which need no common frame; and where they are known."""
    times = np.arange(track.times[0], track.times[-1] + step, step)
    (before, now, after), known = track.at(times + STRIDE * np.array([[-1], [0], [1]]))
    pace = np.linalg.norm([after - now, after - 2 * now + before], axis=2) * known.all(0)
    return pace.clip(max=1.5 * np.quantile(pace, 0.98, axis=1)[:, None]), known.min(0).astype(float)


def _dense(estimate: Track, truth: Track) -> tuple[Array, Array, Array]:
    """Offsets, the share of the pace's variance that each leaves unexplained, and the overlap."""
    step = max(STEP, (np.ptp(estimate.times) + np.ptp(truth.times)) / MOST_SAMPLES)
    (ours, ours_known), (true, true_known) = _pace(estimate, step), _pace(truth, step)
    count = len(ours_known) + len(true_known) - 1
    size = 1 << count.bit_length()

    def sums(of_truth: Array, of_ours: Array) -> Array:
        return irfft(rfft(of_truth, size) * rfft(of_ours[..., ::-1], size), size)[..., :count]

    overlap = np.round(sums(true_known, ours_known)).clip(min=1)
    true_sum, our_sum = sums(true, ours_known), sums(true_known, ours)
    shared = (sums(true, ours) - true_sum * our_sum / overlap).sum(0)
    true_spread = (sums(true**2, ours_known) - true_sum**2 / overlap).sum(0)
    our_spread = (sums(true_known, ours**2) - our_sum**2 / overlap).sum(0)
    alike = shared.clip(min=0) ** 2 / (true_spread.clip(min=1e-4) * our_spread.clip(min=1e-4))
    shifts = np.arange(count) - (len(ours_known) - 1)
    return truth.times[0] - estimate.times[0] + step * shifts, 1 - alike, overlap * step


def _sparse(estimate: Track, truth: Track) -> tuple[Array, Array, Array]:
    """The same from the distances between fixes."""
    strides = Strides.of(truth)
    first, last = truth.times[0] - estimate.times[-1], truth.times[-1] - estimate.times[0]
    offsets = np.arange(first, last, max(2 * STEP, (last - first) / MOST_SPARSE_OFFSETS))
    true, unexplained, overlap = np.linalg.norm(strides.true, axis=1), [], []
    for some in np.array_split(offsets, len(offsets) // 500 + 1):
        ours, known = strides.along(estimate, some)
        squares = (np.square(np.linalg.norm(ours, axis=2) - true) * known).sum(1)
        unexplained.append(squares / (known @ true**2).clip(min=1e-6))
        overlap.append(known.sum(1) * (known.sum(1) >= FEWEST_STRIDES))
    return offsets, np.concatenate(unexplained), np.concatenate(overlap) * STRIDE


def likely_offsets(estimate: Track, truth: Track) -> list[float]:
    """Seconds by which the truth may be late."""
    found: list[tuple[float, float]] = []
    ours = next(_drives(estimate), None)
    if ours is None:
        return []
    for drive in _drives(truth):
        offsets, unexplained, seconds = (_sparse if drive.sparse else _dense)(ours, drive)
        merit = -np.log(unexplained.clip(1e-4, 1)) * np.sqrt(seconds)
        merit[seconds < min(ENOUGH_SECONDS, 0.5 * seconds.max(initial=0))] = 0
        for _ in range(MOST_OFFSETS if merit.any() else 0):
            if merit[best := int(np.argmax(merit))] > 0:
                found.append((merit[best], float(offsets[best])))
                merit[np.abs(offsets - offsets[best]) < 2 * max(STRIDE, drive.interval)] = 0
    return [offset for _, offset in sorted(found, reverse=True)[:MOST_OFFSETS]]
