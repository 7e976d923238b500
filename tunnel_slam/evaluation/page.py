"""One HTML page of facts and plots, which needs no network."""

import json
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import evenly

MOST_POINTS = 15_000
IN_FULL = {"exponentformat": "none", "hoverformat": ".3f", "automargin": True}  # not "5.1M"
Plot = dict[str, Any]


def trace_of(name: str, x: Array, y: Array, colour: str, mode: str = "lines", **more: Any) -> Plot:
    x, y = (np.round(evenly(values, MOST_POINTS).astype(float), 4).tolist() for values in (x, y))
    style = {"line": {"color": colour, "width": 2}, "marker": {"color": colour, "size": 4}}
    # Plotly reads tags in a label, and templates in its hover text.
    label = escape(name, quote=False).replace("%{", "%&#123;").replace("$", "&#36;")
    return {"name": label, "x": x, "y": y, "mode": mode} | style | more


def plot_of(title: str, traces: list[Plot], x: str, y: str, **y_axis: Any) -> Plot:
    layout = {
        "xaxis": {"title": {"text": x}, "zeroline": False, **IN_FULL},
        "yaxis": {"title": {"text": y}, **y_axis},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "showlegend": True,
        "modebar": {"orientation": "v"},
        "margin": {"l": 60, "r": 32, "t": 30, "b": 45},
    }
    return {"title": title, "data": traces, "layout": layout}


def _table(rows: Sequence[list[str]]) -> str:
    """The first row holds the headings."""
    tags = ["th", *["td"] * len(rows)]
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(tags, rows, strict=False)
    )
    return f"<table>{''.join(lines)}</table>" if rows else ""


def render_page(
    title: str,
    facts: dict[str, str],
    warnings: list[str],
    plots: list[Plot],
    table: Sequence[list[str]] = (),
) -> str:
    page = files("tunnel_slam.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    return Template(page).substitute(
        title=escape(title),
        facts="".join(
            f"<div><dt>{escape(name)}</dt><dd>{escape(text)}</dd></div>"
            for name, text in facts.items()
        ),
        warnings="".join(f"<li>{escape(warning)}</li>" for warning in warnings),
        sections="".join(
            f'<section class="{"wide" if plot.get("wide") else "half"}">'
            f'<h2>{escape(plot["title"])}</h2><div class="plot"></div></section>'
            for plot in plots
        ),
        table=_table(table),
        # So that no text can end the script.
        plots=json.dumps(plots, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
    )
