"""Finds the centre line of a map, and the chainage of a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tunnel_slam.geometry import Array, apply, invert
from tunnel_slam.inspection.centre_line import CentreLine
from tunnel_slam.keyframe_map import KeyframeMap, Submap
from tunnel_slam.pointops import Planes, evenly, voxel_labels
from tunnel_slam.registration.tube import Tube, axis_frame, long_and_closed
from tunnel_slam.results import chainage as along_route
from tunnel_slam.settings import Chainage
from tunnel_slam.tracking.residuals import robust_weights

STEP = 0.5  # metres between the line's rows
SPACING = 1.5  # metres between the keyframes that are measured
SIGHT, BEYOND = 15.0, 30.0  # metres: of a keyframe's fit, and of line past the first and last
PATCH, PATCH_POINTS = 0.2, 6  # typical ranges
FEWEST_PATCHES = 40
FACING, MOST_FACING = 0.5, 0.15  # a cosine to the axis, and the share of patches that may exceed it
SHARPEST_TURN = 0.8  # cosine between two sections of one tunnel
LONGEST_GAP = 60.0  # metres without a section, as in a cavern
SURE_LENGTH = 30.0  # metres; a shorter tube must be most of the drive
SMOOTH_AXIS, SMOOTH_CENTRE, USUAL_CENTRE = 3.0, 6.0, 25.0  # metres, one sigma
WIDER = 0.3  # metres of half width that make a lay-by
TREND_PRIOR = 50.0  # square metres; over a few metres, the walls tell the direction better


@dataclass(frozen=True)
class _Section:
    centre: Array
    axis: Array
    turn: Array  # of the axis, a metre
    half_width: float


def _section(submap: Submap, pose: Array) -> _Section | None:
    """In the map's frame. None outside a tunnel."""
    points = (evenly(submap.points, 9000) * np.float32(submap.unit)) @ pose[:3, :3].T
    if len(points) < FEWEST_PATCHES:
        return None
    ranges = np.linalg.norm(points, axis=1)
    typical = max(float(np.median(ranges)), 1.0)
    near, patch = points[ranges < max(SIGHT, 3 * typical)], PATCH * typical
    labels = voxel_labels(near, patch)[0]
    planes = Planes.of_labels(near, labels)
    flat = (planes.thickness < 0.3 * planes.width) & (planes.width > 0.1 * patch)
    flat &= np.bincount(labels) >= PATCH_POINTS
    if flat.sum() < FEWEST_PATCHES:
        return None
    centres, normals = planes.centres[flat].astype(float), planes.normals[flat].astype(float)
    tube = Tube.fitted(centres, normals)
    straight = tube.straightened(points)
    facing = np.abs(np.einsum("ij,ij->i", tube.along(centres), normals)) > FACING
    if facing.mean() > MOST_FACING or not long_and_closed(straight):
        return None
    _, left, up = axis_frame(tube.axis) @ tube.tube_from_cloud[:3, :3].T
    # The walls are measured abreast, where no lay-by ahead counts. The crown is only seen ahead.
    distances = np.abs(straight[:, 0])
    abreast = straight[distances <= np.quantile(distances, 0.3)]
    sides = np.quantile(abreast @ left, [0.01, 0.99])
    height = np.quantile(straight[distances < 2 * SIGHT] @ up, [0.01, 0.995]).mean()
    centre = apply(invert(tube.tube_from_cloud), sides.mean() * left + height * up)
    turn = tube.curvature * tube.tube_from_cloud[1, :3]
    return _Section(centre + pose[:3, 3], tube.axis, turn, float(np.ptp(sides)) / 2)


def _spaced(keyframes: KeyframeMap) -> list[int]:
    chosen: list[int] = []
    for index, pose in enumerate(keyframes.poses):
        if not chosen or np.linalg.norm((pose - keyframes.poses[chosen[-1]])[:3, 3]) > SPACING:
            chosen.append(index)
    return chosen


def _longest_tube(sections: list[_Section]) -> list[_Section]:
    breaks = [
        index
        for index, (a, b) in enumerate(pairwise(sections), 1)
        if abs(a.axis @ b.axis) < SHARPEST_TURN or np.linalg.norm(a.centre - b.centre) > LONGEST_GAP
    ]
    return max((sections[a:b] for a, b in pairwise([0, *breaks, len(sections)])), key=len)


def _smoothed(values: Array, metres: float) -> Array:
    """Rows `STEP` apart. A trend goes on through the ends."""
    half = round(3 * metres / STEP)
    weights = np.exp(-0.5 * (np.arange(-half, half + 1) * STEP / metres) ** 2)
    padded = np.pad(values, ((half, half), (0, 0)), "reflect", reflect_type="odd")
    return sliding_window_view(padded, len(weights), axis=0) @ (weights / weights.sum())


