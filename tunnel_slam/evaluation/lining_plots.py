"""The report's pictures of the lining, and its view in 3-D."""

import base64
import io

import numpy as np
import PIL.Image

from tunnel_slam.evaluation.page import Plot, plot_of, trace_of
from tunnel_slam.geometry import Array
from tunnel_slam.inspection.cells import CELL
from tunnel_slam.inspection.centre_line import clock_text
from tunnel_slam.inspection.lining import Change, Lining
from tunnel_slam.inspection.pictures import HOURS, STYLES, UNSEEN
from tunnel_slam.pointops import evenly

WIDEST = 3000  # pixels
FRAMED = {
    "showgrid": False,
    "zeroline": False,
    "showline": True,
    "mirror": True,
    "ticks": "outside",
}
MOST_CHANGES = 50
VIEW_POINTS = 20_000
VIEW_LENGTH = 2.8  # the diagonal, in the scene's units


def _shrunk(values: Array, step: int, keep_peaks: bool) -> Array:
    """Every so many rows as one. A small change must not be averaged away."""
    if step == 1:
        return values
    padded = np.pad(values, ((0, -len(values) % step), (0, 0)), constant_values=np.nan)
    groups = padded.reshape(-1, step, values.shape[1])
    if keep_peaks:
        peaks = np.nan_to_num(np.abs(groups), nan=-1).argmax(1, keepdims=True)
        return np.take_along_axis(groups, peaks, 1)[:, 0]
    counts = np.isfinite(groups).sum(1)
    return np.nansum(groups, 1) / np.where(counts, counts, np.nan)


def _rings(changes: list[Change]) -> Plot:
    x, y = np.array([(change.chainage, (change.clock + 6) % 12) for change in changes]).T
    ring = {"symbol": "circle-open", "size": 34, "color": "#222222"}
    texts = [", ".join(_described(change)) for change in changes]
    return trace_of("changes", x, y, "", "markers", marker=ring, text=texts, hoverinfo="text")


def lining_plot(lining: Lining, layer: str) -> Plot:
    style, step = STYLES[layer], -(-lining.shape[0] // WIDEST)
    levels = style.levels(_shrunk(lining.layers[layer], step, layer == "change")).T
    picture, file = PIL.Image.fromarray(np.ascontiguousarray(levels)), io.BytesIO()
    picture.putpalette(style.palette.tobytes())
    picture.save(file, "PNG", compress_level=3)
    stops = np.linspace(0, 1, len(style.colours)).tolist()
    scale = {
        "color": style.limits,
        "colorscale": [(at, f"rgb{rgb}") for at, rgb in zip(stops, style.colours, strict=True)],
        "colorbar": {"title": {"text": style.unit}, "thickness": 14},
        "opacity": 0,
    }
    corners = np.array([lining.first, lining.last]), np.array([0, 12])
    traces = [trace_of("", *corners, "", "markers", marker=scale, hoverinfo="skip")]
    traces += [_rings(lining.changes)] if layer == "change" and lining.changes else []
    clock = {"range": [12, 0], "tickvals": [0, 3, 6, 9, 12], "ticktext": HOURS}
    plot = plot_of(style.title, traces, "chainage (m)", "clock", **FRAMED, **clock)
    plot["layout"]["xaxis"] |= {"range": [lining.first, lining.last], **FRAMED}
    plot["layout"]["margin"] |= {"l": 100, "r": 130, "t": 10}  # so that the pictures line up
    place = {"x": lining.first, "y": 0, "sizex": CELL * step * levels.shape[1], "sizey": 12}
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    image = {"source": source, "xref": "x", "yref": "y", "sizing": "stretch", "layer": "below"}
    plot["layout"] |= {
        "images": [image | place],
        "showlegend": False,
        "plot_bgcolor": f"rgb{UNSEEN}",
    }
    return plot | {"wide": True}


def _described(change: Change) -> list[str]:
    size = f"{change.length:.1f} x {change.width:.1f} m"
    depth = f"{1000 * abs(change.depth):.0f} mm {'inward' if change.depth > 0 else 'outward'}"
    return [f"{change.chainage:.2f} m", clock_text(change.clock), size, depth]


def change_table(changes: list[Change]) -> list[list[str]]:
    """The largest, numbered as in changes.csv."""
    largest = np.argsort([-abs(change.depth) * change.area for change in changes])[:MOST_CHANGES]
    rows = [[str(index + 1), *_described(changes[index])] for index in sorted(largest)]
    return [["change", "chainage", "clock", "size", "depth"], *rows] if rows else []


def _axis(name: str, low: float, high: float, origin: float) -> Plot:
    step = 10 ** np.floor(np.log10(high - low))
    step *= 2 if high - low > 5 * step else 1
    ticks = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return {
        "title": {"text": f"{name} (m)"},
        "range": [low - origin, high - origin],
        "tickvals": (ticks - origin).tolist(),
        "ticktext": [f"{tick + 0:.0f}" for tick in ticks],
    }


def view_plot(cloud: Array, track: Array, colour: str) -> Plot:
    """WebGL has 32-bit numbers, so it gets offsets; ticks and hover texts give the true values."""
    cloud = cloud[np.random.default_rng(0).choice(len(cloud), min(len(cloud), VIEW_POINTS), False)]
    track = evenly(track, 2000)
    low, high = np.quantile(np.vstack([cloud[:, :3], track]), [0.005, 0.995], axis=0)
    low, high = np.minimum(low, track.min(0)) - 1, np.maximum(high, track.max(0)) + 1
    origin = low.round()

    def trace(name: str, points: Array, **style: object) -> Plot:
        offsets = dict(zip("xyz", (points - origin).T.round(2).tolist(), strict=True))
        hover = " ".join(f"%{{customdata[{k}]:.2f}}" for k in range(3))
        true = {"customdata": points.round(2).tolist(), "hovertemplate": hover}
        return {"type": "scatter3d", "name": name, **offsets, **true, **style}

    shades = (99 * cloud[:, 3] / max(np.quantile(cloud[:, 3], 0.98), 1e-9)).clip(0, 99).astype(int)
    dots = {"size": 1.5, "color": shades.tolist(), "colorscale": [(0, "#222"), (1, "#bbb")]}
    traces = [
        trace("map", cloud[:, :3], mode="markers", marker=dots),
        trace("estimate", track, mode="lines", line={"color": colour, "width": 6}),
    ]
    sides = VIEW_LENGTH * (high - low) / np.linalg.norm(high - low)
    scene = {f"{n}axis": _axis(n, low[k], high[k], origin[k]) for k, n in enumerate("xyz")}
    scene["aspectratio"] = dict(zip("xyz", sides.tolist(), strict=True))
    way = (track[np.linalg.norm(track - track[0], axis=1).argmax()] - track[0]) @ [1, 1j, 0]
    eye = 1.7 * np.exp(1j * (np.angle(way) - 1.9))  # on the right, and a little behind
    scene["camera"] = {"eye": {"x": eye.real, "y": eye.imag, "z": 0.7}}
    layout = {"scene": scene, "showlegend": False, "margin": dict.fromkeys("lrtb", 0)}
    return {"title": "The map in 3-D", "data": traces, "layout": layout, "wide": True}
