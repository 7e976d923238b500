"""The counts, timings and warnings of a finished run."""

from collections import Counter
from typing import Any

import numpy as np

from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.results import Estimate

FACTORS = ("tracking", "registrar", "camera", "imu", "steady_motion")
COUNTED = (
    *("skipped_scans", "dropped_scans", "recovered_scans", "lost_scans"),
    *("imu_samples", "skipped_imu_samples", "images", "skipped_images", "refuted_images"),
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
}
TROUBLES = {
    "skipped_scans": "scan(s) were skipped: empty, unreadable or out of order",
    "dropped_scans": "scan(s) were dropped because the node fell behind",
    "lost_scans": "scan(s) could not be registered; their poses are predictions",
    "degenerate_scans": "scan(s) had nothing but prediction along the axis; see sigma_along",
    "solver_failures": "solver failure(s) were recovered from",
}


def summarise(
    estimates: list[Estimate],
    graph: Smoother,
    tally: Counter[str],
    warnings: list[str],
    seconds: list[float],
    keyframes: int,
    registrar_attempts: int,
) -> dict[str, Any]:
    degenerate = sum(estimate.degenerate for estimate in estimates)
    counts = {name: tally[name] for name in COUNTED}
    counts |= {"degenerate_scans": degenerate, "solver_failures": graph.failures}
    warnings = warnings + [
        f"{counts[name]} {meaning}" for name, meaning in TROUBLES.items() if counts[name]
    ]
    for cue, (received, hint) in UNUSED.items():
        if counts[received] and not graph.factors[cue] and len(estimates) > 1:
            warnings.append(hint)
    milliseconds = 1000 * np.array(seconds)
    return {
        "scans": len(estimates),
        "keyframes": keyframes,
        **counts,
        "registrar_attempts": registrar_attempts,
        "factors": {cue: graph.factors[cue] for cue in FACTORS},
        "timings": {
            "scan_median_ms": round(float(np.median(milliseconds)), 1),
            "scan_p99_ms": round(float(np.percentile(milliseconds, 99)), 1),
        },
        "warnings": warnings,
    }