def _usual_at(place: float, places: Array, offsets: Array) -> Array:
    """A robust trend through the nearby rows of offset and half width, but for lay-bys."""
    middle = np.clip(place, places[0], places[-1])
    rows = np.abs(places - middle) < 3 * USUAL_CENTRE
    rows &= offsets[:, 3] < np.quantile(offsets[rows, 3], 0.25) + WIDER
    places, offsets = places[rows], offsets[rows]
    terms = np.column_stack([np.ones(len(places)), places - middle])
    nearness = np.exp(-0.5 * (terms[:, 1] / USUAL_CENTRE) ** 2)
    trend = np.stack([np.median(offsets, axis=0), np.zeros(4)])
    for scale in (1.0, 0.3):
        misses = np.linalg.norm(offsets - terms @ trend, axis=1)
        weighted = terms.T * nearness * robust_weights(misses, scale)
        trend = np.linalg.solve(weighted @ terms + np.diag([0, TREND_PRIOR]), weighted @ offsets)
    return trend[0] + (place - middle) * trend[1] * [1, 1, 1, 0]


def _resampled(at: Array, places: Array, values: Array) -> Array:
    return np.column_stack([np.interp(at, places, column) for column in values.T])


def _integral(rates: Array) -> Array:
    return STEP * (np.cumsum(rates, axis=0) - (rates + rates[0]) / 2)


def _line_through(sections: list[_Section]) -> Array:
    """It follows the walls' direction, which a lay-by does not change, and the usual centre."""
    centres, axes, turns, widths = map(
        np.array, zip(*(vars(s).values() for s in sections), strict=True)
    )
    agree = np.sign(np.einsum("ij,ij->i", axes[1:], axes[:-1]))
    axes *= np.cumprod([1, *agree])[:, None]
    steps = np.einsum("ij,ij->i", np.diff(centres, axis=0), axes[1:] + axes[:-1]) / 2
    places = np.cumsum([0, *steps])
    # Only the first pass counts, so that a way back cannot make a second line.
    new = (places == np.maximum.accumulate(places)) | (places == np.minimum.accumulate(places))
    rows = np.flatnonzero(new)[np.argsort(places[new])]
    at = np.arange(places.min(), places.max() + STEP / 2, STEP)
    beyond = np.arange(STEP, BEYOND, STEP)[:, None]
    directions = _smoothed(_resampled(at, places[rows], axes[rows]), SMOOTH_AXIS)
    before = directions[0] - beyond[::-1] * np.median(turns[rows[:3]], axis=0)
    after = directions[-1] + beyond * np.median(turns[rows[-3:]], axis=0)
    directions = np.vstack([before, directions, after])
    line = _integral(directions / np.linalg.norm(directions, axis=1, keepdims=True))
    at = at[0] + STEP * (np.arange(len(line)) - len(beyond))
    places, knots = places[rows], np.linspace(at[0], at[-1], len(at) // 16)
    offsets = np.column_stack([centres[rows] - _resampled(places, at, line), widths[rows]])
    usual = np.array([_usual_at(knot, places, offsets) for knot in knots])
    offsets = _smoothed(_resampled(at, knots, usual), SMOOTH_CENTRE)
    line += offsets[:, :3]
    lengths = np.cumsum([0, *np.linalg.norm(np.diff(line, axis=0), axis=1)])
    table = np.column_stack([line, lengths, offsets[:, 3]])
    return _resampled(np.arange(0, lengths[-1], STEP), lengths, table)


def find_centre_line(keyframes: KeyframeMap, route: Array, wanted: Chainage) -> Array | None:
    """The table of a `CentreLine`, on which the N x 3 `route` begins at the wanted chainage."""
    chosen = _spaced(keyframes)
    fewest = min(len(chosen) / 2, SURE_LENGTH / SPACING)

    def sections(step: int) -> Iterator[_Section]:
        measured = (_section(keyframes.submaps[k], keyframes.poses[k]) for k in chosen[::step])
        return filter(None, measured)

    if not any(sections(1 + int(fewest // 3))):  # a quick look will do where there is no tunnel
        return None
    if len(tube := _longest_tube(list(sections(1)))) < fewest:
        return None
    table = _line_through(tube)
    driven = CentreLine(table).of_route(route)
    driven -= driven[0]
    # The first drive's direction is that of its farthest point, whatever shunting came before.
    if (driven[np.abs(driven).argmax()] < -STEP) != wanted.falling:
        table = table[::-1] * [1, 1, 1, -1, 1]
    table[:, 3] += wanted.start - CentreLine(table).of_route(route)[0]
    return table


def centre_line_of_saved(saved: KeyframeMap, wanted: Chainage) -> Array | None:
    """A map that was saved without one began at its origin."""
    if saved.centre_line is not None:
        return saved.centre_line
    route = np.array([np.zeros(3), *(pose[:3, 3] for pose in saved.poses)])
    return find_centre_line(saved, route, wanted)


def chainage_of(positions: Array, centre_line: Array | None, wanted: Chainage) -> Array:
    if not len(positions):
        return np.empty(0)
    if centre_line is None:
        return wanted.start + along_route(positions) * (-1 if wanted.falling else 1)
    return CentreLine(centre_line).of_route(positions)
