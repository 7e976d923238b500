"""A map's points, gathered in cells of chainage and clock position."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.inspection.centre_line import CentreLine
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.pointops import evenly, inlined, kernel, log_reflectivity, turn_of, turns
from tunnel_slam.registration.cross_section import DIRECTIONS, outline

CELL = 0.1  # metres along the tunnel, and about as much round it
MOST_COLUMNS = 720
SIGHT = 20.0  # metres along the tunnel, up to which a keyframe's points count
CLEAR_RANGE = 6.0  # metres; beyond it, a keyframe's error of attitude outweighs the noise
SAME_SURFACE = 0.2  # metres along a radius
LEAST_SPREAD, USUAL_SPREAD = 0.012, 0.01  # metres
BLUR = 13  # directions of the usual section
# How a point's radius, weight and shade are packed below its cell's 20 bits. Level 0 is NaN.
BITS, LOWEST, UNITS = (20, 11, 13), (-50.0, 0.0, -4.0), (0.0001, 0.0005, 0.001)
VALUE_BITS = sum(BITS)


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
        own = submap.points[::step] * np.float32(submap.unit)
        return self._line.straightened(own, pose), own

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
def _enter(straight: Array, own: Array, shade: Array, usual: Array, box: Array) -> Array:
    """For each point one number, to sort by: cell, radius less the usual, weight and shade."""
    first, rows, columns, sensor = box[0], box[1], box[2], box[3]
    entries, count = np.empty(len(own), np.uint64), 0
    for i in range(len(own)):
        row = (straight[i, 0] - first) / CELL
        if 0 <= row < rows and abs(straight[i, 0] - sensor) < SIGHT:
            share = turn_of(np.float32(-straight[i, 2]), np.float32(straight[i, 1]))
            entry = np.uint64(int(row) * int(columns) + min(int(share * columns), int(columns) - 1))
            radius = np.sqrt(straight[i, 1] ** 2 + straight[i, 2] ** 2)
            radius -= usual[min(int(share * len(usual)), len(usual) - 1)]
            weight = 1 / (1 + (own[i, 0] ** 2 + own[i, 1] ** 2 + own[i, 2] ** 2) / CLEAR_RANGE**2)
            for k, value in enumerate((radius, weight, np.float64(shade[i]))):
                level = min(max((value - LOWEST[k]) / UNITS[k] + 0.5, 1), (1 << BITS[k]) - 1)
                entry = entry << np.uint64(BITS[k]) | np.uint64(level if value == value else 0)
            entries[count], count = entry, count + 1
    return entries[:count]


@inlined
def _unpack(entries: Array, start: int, values: Array) -> tuple[int, int]:
    """Puts the values of the cell that begins at `start` in rows; returns it and its end."""
    cell, end = entries[start] >> np.uint64(VALUE_BITS), start
    while end < len(entries) and entries[end] >> np.uint64(VALUE_BITS) == cell:
        entry = entries[end]
        for k in range(2, -1, -1):
            level, entry = entry & np.uint64((1 << BITS[k]) - 1), entry >> np.uint64(BITS[k])
            values[end - start, k] = LOWEST[k] + UNITS[k] * np.int64(level) if level else np.nan
        end += 1
    return int(np.int64(cell)), end


@kernel
def _farthest_surface(entries: Array, cells: int) -> Array:
    """The wall is the farthest thing that was seen twice: people and vehicles pass before it."""
    found, end = np.full((3, cells), np.nan, np.float32), 0
    values = np.empty((len(entries), 3), np.float32)  # only the first few pages are ever touched
    while end < len(entries):
        start = end
        cell, end = _unpack(entries, start, values)
        low, high = 0, end - start - 1
        while high > low and values[high, 0] - values[high - 1, 0] > SAME_SURFACE / 2:
            high -= 1
        if high == low and abs(values[low, 0]) > SAME_SURFACE:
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
    entered = [np.empty(0, np.uint64)]
    for straight, own, shade, sensor in unroller.views(grid.first, grid.first + CELL * grid.rows):
        box = np.array([grid.first, grid.rows, grid.columns, sensor])
        entered.append(_enter(straight, own, shade, grid.usual, box).copy())
    entries = np.concatenate(entered)
    entries.sort()
    found = _farthest_surface(entries, grid.rows * grid.columns)
    offsets, sigmas, shades = found.reshape(3, grid.rows, grid.columns)
    return Surface(grid.radii + offsets, sigmas, shades)
