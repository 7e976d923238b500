"""Plots of aligned scans, turned so that walls are seen edge on."""

from itertools import cycle
from pathlib import Path

import numpy as np

from tunnel_slam.alignment.result import Step
from tunnel_slam.alignment.surfels import Surfels
from tunnel_slam.evaluation.page import Plot, plot_of, trace_of
from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly, voxel_means
from tunnel_slam.registration.scale import voxel_for

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#333333", "#b8a800")
SHOWN_POINTS = 30_000  # in a view
SECTION = 0.08  # the thickness of a cut, as a share of the points
MOST_LISTED = 16  # scans in a legend
ALIKE = 0.995  # cosine between the normals of one plane
Clouds = dict[int, Array]


def _commonest(normals: Array) -> Array:
    tried = evenly(normals, 300)
    cosines = normals @ tried[(np.abs(tried @ normals.T) > ALIKE).sum(1).argmax()]
    mean = np.sign(cosines) * (np.abs(cosines) > ALIKE) @ normals
    return mean / np.linalg.norm(mean)


def _axes(points: Array, up: Array | None = None) -> Array:
    """Rows along the commonest planes' normals, from the longest extent to the shortest."""
    normals = Surfels.of(points, voxel_for(points, 5000)).normals.astype(float)
    if not len(normals):
        return np.eye(3)
    first = _commonest(normals) if up is None else up
    if not len(across := normals[np.abs(normals @ first) < 0.2]):
        return np.eye(3)
    second = np.cross(first, _commonest(across))
    second /= np.linalg.norm(second)
    axes = np.array([second, np.cross(first, second), first])
    extents = (points @ axes.T).std(0) * [1, 1, up is None]
    x, _, z = axes[np.argsort(-extents)]
    z = -z if z[2] < 0 else z
    return np.array([x, np.cross(z, x), z])


def _shown(clouds: Clouds, axes: Array) -> Clouds:
    """Evenly spaced, and without the few far points, which would shrink the picture."""
    sample = _sample(clouds)
    voxel = voxel_for(sample, 10_000)
    low, high = np.quantile(voxel_means(sample, voxel) @ axes.T, [0.02, 0.98], axis=0)
    turned = {index: voxel_means(cloud, voxel / 2) @ axes.T for index, cloud in clouds.items()}
    middle, half = (low + high) / 2, 0.6 * (high - low) + voxel
    return {i: cloud[(np.abs(cloud - middle) < half).all(1)] for i, cloud in turned.items()}


def _sample(clouds: Clouds) -> Array:
    return np.concatenate([evenly(cloud, 60_000 // len(clouds)) for cloud in clouds.values()])


def _cut(clouds: Clouds, axis: int, share: float = SECTION) -> Clouds:
    """A slab half way through. A floor or a wall would fill it, were it chosen by the median."""
    depths = _sample(clouds)[:, axis]
    if not len(depths):
        return clouds
    middle = np.quantile(depths, [0.02, 0.98]).mean()
    half = np.quantile(np.abs(depths - middle), share)
    return {i: cloud[np.abs(cloud[:, axis] - middle) <= half] for i, cloud in clouds.items()}


def _view(title: str, clouds: Clouds, axes: tuple[int, int], names: list[str] | None) -> Plot:
    traces, labels = [], ("along (m)", "across (m)", "up (m)")
    for (index, cloud), colour in zip(clouds.items(), cycle(COLOURS)):
        x, y = evenly(cloud, SHOWN_POINTS // len(clouds)).T[list(axes)]
        dots = {"color": colour, "size": 2, "opacity": 0.7}
        name = Path(names[index]).name if names else str(index)
        traces.append(trace_of(name, x, y, "", "markers", marker=dots))
    plot = plot_of(title, traces, labels[axes[0]], labels[axes[1]], scaleanchor="x", zeroline=False)
    plot["layout"]["legend"]["itemsizing"] = "constant"
    plot["layout"]["showlegend"] = bool(names) and len(clouds) <= MOST_LISTED
    return plot


def set_plots(clouds: Clouds, names: list[str]) -> list[Plot]:
    """A colour a scan. In a cut, a misplaced scan shows as a second outline."""
    shown = _shown(clouds, _axes(_sample(clouds)))
    return [
        _view("All scans", shown, (0, 1), names),
        _view("A cut in that plane", _cut(shown, 2), (0, 1), names),
        _view("A cut along", _cut(shown, 1), (0, 2), None),
        _view("A cut across", _cut(shown, 0), (1, 2), None),
    ]


def sequence_plots(before: Clouds, after: Clouds, steps: list[Step]) -> list[Plot]:
    """The clouds have z up."""
    axes = _axes(_sample(after), np.array([0.0, 0.0, 1.0]))
    plots = [
        _view(f"{stage}, a level cut", _cut(_shown(clouds, axes), 2, 0.25), (0, 1), None)
        for stage, clouds in (("Before", before), ("After", after))
    ]
    rows = np.array([(step.scan, step.before, step.after, bool(step.reason)) for step in steps])
    scan, first, last, discarded = rows[np.isfinite(rows).all(1)].T
    traces = [
        trace_of("before", scan, first, COLOURS[1], "markers"),
        trace_of("after", scan[discarded == 0], last[discarded == 0], COLOURS[0], "markers"),
        trace_of("discarded", scan[discarded == 1], last[discarded == 1], COLOURS[6], "markers"),
    ]
    errors = plot_of("Each step", traces, "scan", "corner error (m)", rangemode="tozero")
    return [*plots, errors | {"wide": True}]
