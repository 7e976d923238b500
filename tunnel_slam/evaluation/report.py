"""The report of a run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunnel_slam.evaluation.lining_plots import change_table, lining_plot, view_plot
from tunnel_slam.evaluation.page import IN_FULL, Plot, plot_of, render_page, trace_of
from tunnel_slam.evaluation.score import Score, describe
from tunnel_slam.geometry import Array
from tunnel_slam.inspection.lining import Lining
from tunnel_slam.pointops import evenly, voxel_means
from tunnel_slam.results import CUES

SHOWN_POINTS = 400_000
COLOURS = {
    "estimate": "#0072b2",
    "truth": "#d55e00",
    "geometry": "#999999",
    "reflectivity": "#56b4e9",
    "camera": "#009e73",
    "wheels": "#e69f00",
    "nothing": "#d55e00",
}


@dataclass(frozen=True)
class Run:
    summary: dict[str, Any]
    columns: dict[str, Array]  # of poses.csv
    cloud: Array  # in the frame of the columns
    lining: Lining | None = None

    @property
    def placed(self) -> dict[str, Array]:
        """The columns, for the scans that are localised."""
        known = np.isfinite(self.columns["x"])
        return {name: values[known] for name, values in self.columns.items()}

    def _of_the_place(self) -> dict[str, str]:
        summary, chainage, facts = self.summary, self.placed["chainage"], {}
        if len(chainage):
            facts["travelled"] = f"{np.abs(np.diff(chainage)).sum():.1f} m"
            facts["chainage"] = f"{chainage.min().round(1) + 0:.1f} to {chainage.max():.1f} m"
        if loops := summary["factors"].get("loop"):
            facts["loops"] = f"{loops} keyframes matched"
        if (matches := summary["factors"].get("map")) or len(chainage) < summary["scans"]:
            facts["localised"] = f"{len(chainage)} scans, by {matches or 0} matches with the map"
        if control := summary.get("control"):
            facts["control"] = (
                f"{control['fixes']} fixes, RMS {control['rmse_before']:.3f} m before the fit "
                f"and {control['rmse_after']:.3f} m after"
            )
        if self.lining and self.lining.changes is not None:
            compared = np.isfinite(self.lining.layers["change"]).mean()
            found = len(self.lining.changes) or "none"
            facts["changes"] = f"{found}, with {compared:.0%} of the lining compared"
        return facts

    def facts(self) -> dict[str, str]:
        summary = self.summary
        factors = ", ".join(f"{count} {cue}" for cue, count in summary["factors"].items() if count)
        facts = {
            "scans": f"{summary['scans']}, {summary['degenerate_scans']} degenerate",
            **self._of_the_place(),
            "sigma along the axis": f"{self.columns['sigma_along'][-1]:.3f} m at the end",
            "median time a scan": f"{summary['timings']['scan_median_ms']} ms",
            "factors": factors or "none",
        }
        learnt = summary.get("calibration", {})
        if "camera_delay_s" in learnt:
            delay, sigma = (1000 * learnt[f"camera_delay{part}_s"] for part in ("", "_sigma"))
            turn = np.linalg.norm(learnt["camera_turn_deg"])
            facts["camera"] = f"stamps {delay:.0f} ± {sigma:.0f} ms late, turned by {turn:.1f}°"
        if "wheel_scale" in learnt:
            facts["wheel scale"] = f"{learnt['wheel_scale']:.4f}"
        return facts


def _walls(run: Run) -> Array:
    """The map's slice a little above the track, within sight of it."""
    x, y, z = (run.placed[name] for name in "xyz")
    cloud, origin = evenly(run.cloud, SHOWN_POINTS), np.array([x[0], y[0], 0])
    order = np.argsort(x) if np.ptp(x) > np.ptp(y) else np.argsort(y)
    along, track = (cloud[:, 0], x) if np.ptp(x) > np.ptp(y) else (cloud[:, 1], y)
    above = cloud[:, 2] - np.interp(along, track[order], z[order])
    in_sight = (along > track.min() - 6) & (along < track.max() + 6)
    sliced = cloud[in_sight & (above > 0.5) & (above < 1.3), :3] - origin
    return voxel_means(sliced * [1, 1, 0], 0.05) + origin


