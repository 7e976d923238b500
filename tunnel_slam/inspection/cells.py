"""A map's points, gathered in cells of chainage and clock position."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import Array, apply
from tunnel_slam.inspection.centre_line import CentreLine, clock_of
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.pointops import evenly, kernel, log_reflectivity, turns
from tunnel_slam.registration.cross_section import DIRECTIONS, outline

CELL = 0.1  # metres along the tunnel, and about as much round it
MOST_COLUMNS = 720
SIGHT = 20.0  # metres along the tunnel, up to which a keyframe's points count
CLEAR_RANGE = 6.0  # metres; beyond it, a keyframe's error of attitude outweighs the noise
SAME_SURFACE = 0.2  # metres along a radius
LEAST_SPREAD, USUAL_SPREAD = 0.012, 0.01  # metres
BLUR = 13  # directions of the usual section


class Unroller:
    """The keyframes of a map, in the coordinates of a centre line."""

    def __init__(self, keyframes: KeyframeMap, line: CentreLine) -> None:
        self._keyframes, self._line = keyframes, line
        self._sensors = line.straightened(np.array(keyframes.poses)[:, :3, 3])
        self._inside = np.flatnonzero(line.holds(self._sensors))

    @property
    def chainages(self) -> Array:
        """Of the keyframes that are in the tunnel."""
        return self._sensors[self._inside, 0]

    def _straight(self, index: int, step: int = 1) -> tuple[Array, Array]:
        """A keyframe's points along the line, and in its own frame."""
        submap, pose = self._keyframes.submaps[index], self._keyframes.poses[index]
        own = submap.points[::step] * np.float64(submap.unit)
        return self._line.straightened(apply(pose, own), pose[:3, 3]), own

    def _near(self, first: float, last: float) -> Array:
        return self._inside[(self.chainages > first - SIGHT) & (self.chainages < last + SIGHT)]

    def usual_radii(self, first: float, last: float) -> Array:
        """The wall's distance from the line in each of `DIRECTIONS`, clockwise from the floor."""
        near = self._near(first, last)
        clouds = [self._straight(k, 3)[0] for k in evenly(near if len(near) else self._inside, 10)]
        straight = np.vstack(clouds)
        from_floor = straight[:, :0:-1] * [1, -1]
        seen, radii = outline(straight, turns(from_floor, DIRECTIONS), np.hypot(*from_floor.T))
        radii = np.interp(np.arange(DIRECTIONS), seen, radii, period=DIRECTIONS)
        return np.median([np.roll(radii, k - BLUR // 2) for k in range(BLUR)], axis=0)

    def views(self, first: float, last: float) -> Iterator[tuple[Array, Array, Array, float]]:
        """Of each keyframe near that stretch: its points twice, their shade, and its chainage."""
        for index in self._near(first, last):
            shade = log_reflectivity(self._keyframes.submaps[index].reflectivity.astype(np.float32))
            straight, own = self._straight(index)
            shade = np.full(len(own), np.nan, np.float32) if shade is None else shade
            yield straight, own, shade, self._sensors[index, 0]


def columns_for(radii: Array) -> int:
    """A whole number an hour."""
    return int(np.clip(12 * round(2 * np.pi * np.median(radii) / CELL / 12), 48, MOST_COLUMNS))


@dataclass(frozen=True)
class Grid:
    """Rows rise in chainage. Columns go clockwise from the floor, over the left wall."""

    first: float  # chainage at which the first row begins
    rows: int
    columns: int
    usual: Array  # `Unroller.usual_radii`

    @cached_property
    def radii(self) -> Array:
        """The usual one of each column."""
        middles = (np.arange(self.columns) + 0.5) * DIRECTIONS / self.columns - 0.5
        return np.interp(middles, np.arange(DIRECTIONS), self.usual).astype(np.float32)

    @cached_property
    def facing(self) -> Array:
        """The cosine between each column's radius and the usual wall's normal."""
        slopes = (np.roll(self.radii, -1) - np.roll(self.radii, 1)) * self.columns / (4 * np.pi)
        cosines = self.radii / np.hypot(self.radii, slopes)
        return np.median([np.roll(cosines, k) for k in range(-3, 4)], axis=0).clip(0.25)


@dataclass(frozen=True)
class Surface:
    """Rows x columns; NaN where nothing was seen."""

    radii: Array
    sigmas: Array  # of the radii
    shades: Array  # log reflectivity


@kernel
def _enter(
    straight: Array, own: Array, hours: Array, shade: Array, usual: Array, box: Array
) -> tuple[Array, Array]:
    """Each point's cell; its radius less the usual, its weight and its shade."""
    first, rows, columns, sensor = box[0], box[1], box[2], box[3]
    cells, values, count = np.empty(len(own), np.int32), np.empty((len(own), 3), np.float32), 0
    for i in range(len(own)):
        row = (straight[i, 0] - first) / CELL
        if 0 <= row < rows and abs(straight[i, 0] - sensor) < SIGHT:
            share = hours[i] / 12 + (0.5 if hours[i] < 6 else -0.5)
            cells[count] = int(row) * int(columns) + min(int(share * columns), int(columns) - 1)
            radius = np.sqrt(straight[i, 1] ** 2 + straight[i, 2] ** 2)
            values[count, 0] = radius - usual[min(int(share * len(usual)), len(usual) - 1)]
            squared = own[i, 0] ** 2 + own[i, 1] ** 2 + own[i, 2] ** 2
            values[count, 1], values[count, 2] = 1 / (1 + squared / CLEAR_RANGE**2), shade[i]
            count += 1
    return cells[:count], values[:count]


@kernel
def _by_cell(cells: Array, values: Array, count: int) -> tuple[Array, Array]:
    """The values in order of cell, and within each of radius; and where each cell begins."""
    bounds = np.zeros(count + 1, np.int64)
    for cell in cells:
        bounds[cell + 1] += 1
    bounds = np.cumsum(bounds)
    ends, ordered = bounds.copy(), np.empty_like(values)
    for i, cell in enumerate(cells):
        slot = ends[cell]
        ends[cell] += 1
        while slot > bounds[cell] and ordered[slot - 1, 0] > values[i, 0]:
            for k in range(3):
                ordered[slot, k] = ordered[slot - 1, k]
            slot -= 1
        for k in range(3):
            ordered[slot, k] = values[i, k]
    return ordered, bounds


@kernel
def _farthest_surface(values: Array, bounds: Array) -> Array:
    """The wall is the farthest thing that was seen twice: people and vehicles pass before it."""
    found = np.full((3, len(bounds) - 1), np.nan, np.float32)
    for cell in range(len(bounds) - 1):
        low, high = bounds[cell], bounds[cell + 1] - 1
        while high > low and values[high, 0] - values[high - 1, 0] > SAME_SURFACE / 2:
            high -= 1
        if high < low or (high == low and abs(values[low, 0]) > SAME_SURFACE):
            continue
        while values[high, 0] - values[low, 0] > SAME_SURFACE:
            low += 1
        middle = (values[(low + high) // 2, 0] + values[(low + high + 1) // 2, 0]) / 2
        quarter = (high - low + 1) // 4
        spread = max(values[high - quarter, 0] - values[low + quarter, 0], LEAST_SPREAD)
        total = squares = first = second = shade = 0.0
        for i in range(low, high + 1):
            away = values[i, 0] - middle
            if abs(away) <= 2 * spread:
                weight = values[i, 1]
                total, squares = total + weight, squares + weight * weight
                shade += weight * values[i, 2]
                first, second = first + weight * away, second + weight * away * away
        count = total * total / squares
        variance = (count * (second - first * first / total) / total + USUAL_SPREAD**2) / count
        found[0, cell], found[2, cell] = middle + first / total, shade / total
        found[1, cell] = np.sqrt(variance / count)
    return found


def surface_of(unroller: Unroller, grid: Grid) -> Surface:
    cells, values = [np.empty(0, np.int32)], [np.empty((0, 3), np.float32)]
    for straight, own, shade, sensor in unroller.views(grid.first, grid.first + CELL * grid.rows):
        box = np.array([grid.first, grid.rows, grid.columns, sensor])
        entered = _enter(
            straight, own, clock_of(straight.astype(np.float32)), shade, grid.usual, box
        )
        cells.append(entered[0])
        values.append(entered[1])
    ordered = _by_cell(np.concatenate(cells), np.concatenate(values), grid.rows * grid.columns)
    offsets, sigmas, shades = _farthest_surface(*ordered).reshape(3, grid.rows, grid.columns)
    return Surface(grid.radii + offsets, sigmas, shades)
