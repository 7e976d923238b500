"""The lining of a run, unrolled, and what has changed since the visit that made its map."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.inspection.cells import CELL, Grid, Unroller, columns_for, surface_of
from tunnel_slam.inspection.centre_line import CentreLine
from tunnel_slam.inspection.relief import LEAST_SIGMAS, change_of, deviation_of
from tunnel_slam.keyframe_map import KeyframeMap

SHEET = 1000  # rows that are worked on, and drawn, at a time
MARGIN = 4.0  # metres past the ends of the drive
OUTLINE, LEAST_DEPTH = 0.008, 0.014  # metres
LEAST_AREA = 0.1  # square metres


@dataclass(frozen=True)
class Change:
    chainage: float
    clock: float  # hours
    length: float  # metres along the tunnel
    width: float  # metres round it
    area: float
    depth: float  # positive where the wall has come inward


@dataclass(frozen=True)
class Lining:
    """Each layer has a row every `CELL` of chainage, and columns from 6 o'clock round to 6."""

    first: float  # chainage at which the first row begins
    layers: dict[str, Array]  # some of reflectivity, deviation and change; NaN where unknown
    changes: list[Change] | None  # None on a first visit

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layers["deviation"].shape

    @property
    def last(self) -> float:
        return self.first + CELL * self.shape[0]


def sheets(rows: int) -> list[slice]:
    """Of equal length, so that none is too short to have a usual section."""
    bounds = np.linspace(0, rows, -(-rows // SHEET) + 1).astype(int).tolist()
    return list(map(slice, bounds[:-1], bounds[1:]))


def _changes(change: Array, sigmas: Array, widths: Array, first: float) -> list[Change]:
    """`widths` are the cells' metres round the tunnel."""
    # Cut the ring where least has changed, so that the cut parts nothing.
    cut = int((np.abs(change) > OUTLINE).sum(0).argmin())
    change, sigmas, widths = (np.roll(values, -cut, -1) for values in (change, sigmas, widths))
    found = []
    for sign in (1, -1):
        _, labels, boxes, _ = cv2.connectedComponentsWithStats((sign * change > OUTLINE).view("u1"))
        for label, (column, row, columns, rows, _) in enumerate(boxes[1:], 1):
            box = np.s_[row : row + rows, column : column + columns]
            depths = np.where(labels[box] == label, sign * change[box], 0)
            area = CELL * float(((depths > 0) * widths[box]).sum())
            clear = depths > np.maximum(LEAST_DEPTH, LEAST_SIGMAS * sigmas[box])
            if area >= LEAST_AREA and clear.any():
                middle = (np.indices(depths.shape) * depths).sum((1, 2)) / depths.sum() + 0.5
                chainage = first + CELL * (row + middle[0])
                clock = (6 + 12 * (cut + column + middle[1]) / change.shape[1]) % 12
                sizes = CELL * rows, widths[box][0].sum(), area, sign * depths.max()
                found.append(Change(*map(float, (chainage, clock, *sizes))))
    return sorted(found, key=lambda item: item.chainage)


def unroll(keyframes: KeyframeMap, saved: KeyframeMap | None = None) -> Lining | None:
    """None outside a tunnel. With the `saved` map that `keyframes` lie in, changes are found."""
    if keyframes.centre_line is None or not keyframes.submaps:
        return None
    line = CentreLine(keyframes.centre_line)
    now, before = Unroller(keyframes, line), Unroller(saved, line) if saved else None
    if not len(now.chainages):
        return None
    first = math.floor(now.chainages.min() - MARGIN)
    rows = round((math.ceil(now.chainages.max() + MARGIN) - first) / CELL)
    parts = sheets(rows)
    usual = [now.usual_radii(first + CELL * part.start, first + CELL * part.stop) for part in parts]
    columns = columns_for(np.array(usual))
    names = ["reflectivity", "deviation", *(["change", "sigmas", "widths"] if before else [])]
    layers = {name: np.empty((rows, columns), np.float32) for name in names}
    for sheet, radii in zip(parts, usual, strict=True):
        grid = Grid(first + CELL * sheet.start, sheet.stop - sheet.start, columns, radii)
        surface = surface_of(now, grid)
        layers["reflectivity"][sheet] = np.exp(surface.shades)
        layers["deviation"][sheet] = deviation_of(surface, grid)
        if before:
            change = change_of(surface_of(before, grid), surface, grid)
            layers["change"][sheet], layers["sigmas"][sheet] = change
            layers["widths"][sheet] = grid.radii / grid.facing * 2 * np.pi / columns
    changes = None
    if before:
        changes = _changes(layers["change"], layers.pop("sigmas"), layers.pop("widths"), first)
    if np.isnan(layers["reflectivity"]).all():
        del layers["reflectivity"]
    return Lining(first, layers, changes)
