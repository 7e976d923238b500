"""Pairs a station's fixes with a trajectory: clock, lever arm, handedness and frame."""

from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.check_points import pair_with_stops
from tunnel_slam.evaluation.clock import clock_offset
from tunnel_slam.evaluation.lever import fit_lever_arm
from tunnel_slam.evaluation.mirror import SWAPPED, is_mirrored
from tunnel_slam.evaluation.strides import Track
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.geometry import Array, apply, procrustes
from tunnel_slam.sensors import SECOND_NS, Trajectory

FEWEST_FIXES = 3
SAME_CLOCK = 0.5  # seconds; arrival times cannot tell a smaller offset from a delay in transit


@dataclass(frozen=True)
class Match:
    """Arrays have a row for each fix that the trajectory covers."""

    track: PrismTrack  # the reading of the truth that was used
    rows: Array  # of the track
    times: Array  # seconds after the first pose, on the trajectory's clock
    estimate: Array  # the prism in the trajectory's frame
    truth: Array  # in the station's grid, with x and y swapped if that is mirrored
    grid_from_map: Array
    mirrored: bool | None  # None if the track does not show it
    offset: float | None  # None for check points
    offset_source: str
    lever_arm: Array
    lever_source: str
    warnings: tuple[str, ...] = ()

    @property
    def misses(self) -> Array:
        return apply(self.grid_from_map, self.estimate) - self.truth

    @property
    def error(self) -> float:
        return float(np.sqrt(np.square(self.misses).sum(1).mean()))

    @property
    def relative_error(self) -> float:
        """As a share of the truth's own RMS extent."""
        return self.error / max(float(np.sqrt(self.truth.var(0).sum())), 1e-3)


def seconds_after_start(trajectory: Trajectory, stamps_ns: Array) -> Array:
    """Whole seconds and their fractions apart, so that no distance in time overflows."""
    (seconds, rest), start = np.divmod(stamps_ns, SECOND_NS), int(trajectory.stamps_ns[0])
    return (seconds - start // SECOND_NS) + (rest - start % SECOND_NS) / SECOND_NS


def _span(stamps_ns: Array) -> str:
    first, last = stamps_ns[[0, -1]] / SECOND_NS
    day = datetime.fromtimestamp(first, timezone.utc).strftime(" (%Y-%m-%d)") if first > 1e8 else ""
    return f"{first:.1f} to {last:.1f} s{day}"


def _truth_beside(trajectory: Trajectory, track: PrismTrack) -> Track:
    """Times of day are put on the day that is nearest to the trajectory."""
    times = seconds_after_start(trajectory, track.stamps_ns)
    if period := track.period_ns / SECOND_NS:
        middle = seconds_after_start(trajectory, trajectory.stamps_ns[-1]) / 2
        times -= period * np.round((np.median(times) - middle) / period)
    return Track(times, track.positions)


def _offset(prism: Track, truth: Track, by_arrival: float | None) -> tuple[float, str]:
    expected = 0.0, "unobservable"
    if by_arrival and abs(by_arrival) > SAME_CLOCK and prism.at(truth.times - by_arrival)[1].any():
        expected = by_arrival, "arrival"
    found = clock_offset(prism, truth, expected[0])
    return expected if found is None else (found, "found")


def match_reading(
    trajectory: Trajectory, track: PrismTrack, lever_arm: Array | None, offset: float | None
) -> Match:
    """The estimate is interpolated to each fix, so lost lock is never bridged."""
    own_times = seconds_after_start(trajectory, trajectory.stamps_ns)
    arms = {"given": lever_arm, "tf": track.lever_arm, "unobservable": np.zeros(3)}
    lever_source, lever = next((name, arm) for name, arm in arms.items() if arm is not None)
    if not (np.abs([*lever, (offset or 0.0) / 1e7]) < 1e3).all():
        raise InputError("the lever arm and the clock offset must be finite, in metres and seconds")
    prism = Track(own_times, (trajectory.poses @ [*lever, 1])[:, :3])
    if len(track.positions) < FEWEST_FIXES:
        raise InputError(f"the truth has fewer than {FEWEST_FIXES} fixes")
    if track.timed:
        truth, source = _truth_beside(trajectory, track), "given"
        if offset is None:
            offset, source = _offset(prism, truth, track.arrival_offset)
        if lever_source == "unobservable":
            lever, axes = fit_lever_arm(own_times, trajectory.poses, truth, offset)
            if axes:
                lever_source = f"fitted {axes}"
                prism = Track(own_times, (trajectory.poses @ [*lever, 1])[:, :3])
                if source != "given" and (again := clock_offset(prism, truth, offset)) is not None:
                    offset, source = again, "found"
        rows = np.flatnonzero(prism.at(truth.times - offset)[1])
        if len(rows) < FEWEST_FIXES:
            raise InputError(
                f"the truth ({_span(track.stamps_ns)}) does not overlap in time with the estimate "
                f"({_span(trajectory.stamps_ns)})"
                + (
                    ""
                    if source == "given"
                    else ", and the motion reveals no offset that joins them"
                )
                + "; see --clock-offset"
            )
        times = truth.times[rows] - offset
    else:
        (times, rows), offset, source = pair_with_stops(prism, track.positions), None, "no times"
    estimate, fixes = prism.at(times)[0], track.positions[rows]
    mirrored = is_mirrored(estimate, fixes)
    fixes = fixes[:, SWAPPED] if mirrored else fixes
    fit = procrustes(estimate, fixes)
    return Match(
        track, rows, times, estimate, fixes, fit, mirrored, offset, source, lever, lever_source
    )
