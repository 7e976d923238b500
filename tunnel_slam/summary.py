"""The counts, timings and warnings of a finished run."""

from collections import Counter
from typing import Any

import numpy as np

from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.results import Estimate
from tunnel_slam.vision.calibration import Calibration

FACTORS = (
    "tracking",
    "registrar",
    "camera",
    "imu",
    "steady_motion",
    "wheels",
    "standstill",
    "loop",
    "map",
    "control",
)
COUNTED = (
    *("skipped_scans", "dropped_scans", "missing_scans", "recovered_scans", "lost_scans"),
    *("imu_samples", "skipped_imu_samples", "images", "skipped_images", "refuted_images"),
    *("wheel_samples", "skipped_wheel_samples"),
)
UNUSED = {
    "imu": (
        "imu_samples",
        "the IMU gave no factor: check its mounting, and that it is on the LiDAR's clock",
    ),
    "camera": (
        "images",
        "the camera gave no factor: check its texture, calibration, mounting and clock",
    ),
    "wheels": (
        "wheel_samples",
        "the wheel odometry gave no factor: check its frame, and that it is on the LiDAR's clock",
    ),
}
TROUBLES = {
    "skipped_scans": "scan(s) were skipped: empty, unreadable, repeated or out of order",
    "dropped_scans": "scan(s) were dropped because the node fell behind",
    "missing_scans": "scan(s) never reached the node; see 'When no cloud arrives' in docs/ros.md",
    "lost_scans": "scan(s) could not be registered; their poses are predictions",
    "degenerate_scans": "scan(s) had nothing but prediction along the axis; see sigma_along",
    "solver_failures": "solver failure(s) were recovered from",
}


def _learnt(graph: Smoother, camera: Calibration) -> dict[str, Any]:
    """What the sensors that were used turned out to need."""
    learnt: dict[str, Any] = {}
    if graph.factors["camera"]:
        learnt |= {
            "camera_delay_s": camera.delay,
            "camera_delay_sigma_s": np.sqrt(camera.covariance[6, 6]),
            "camera_turn_deg": np.degrees(camera.values[:3]),
            "camera_shift_m": camera.values[3:6],
        }
    if graph.factors["wheels"]:
        learnt["wheel_scale"] = graph.wheel_scale
    return {name: np.round(value, 4).tolist() for name, value in learnt.items()}


def summarise(
    estimates: list[Estimate],
    graph: Smoother,
    tally: Counter[str],
    warnings: list[str],
    seconds: list[float],
    calibration: Calibration,
    **facts: Any,
) -> dict[str, Any]:
    degenerate = sum(estimate.degenerate for estimate in estimates)
    counts = {name: tally[name] for name in COUNTED}
    counts |= {"degenerate_scans": degenerate, "solver_failures": graph.failures}
    warnings = warnings + [
        f"{counts[name]} {meaning}" for name, meaning in TROUBLES.items() if counts[name]
    ]
    for cue, (received, hint) in UNUSED.items():
        sensor = hint.partition(" gave")[0]
        explained = any(w.startswith(sensor) and "left out" in w for w in warnings)
        if counts[received] and not (graph.factors[cue] or explained) and len(estimates) > 1:
            warnings.append(hint)
    milliseconds = 1000 * np.array(seconds)
    return {
        "scans": len(estimates),
        **facts,
        **counts,
        "factors": {cue: graph.factors[cue] for cue in FACTORS},
        "calibration": _learnt(graph, calibration),
        "timings": {
            "scan_median_ms": round(float(np.median(milliseconds)), 1),
            "scan_p99_ms": round(float(np.percentile(milliseconds, 99)), 1),
        },
        "warnings": warnings,
    }
