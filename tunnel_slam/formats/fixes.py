"""A total station's fixes, cleared of lost lock and of faults of the clock."""

from dataclasses import dataclass, replace

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.formats.columns import METRES
from tunnel_slam.formats.times import NO_TIME, Times
from tunnel_slam.geometry import Array
from tunnel_slam.sensors import SECOND_NS

FARTHEST = 1e12  # a national grid in millimetres stays below it


@dataclass(frozen=True)
class PrismTrack:
    stamps_ns: Array  # increasing, on the station's clock; empty for check points
    positions: Array  # in the station's grid
    lever_arm: Array | None = None  # the prism in the frame whose pose is estimated
    quaternions: Array | None = None  # xyzw, if the truth has real orientations
    arrival_offset: float | None = None  # seconds by which arrival times show the stamps late
    period_ns: int = 0  # a day, if the stamps are times of day
    warnings: tuple[str, ...] = ()
    # Where a file can be read in several ways, the motion chooses among them.
    reading: str = ""
    alternatives: tuple["PrismTrack", ...] = ()
    toss_up: bool = False  # the file does not favour this reading

    @property
    def timed(self) -> bool:
        return len(self.stamps_ns) > 0


def in_metres(track: PrismTrack, unit: str) -> PrismTrack:
    """The track, if its lengths were in `unit`."""
    alternatives = tuple(in_metres(other, unit) for other in track.alternatives)
    return replace(track, positions=track.positions * METRES[unit], alternatives=alternatives)


def _steps(positions: Array) -> Array:
    return np.linalg.norm(np.diff(positions, axis=0), axis=1)


def _long_step(steps: Array) -> float:
    """Longer than the prism moves from one fix to the next."""
    return 3 * float(np.quantile(steps[steps > 0], 0.9)) if steps.any() else 0.0


def _locked(positions: Array) -> Array:
    """The rows that were measured. Zeros count only where the track passes through its origin."""
    finite = (np.abs(positions) < FARTHEST).all(1)
    measured = np.flatnonzero(finite & positions.any(1))
    if not len(measured):
        return measured
    reach = _long_step(_steps(positions[measured]))
    rows = np.flatnonzero(finite)
    following = measured[np.searchsorted(measured, rows).clip(max=len(measured) - 1)]
    return rows[(rows == following) | (np.linalg.norm(positions[following], axis=1) < reach)]


def _not_frozen(positions: Array) -> Array:
    """Without lock, some loggers repeat the last position until it leaps to the next."""
    steps = _steps(positions)
    moves = np.flatnonzero(steps)
    next_step = np.append(steps[moves], 0.0)[np.searchsorted(moves, np.arange(len(steps)))]
    return np.append(True, (steps > 0) | (next_step <= max(_long_step(steps), 0.05)))


def _on_one_clock(stamps_ns: Array, positions: Array) -> slice:
    """The longest run of rows in which the clock does not step while the prism moves on evenly."""
    intervals, steps = np.diff(stamps_ns / SECOND_NS), _steps(positions)
    if len(steps) < 20 or not 0 < (usual := float(np.median(intervals))) < 1:
        return slice(None)
    speeds = steps / np.maximum(intervals, usual / 10)
    breaks = [0]
    for row in np.flatnonzero((intervals < -3 * usual) | (intervals > max(1.0, 6 * usual)))[:1000]:
        around = np.delete(np.arange(row - 3, row + 4), 3).clip(0, len(steps) - 1)
        speed = speeds[around].min()
        if (intervals[around] > 0).all() and speed > 0.1 and steps[row] < 3 * usual * speed:
            breaks.append(row + 1)
    breaks.append(len(stamps_ns))
    longest = int(np.argmax(np.diff(breaks)))
    return slice(breaks[longest], breaks[longest + 1])


def _real(quaternions: Array | None) -> Array | None:
    """A station knows no orientation, and its drivers write the same dummy in every row."""
    if quaternions is None or not (np.abs(quaternions) < 2).all():
        return None
    unit = np.abs(np.linalg.norm(quaternions, axis=1) - 1).max() < 0.05
    return quaternions if unit and np.ptp(np.abs(quaternions), axis=0).max() > 1e-6 else None


def track_of(
    source: str, times: Times | None, positions: Array, quaternions: Array | None = None
) -> PrismTrack:
    """From rows in the order in which they were logged."""
    rows, warnings = _locked(positions), []
    if times is not None:
        stamps = times.stamps_ns
        rows = rows[stamps[rows] != NO_TIME]
        if len(rows) > 2 and np.median(stamps[rows]) > 1e6 * SECOND_NS:
            rows = rows[stamps[rows] != 0]
    if not len(rows):
        raise InputError(f"{source} has no valid position")
    if left_out := len(positions) - len(rows):
        warnings.append(f"{left_out} of {len(positions)} rows of {source} hold no valid fix")
    if times is not None:
        moved = np.append(True, _steps(positions[rows]) > 0)
        if 1.5 * len(np.unique(stamps[rows])) < moved.sum():
            warnings.append(f"the times in {source} are too coarse to tell its fixes apart")
            times = None
    if times is None:
        return PrismTrack(np.empty(0, np.int64), positions[rows], warnings=tuple(warnings))
    steady = rows[_on_one_clock(stamps[rows], positions[rows])]
    if len(steady) < len(rows):
        warnings.append(
            f"the clock of {source} steps; only the longest run without a step is used "
            f"({len(steady)} of {len(rows)} fixes)"
        )
    rows = steady[np.unique(stamps[steady], return_index=True)[1]]
    if not (fresh := _not_frozen(positions[rows])).all():
        warnings.append(f"{(~fresh).sum()} fixes of {source} only repeat the one before a leap")
    rows = rows[fresh]
    return PrismTrack(
        stamps[rows],
        positions[rows],
        quaternions=_real(None if quaternions is None else quaternions[rows]),
        period_ns=times.period_ns,
        warnings=tuple(warnings),
    )
