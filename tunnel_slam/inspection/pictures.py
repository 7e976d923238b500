"""The unrolled lining in colour: chainage runs to the right, and the crown along the middle."""

from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.inspection.cells import CELL
from tunnel_slam.inspection.lining import Lining

UNSEEN = (190, 200, 190)
WHITE = (255, 255, 255)
BLUES = ((33, 78, 160), (70, 125, 190), (150, 195, 225))
REDS = ((245, 165, 125), (215, 90, 70), (170, 20, 40))
DIVERGING = (*BLUES, WHITE, *REDS)
QUIET = (*BLUES, WHITE, WHITE, WHITE, *REDS)  # so that noise stays white
HOURS = ("6 floor", "9 left", "12 crown", "3 right", "6 floor")
ZOOM = 2  # pixels a cell
LEFT, TOP, RIGHT, BOTTOM = 90, 56, 100, 48  # pixels
NARROWEST = 620
BAR = 16


@dataclass(frozen=True)
class Style:
    title: str
    unit: str
    factor: float  # from a layer's values to that unit
    limits: tuple[float, float]
    colours: tuple[tuple[int, int, int], ...]

    def levels(self, values: Array) -> Array:
        """Indices into `palette`."""
        low, high = self.limits
        scaled = ((self.factor * values - low) * (254 / (high - low))).clip(0, 254)
        return np.nan_to_num(scaled + 0.5, nan=255).astype(np.uint8)

    @property
    def palette(self) -> Array:
        stops = np.linspace(0, 254, len(self.colours))
        ramps = [np.interp(range(255), stops, channel) for channel in np.transpose(self.colours)]
        return np.vstack([np.column_stack(ramps), UNSEEN]).round().astype(np.uint8)


STYLES = {
    "reflectivity": Style("Reflectivity", "x usual", 1, (0, 2), ((0, 0, 0), WHITE)),
    "deviation": Style(
        "Deviation from the usual section", "mm inward", 1000, (-100, 100), DIVERGING
    ),
    "change": Style("Change since the map", "mm inward", 1000, (-30, 30), QUIET),
}


def _write(canvas: Array, text: str, x: float, y: float, anchor: float = 0.0) -> None:
    """`anchor` is the share of the text that lies left of x."""
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
    corner = round(x - anchor * width), round(y + height / 2)
    cv2.putText(canvas, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)


def _draw_axes(canvas: Array, first: float, width: int, height: int) -> None:
    for hour, y in zip(HOURS, np.linspace(TOP, TOP + height - 1, 5).astype(int), strict=True):
        canvas[y, LEFT - 5 : LEFT] = 0
        _write(canvas, hour, LEFT - 8, y, 1)
    for chainage in np.arange(5 * np.ceil(first / 5), first + CELL * width / ZOOM + 1e-6, 5):
        x = LEFT + round((chainage - first) / CELL * ZOOM)
        canvas[TOP + height : TOP + height + 5, x] = 0
        _write(canvas, f"{chainage + 0:.0f}", x, TOP + height + 14, 0.5)
    _write(canvas, "chainage (m)", LEFT + width / 2, TOP + height + 34, 0.5)


def _draw_scale(canvas: Array, style: Style, x: int, height: int) -> None:
    levels = np.linspace(254, 0, height).astype(int)
    canvas[TOP : TOP + height, x : x + BAR] = style.palette[levels, None]
    for share in np.linspace(0, 1, 5):
        value = np.interp(share, (0, 1), style.limits[::-1])
        _write(canvas, f"{value:g}", x + BAR + 4, TOP + share * height)
    _write(canvas, style.unit, x, TOP - 16)


def picture(lining: Lining, layer: str, sheet: slice) -> Array:
    """One sheet as RGB, with its axes and its scale."""
    style, first = STYLES[layer], lining.first + CELL * sheet.start
    coloured = style.palette.take(style.levels(lining.layers[layer][sheet]).T, axis=0)
    height, width = ZOOM * np.array(coloured.shape[:2])
    canvas = np.full((TOP + height + BOTTOM, max(LEFT + width + RIGHT, NARROWEST), 3), 255, "u1")
    drawing = cv2.resize(coloured, (width, height), interpolation=cv2.INTER_NEAREST)
    for number, change in enumerate((lining.changes or []) * (layer == "change"), 1):
        x, y = (change.chainage - first) / CELL * ZOOM, (change.clock + 6) % 12 / 12 * height
        radius = max(change.length, change.width) / CELL * ZOOM / 2 + 8
        cv2.circle(drawing, (round(x), round(y)), round(radius), (0, 0, 0), 1, cv2.LINE_AA)
        _write(drawing, str(number), x + radius + 3, y)
    canvas[TOP : TOP + height, LEFT : LEFT + width] = drawing
    cv2.rectangle(canvas, (LEFT - 1, TOP - 1), (LEFT + width, TOP + height), (0, 0, 0))
    _write(canvas, f"{style.title}. {ZOOM / CELL:.0f} pixels a metre; green-grey: unknown", 10, 16)
    _draw_axes(canvas, first, width, height)
    _draw_scale(canvas, style, LEFT + width + 14, height)
    return canvas
