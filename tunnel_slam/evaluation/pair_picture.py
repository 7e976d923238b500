"""A pair of clouds before and after their registration."""

import numpy as np

from tunnel_slam.evaluation.page import plot_of, render_page, trace_of
from tunnel_slam.geometry import Array, apply, invert, rigid, separation, yaw_rotation
from tunnel_slam.pointops import evenly, voxel_means
from tunnel_slam.registration.pairwise import Registration

COLOURS = {"target": "#0072b2", "source": "#e69f00"}
VIEWS = {"from above": (1, "across (m)"), "from the side": (2, "up (m)")}


def _core(cloud: Array) -> Array:
    """Finite points without the few far ones, which would shrink the picture, evenly spaced."""
    points = evenly(cloud, 200_003)[:, :3].astype(float)
    points = points[np.isfinite(points).all(1) & points.any(1)]
    if not len(points):
        return points
    middle = np.median(points, axis=0)
    distances = np.linalg.norm(points - middle, axis=1)
    reach = np.quantile(distances, 0.98) + 1e-6
    return voxel_means(points[distances <= reach] - middle, reach / 100) + middle


def render_pair(source: Array, target: Array, found: Registration) -> str:
    """The pictures are turned so that the target's longer side runs from left to right."""
    source, target, shown_from_target = _core(source), _core(target), np.eye(4)
    if len(target) > 2:
        x, y = np.linalg.eigh(np.cov(target[:, :2].T))[1][:, -1]
        shown_from_target = invert(rigid(yaw_rotation(np.arctan2(y, x)), target.mean(0)))
    plots = []
    for view, (row, label) in VIEWS.items():
        for stage, transform in (("Before", np.eye(4)), ("After", found.transform)):
            traces = []
            for name, points in (("target", target), ("source", apply(transform, source))):
                shown = apply(shown_from_target, points).T
                dots = {"color": COLOURS[name], "size": 2, "opacity": 0.6}
                traces.append(trace_of(name, shown[0], shown[row], "", "markers", marker=dots))
            plots.append(plot_of(f"{stage}, {view}", traces, "along (m)", label, scaleanchor="x"))
            plots[-1]["layout"]["legend"]["itemsizing"] = "constant"
    distance, turn = separation(found.transform, np.eye(4))
    facts = {
        "method": found.method,
        "result": "accepted" if found.accepted else "not accepted",
        "overlap": f"{found.overlap:.2f}",
        "motion": f"{distance:.3f} m, {np.degrees(turn):.2f}°",
    }
    return render_page("tunnel_slam registration", facts, list(filter(None, [found.reason])), plots)
