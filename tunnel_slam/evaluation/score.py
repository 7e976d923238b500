"""Scores a trajectory against a total station's track of a prism."""

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.clock import Track, clock_offset
from tunnel_slam.formats.stations import PrismTrack
from tunnel_slam.geometry import Array, apply, invert, procrustes
from tunnel_slam.results import chainage
from tunnel_slam.sensors import SECOND_NS, Trajectory

DRIFT_LENGTH = 10.0  # metres
LONGEST_STRETCH = 15.0
FEWEST_FIXES = 3


@dataclass(frozen=True)
class Score:
    """Arrays have a row for each fix, in the trajectory's frame."""

    times: Array  # seconds after the first pose
    truth: Array
    estimate: Array
    chainage: Array
    along: Array
    across: Array
    figures: dict[str, Any]


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _drift_percent(errors: Array, route: Array) -> float | None:
    travelled = np.concatenate([[0], np.cumsum(np.abs(np.diff(route)))])
    ends = np.searchsorted(travelled, travelled + DRIFT_LENGTH).clip(max=len(route) - 1)
    lengths = travelled[ends] - travelled
    whole = (lengths >= DRIFT_LENGTH) & (lengths <= LONGEST_STRETCH)
    if not whole.any():
        return None
    return 100 * _rms(np.linalg.norm(errors[ends] - errors, axis=1)[whole] / lengths[whole])


def _route_and_axes(truth: Array) -> tuple[Array, Array]:
    """Chainage, and the unit direction in which it grows."""
    route = chainage(truth)
    ahead = behind = np.arange(len(truth))
    if (marks := np.flatnonzero(np.diff(route // 1.0, prepend=np.inf))).size:
        nearest = np.searchsorted(marks, ahead, side="right")
        bounds = np.concatenate([[0], marks, [len(truth) - 1]])
        behind, ahead = bounds[np.maximum(nearest - 1, 0)], bounds[nearest + 1]
    axes = (truth[ahead] - truth[behind]) * np.sign(route[ahead] - route[behind])[:, None]
    return route, axes / np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-12)


def _span(stamps_ns: Array) -> str:
    first, last = stamps_ns[[0, -1]] / SECOND_NS
    day = datetime.fromtimestamp(first, timezone.utc).strftime(" (%Y-%m-%d)") if first > 1e8 else ""
    return f"{first:.1f} to {last:.1f} s{day}"


def score(
    trajectory: Trajectory,
    track: PrismTrack,
    lever_arm: Array | None = None,
    offset: float | None = None,
) -> Score:
    """The estimate is interpolated to each fix, so lost lock is never bridged.

    `lever_arm` overrides the track's own, and `offset` the clock offset found from the motion.
    """
    if len(trajectory.stamps_ns) < 2:
        raise InputError("the estimate has fewer than two poses")
    lever = next(arm for arm in (lever_arm, track.lever_arm, np.zeros(3)) if arm is not None)
    if not np.isfinite([*lever, offset or 0.0]).all():
        raise InputError("the lever arm and the clock offset must be finite")
    start_ns = trajectory.stamps_ns[0]
    prism = Track(
        (trajectory.stamps_ns - start_ns) / SECOND_NS, (trajectory.poses @ [*lever, 1])[:, :3]
    )
    times = (track.stamps_ns - start_ns) / SECOND_NS
    source = "given" if offset is not None else "found"
    if offset is None and (offset := clock_offset(prism, times, track.positions)) is None:
        offset, source = 0.0, "unobservable"
    estimate, known = prism.at(times - offset)
    if known.sum() < FEWEST_FIXES:
        raise InputError(
            f"the truth ({_span(track.stamps_ns)}) does not overlap in time with the estimate "
            f"({_span(trajectory.stamps_ns)}) at {FEWEST_FIXES} fixes or more; see --clock-offset"
        )
    estimate = estimate[known]
    grid_from_map = procrustes(estimate, track.positions[known])
    truth = apply(invert(grid_from_map), track.positions[known])
    errors = estimate - truth
    distances = np.linalg.norm(errors, axis=1)
    route, axes = _route_and_axes(truth)
    along = np.einsum("ij,ij->i", errors, axes)
    across = np.linalg.norm(errors - along[:, None] * axes, axis=1)
    figures = {
        "ate_rmse": _rms(distances),
        "ate_max": float(distances.max()),
        "along_rmse": _rms(along),
        "across_rmse": _rms(across),
        "drift_percent": _drift_percent(errors, route),
        "clock_offset": round(offset, 4),
        "clock_offset_source": source,
        "lever_arm": [float(value) for value in lever],
        "fixes": int(known.sum()),
        "fixes_outside_estimate": int((~known).sum()),
        "length": float(np.abs(np.diff(route)).sum()),
        "grid_from_map": grid_from_map.tolist(),
    }
    return Score(times[known] - offset, truth, estimate, route, along, across, figures)


def describe(figures: dict[str, Any]) -> dict[str, str]:
    """The figures in words, for the terminal and the report."""
    drift, source = figures["drift_percent"], figures["clock_offset_source"]
    note = "the motion does not reveal it" if source == "unobservable" else source
    return {
        "ATE (RMS)": f"{figures['ate_rmse']:.4f} m",
        "along the axis": f"{figures['along_rmse']:.4f} m",
        "across the axis": f"{figures['across_rmse']:.4f} m",
        "drift over 10 m": "no 10 m stretch" if drift is None else f"{drift:.3f} %",
        "clock offset": f"{figures['clock_offset']:+.3f} s ({note})",
        "lever arm": " ".join(f"{value:.3f}" for value in figures["lever_arm"]) + " m",
        "compared": f"{figures['fixes']} fixes over {figures['length']:.1f} m",
    }
