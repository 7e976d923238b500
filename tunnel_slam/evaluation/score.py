"""Scores a trajectory against a total station's track of a prism."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunnel_slam.evaluation.matching import Match, seconds_after_start
from tunnel_slam.evaluation.readings import match
from tunnel_slam.evaluation.strides import Track
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.geometry import Array, apply, invert
from tunnel_slam.results import chainage
from tunnel_slam.sensors import Trajectory

DRIFT_LENGTH = 10.0  # metres
LONGEST_STRETCH = 15.0
SOURCES = {
    "unobservable": "the motion does not reveal it",
    "arrival": "from arrival times; the motion does not reveal it",
    "tf": "from TF",
}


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
    match: Match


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


def _rotation_error_deg(trajectory: Trajectory, found: Match) -> float | None:
    """RMS, once the constant turns between the two worlds and the two bodies are taken out."""
    if found.track.quaternions is None or found.mirrored:
        return None
    from scipy.spatial.transform import Rotation

    times = seconds_after_start(trajectory, trajectory.stamps_ns)
    blended = Track(times, trajectory.poses[:, :3, :3].reshape(-1, 9)).at(found.times)[0]
    if np.ptp(blended, axis=0).max() == 0:  # the estimate has no orientations
        return None
    left, _, right = np.linalg.svd(blended.reshape(-1, 3, 3))
    ours = Rotation.from_matrix(left @ right * np.sign(np.linalg.det(left @ right))[:, None, None])
    true = Rotation.from_quat(found.track.quaternions[found.rows])
    world = Rotation.from_matrix(found.grid_from_map[:3, :3])
    for _ in range(3):
        body = ((world * ours).inv() * true).mean()
        world = (true * (ours * body).inv()).mean()
    return _rms(np.degrees(((world * ours * body).inv() * true).magnitude()))


def score(
    trajectory: Trajectory,
    track: PrismTrack,
    lever_arm: Array | None = None,
    offset: float | None = None,
) -> Score:
    """`lever_arm` overrides the track's own, and `offset` the one found from the motion."""
    found = match(trajectory, track, lever_arm, offset)
    truth = apply(invert(found.grid_from_map), found.truth)
    errors = found.estimate - truth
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
        "rotation_rmse_deg": _rotation_error_deg(trajectory, found),
        "clock_offset": None if found.offset is None else round(found.offset, 4) + 0.0,
        "clock_offset_source": found.offset_source,
        "lever_arm": [float(value) + 0.0 for value in found.lever_arm],
        "lever_arm_source": found.lever_source,
        "mirrored": found.mirrored,
        "fixes": len(truth),
        "fixes_outside_estimate": len(found.track.positions) - len(truth),
        "length": float(np.abs(np.diff(route)).sum()),
        "grid_from_map": found.grid_from_map.tolist(),
        "warnings": list(found.warnings),
    }
    return Score(found.times, truth, found.estimate, route, along, across, figures, found)


def describe(figures: dict[str, Any]) -> dict[str, str]:
    """The figures in words, for the terminal and the report."""
    drift, offset, turn = (
        figures[k] for k in ("drift_percent", "clock_offset", "rotation_rmse_deg")
    )
    clock, lever = (
        SOURCES.get(figures[key], figures[key])
        for key in ("clock_offset_source", "lever_arm_source")
    )
    arm = " ".join(f"{value:.3f}" for value in figures["lever_arm"])
    kind = "check points" if offset is None else "fixes"
    facts = {
        "ATE (RMS)": f"{figures['ate_rmse']:.4f} m",
        "along the axis": f"{figures['along_rmse']:.4f} m",
        "across the axis": f"{figures['across_rmse']:.4f} m",
        "drift over 10 m": "no 10 m stretch" if drift is None else f"{drift:.3f} %",
        "rotation (RMS)": "" if turn is None else f"{turn:.3f}°",
        "clock offset": "" if offset is None else f"{offset:+.3f} s ({clock})",
        "lever arm": f"{arm} m ({lever})",
        "grid": "mirrored, so x and y are swapped" if figures["mirrored"] else "",
        "compared": f"{figures['fixes']} {kind} over {figures['length']:.1f} m",
    }
    return {name: text for name, text in facts.items() if text}