def truth_trace(scored: Score) -> Plot:
    rings = {"color": COLOURS["truth"], "size": 7, "symbol": "circle-open"}
    x, y, _ = scored.truth.T
    return trace_of("total station", x, y, "", "markers", marker=rings)


def _track_plot(run: Run | None, scored: Score | None) -> Plot:
    traces = []
    if run:
        walls = _walls(run)
        dots = {"color": "#c4c4c4", "size": 2}
        traces.append(
            trace_of("map", walls[:, 0], walls[:, 1], "", "markers", marker=dots, hoverinfo="skip")
        )
    if scored:
        traces.append(truth_trace(scored))
        traces.append(
            trace_of(
                "estimated prism", scored.estimate[:, 0], scored.estimate[:, 1], COLOURS["estimate"]
            )
        )
    elif run:
        traces.append(trace_of("estimate", run.placed["x"], run.placed["y"], COLOURS["estimate"]))
    return plot_of(
        "The track from above", traces, "x (m)", "y (m)", scaleanchor="x", zeroline=False, **IN_FULL
    )


def _error_plot(scored: Score) -> Plot:
    traces = [
        trace_of(
            "along the axis", scored.chainage, 1000 * scored.along, COLOURS["estimate"], "markers"
        ),
        trace_of(
            "across the axis", scored.chainage, 1000 * scored.across, COLOURS["truth"], "markers"
        ),
    ]
    return plot_of("Error against the total station", traces, "chainage (m)", "error (mm)")


def _cue_plot(columns: dict[str, Array]) -> Plot:
    """Each stretch's mean, so that stops and a return trip add no clutter."""
    route = columns["chainage"]
    width = max(np.ptp(route) / 200, 0.4)
    places, stretch = np.unique(route // width, return_inverse=True)
    shares = {cue: columns[cue] for cue in CUES} | {"nothing": columns["degenerate"]}
    total = np.maximum(np.bincount(stretch, sum(shares.values())), 1e-9)
    bars: Plot = {"type": "bar", "width": width}
    traces = [
        trace_of(
            cue,
            (places + 0.5) * width,
            100 * np.bincount(stretch, share) / total,
            COLOURS[cue],
            **bars,
        )
        for cue, share in shares.items()
    ]
    linked = route[columns["registrar"] > 0]
    marker = {"color": "#222222", "size": 7, "symbol": "triangle-down"}
    traces.append(
        trace_of(
            "registrar factor", linked, np.full(len(linked), 106), "", "markers", marker=marker
        )
    )
    plot = plot_of(
        "What held the axis", traces, "chainage (m)", "share of information (%)", range=[0, 112]
    )
    plot["layout"]["barmode"] = "stack"
    return plot


def _sigma_plot(columns: dict[str, Array]) -> Plot:
    """Over time, because where nothing holds the axis the chainage is in doubt too."""
    times, sigmas = columns["time"] - columns["time"][0], columns["sigma_along"].clip(min=1e-3)
    blind, marker = columns["degenerate"] > 0, {"color": COLOURS["nothing"], "size": 5}
    traces = [
        trace_of("one sigma", times, sigmas, COLOURS["estimate"]),
        trace_of("nothing held it", times[blind], sigmas[blind], "", "markers", marker=marker),
    ]
    title = "Uncertainty along the axis, since the start"
    return plot_of(title, traces, "time (s)", "sigma (m)", type="log")


def render_report(run: Run | None, scored: Score | None, title: str = "tunnel_slam report") -> str:
    placed = run if run and len(run.placed["x"]) else None
    lining = run.lining if run else None
    plots = [_track_plot(placed, scored)] if placed or scored else []
    plots += [_error_plot(scored)] if scored else []
    plots += [_cue_plot(placed.placed)] if placed else []
    plots += [_sigma_plot(run.columns)] if run else []
    plots += [lining_plot(lining, layer) for layer in lining.layers] if lining else []
    if placed and len(placed.cloud):
        track = np.column_stack([placed.placed[name] for name in "xyz"])
        plots.append(view_plot(placed.cloud, track, COLOURS["estimate"]))
    facts = (describe(scored.figures) if scored else {}) | (run.facts() if run else {})
    warnings = (scored.figures["warnings"] if scored else []) + (
        run.summary["warnings"] if run else []
    )
    table = change_table(lining.changes or []) if lining else []
    return render_page(title, facts, warnings, plots, table)
