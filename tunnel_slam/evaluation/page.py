"""One HTML page of facts and plots, which needs no network."""

import json
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly

MOST_POINTS = 15_000
Plot = dict[str, Any]


def trace_of(name: str, x: Array, y: Array, colour: str, mode: str = "lines", **more: Any) -> Plot:
    x, y = (np.round(evenly(values, MOST_POINTS).astype(float), 4).tolist() for values in (x, y))
    style = {"line": {"color": colour, "width": 2}, "marker": {"color": colour, "size": 4}}
    return {"name": name, "x": x, "y": y, "mode": mode} | style | more


def plot_of(title: str, traces: list[Plot], x: str, y: str, **y_axis: Any) -> Plot:
    layout = {
        "xaxis": {"title": {"text": x}, "zeroline": False},
        "yaxis": {"title": {"text": y}, **y_axis},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "modebar": {"orientation": "v"},
        "margin": {"l": 60, "r": 32, "t": 30, "b": 45},
    }
    return {"title": title, "data": traces, "layout": layout}


def render_page(title: str, facts: dict[str, str], warnings: list[str], plots: list[Plot]) -> str:
    page = files("tunnel_slam.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    return Template(page).substitute(
        title=escape(title),
        facts="".join(
            f"<div><dt>{name}</dt><dd>{escape(text)}</dd></div>" for name, text in facts.items()
        ),
        warnings="".join(f"<li>{escape(warning)}</li>" for warning in warnings),
        sections="".join(
            f'<section><h2>{plot["title"]}</h2><div class="plot"></div></section>' for plot in plots
        ),
        plots=json.dumps(plots),
        plotly=get_plotlyjs(),
    )
