"""Several runs against one truth."""

from collections import Counter
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.mirror import SWAPPED
from tunnel_slam.evaluation.page import plot_of, render_page, trace_of
from tunnel_slam.evaluation.report import truth_trace
from tunnel_slam.evaluation.score import Score, score
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.geometry import Array, apply, invert, procrustes
from tunnel_slam.sensors import SECOND_NS, Trajectory

COLOURS = ("#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#222222", "#999999", "#882255")
COLUMNS = {  # the figure and its form
    "ATE (m)": ("ate_rmse", ".4f"),
    "worst (m)": ("ate_max", ".4f"),
    "along (m)": ("along_rmse", ".4f"),
    "across (m)": ("across_rmse", ".4f"),
    "drift (%)": ("drift_percent", ".3f"),
    "rotation (°)": ("rotation_rmse_deg", ".3f"),
    "fixes": ("fixes", "d"),
    "offset (s)": ("clock_offset", "+.3f"),
    "offset is": ("clock_offset_source", "s"),
}


def run_names(paths: list[Path]) -> list[str]:
    """The paths without the folders that all share."""
    parts = [path.absolute().parts for path in paths]
    shortest = min(map(len, parts))
    shared = next((i for i in range(shortest) if len({p[i] for p in parts}) > 1), shortest - 1)
    names, seen = [], Counter[str]()
    for name in ("/".join(part[shared:]) for part in parts):
        name = "".join(letter if letter.isprintable() else "?" for letter in name)
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def compare(
    runs: dict[str, tuple[Trajectory, PrismTrack]], lever_arm: Array | None, offset: float | None
) -> dict[str, Score]:
    """A run too poor to reveal the clock offset takes that of one with the same stamps."""
    scores, faults = {}, {}
    for name, (trajectory, track) in runs.items():
        try:
            scores[name] = score(trajectory, track, lever_arm, offset)
        except InputError as fault:
            faults[name] = fault
    found = [name for name in scores if scores[name].figures["clock_offset_source"] == "found"]
    found.sort(key=lambda name: scores[name].figures["ate_rmse"])
    for name, (trajectory, track) in runs.items():
        ends = {other: runs[other][0].stamps_ns[[0, -1]] / SECOND_NS for other in (name, *found)}
        same = (other for other in found if np.abs(ends[other] - ends[name]).max() < 2.0)
        if name not in found and (lender := next(same, None)):
            lent = scores[lender].figures["clock_offset"]
            scores[name] = score(trajectory, track, lever_arm, lent)
            scores[name].figures["clock_offset_source"] = "another run"
        elif name in faults:
            raise InputError(f"{name}: {faults[name]}") if len(runs) > 1 else faults[name]
    return {name: scores[name] for name in runs}


def table_of(scores: dict[str, Score]) -> list[list[str]]:
    """A row of headings, then a row a run. A figure that no run has gets no column."""
    runs = [scored.figures for scored in scores.values()]
    columns = [["run", *scores]]
    for heading, (key, form) in COLUMNS.items():
        if any(run[key] is not None for run in runs):
            cells = ("-" if run[key] is None else format(run[key], form) for run in runs)
            columns.append([heading, *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def warnings_of(scores: dict[str, Score]) -> list[str]:
    """What holds for every run is said once."""
    counts = Counter(text for scored in scores.values() for text in scored.figures["warnings"])
    labelled = (
        text if counts[text] == len(scores) else f"{name}: {text}"
        for name, scored in scores.items()
        for text in scored.figures["warnings"]
    )
    return list(dict.fromkeys(labelled))


def _seen_by(best: Score, other: Score) -> Array:
    """The other run's fixes in the best run's frame."""
    fixes = other.match.track.positions[other.match.rows]
    return apply(
        invert(best.match.grid_from_map), fixes[:, SWAPPED] if best.match.mirrored else fixes
    )


def render_comparison(scores: dict[str, Score]) -> str:
    """All are drawn in the frame of the best run, and along its chainage."""
    best = min(scores.values(), key=lambda scored: scored.figures["ate_rmse"])
    tracks, errors = [truth_trace(best)], []
    for index, (name, scored) in enumerate(scores.items()):
        colour = COLOURS[index % len(COLOURS)]
        shown = apply(procrustes(scored.truth, _seen_by(best, scored)), scored.estimate)
        tracks.append(trace_of(name, shown[:, 0], shown[:, 1], colour))
        order = np.argsort(best.match.rows)
        route = np.interp(scored.match.rows, best.match.rows[order], best.chainage[order])
        distances = np.hypot(scored.along, scored.across).clip(min=1e-4)
        errors.append(trace_of(name, route, distances, colour, "markers"))
    plots = [
        plot_of("The tracks from above", tracks, "x (m)", "y (m)", scaleanchor="x", zeroline=False),
        plot_of("Error against the total station", errors, "chainage (m)", "error (m)", type="log"),
    ]
    plots[1]["layout"]["yaxis"]["dtick"] = 1
    return render_page("tunnel_slam comparison", {}, warnings_of(scores), plots, table_of(scores))
