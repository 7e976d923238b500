"""Pairs points without times with the places where the robot stood still."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.strides import Track
from tunnel_slam.geometry import Array, apply, procrustes
from tunnel_slam.pointops import evenly

STILL = 0.03  # metres in a second
FEWEST_POINTS, MOST_POINTS, MOST_STOPS = 3, 2000, 1000
LEAST_SHARE = 2 / 3  # of the points; the rest may be the station's own targets
SLACK, DRIFT = 0.1, 0.02  # metres, and share of the extent, by which a stop may miss its point
MOST_GUESSES, MOST_REFINED = 200, 300


def stop_times(prism: Track) -> Array:
    """The middle of each halt. At either end of the drive, half as long a rest will do."""
    times = prism.times
    around = (times + np.array([[-0.5], [0.5]])).clip(times[0], times[-1])
    moved = np.linalg.norm(prism.at(around)[0] - prism.positions, axis=2).sum(0)
    edges = np.flatnonzero(np.diff(moved < STILL, prepend=False, append=False)).reshape(-1, 2)
    middles = (edges.sum(1) - 1) // 2
    apart = np.linalg.norm(np.diff(prism.positions[middles], axis=0), axis=1) > STILL
    return times[middles[np.append(True, apart)[: len(middles)]]]


def _frame(first: Array, second: Array, up: Array) -> Array:
    """Three points that fix a rigid motion: a pair, and one above its middle."""
    return np.stack([first, second, (first + second) / 2 + up], axis=-2)


def _guesses(stops: Array, points: Array, tolerance: float) -> Iterator[Array]:
    """Batches of stops_from_points that lay two far points on two stops, either way up."""
    apart = np.linalg.norm(stops[:, None] - stops, axis=2)
    pairs = sorted(combinations(evenly(points, 8), 2), key=lambda pair: -np.ptp(pair, axis=0).sum())
    up = np.array([0.0, 0.0, 1.0])
    for first, second in pairs[:20]:
        gaps = np.abs(apart - np.linalg.norm(second - first)).ravel()
        close = np.flatnonzero(gaps < 2 * tolerance)
        one, other = np.divmod(close[np.argsort(gaps[close])[:MOST_GUESSES]], len(stops))
        for side in (up, -up):
            ours = _frame(stops[one], stops[other], side)
            yield procrustes(np.broadcast_to(_frame(first, second, up), ours.shape), ours)


def _pairings(stops: Array, points: Array) -> dict[tuple[int, ...], float]:
    """Each point's stop, or -1, and the RMS distance of that pairing."""
    from scipy.spatial import KDTree

    tree, tolerance = KDTree(stops), SLACK + DRIFT * float(np.linalg.norm(np.ptp(points, axis=0)))
    guesses = np.concatenate(list(_guesses(stops, points, tolerance)))
    probes = evenly(points, 40) @ guesses[:, :3, :3].swapaxes(1, 2) + guesses[:, None, :3, 3]
    costs = tree.query(probes)[0].clip(max=tolerance).sum(1)
    found = {}
    for guess in guesses[np.argsort(costs)[:MOST_REFINED]]:
        for _ in range(3):
            distances, nearest = tree.query(apply(guess, points))
            if (paired := distances < tolerance).sum() < FEWEST_POINTS:
                break
            guess = procrustes(points[paired], stops[nearest[paired]])
        else:
            misses = apply(guess, points[paired]) - stops[nearest[paired]]
            found[tuple(np.where(paired, nearest, -1))] = np.sqrt(np.square(misses).sum(1).mean())
    return found


def _count(pairing: tuple[int, ...]) -> int:
    return sum(stop >= 0 for stop in pairing)


def pair_with_stops(prism: Track, points: Array) -> tuple[Array, Array]:
    """The times of the stops, in order, and the rows of the points that were measured there."""
    times, refusal = stop_times(prism), "the truth has no times, and "
    if len(points) > MOST_POINTS or len(times) > MOST_STOPS:
        raise InputError(
            f"{refusal}check points are limited to {MOST_POINTS} at {MOST_STOPS} stops"
        )
    if min(len(times), len(points)) < FEWEST_POINTS:
        raise InputError(
            f"{refusal}check points need {FEWEST_POINTS} places where the robot stood still; "
            f"it has {len(points)} points and the estimate {len(times)} stops"
        )
    stops, points = prism.at(times)[0], points - points.mean(0)
    needed = max(LEAST_SHARE * len(points), min(len(points), FEWEST_POINTS + 1))
    # A place that was visited twice is one place.
    apart = np.linalg.norm(stops[:, None] - stops, axis=2)
    places = (apart < SLACK).argmax(1)
    found = {
        pairing: error
        for pairing, error in _pairings(stops, points).items()
        if _count(pairing) >= needed and _is_measured_at(pairing, places, points)
    }
    if not found:
        raise InputError(
            f"{refusal}its {len(points)} points do not match the {len(times)} places where the "
            "robot stood still"
        )
    most = max(map(_count, found))
    least = min(error for pairing, error in found.items() if _count(pairing) == most)
    close = [p for p in sorted(found, key=found.__getitem__) if _count(p) == most]
    close = [pairing for pairing in close if found[pairing] < 3 * least + 0.01]
    in_order = [p for p in close if (np.diff([stop for stop in p if stop >= 0]) >= 0).all()]
    best, *rivals = map(np.array, in_order or close)
    shifts = (apart[best, rival][(best >= 0) & (rival >= 0)].max() for rival in rivals)
    if max(shifts, default=0.0) > SLACK + 3 * least:
        raise InputError(f"{refusal}its points match the robot's stops in several ways; add times")
    rows = np.flatnonzero(best >= 0)
    rows = rows[np.argsort(best[rows], kind="stable")]
    return times[best[rows]], rows


def _is_measured_at(pairing: tuple[int, ...], places: Array, points: Array) -> bool:
    """Enough places are paired, and the points that share a stop are repeats of one point."""
    stops = np.array(pairing)
    shared = (points[stops == stop] for stop in set(pairing) - {-1})
    repeats = all(np.ptp(some, axis=0).max() < SLACK for some in shared)
    return repeats and len(set(places[stops[stops >= 0]])) >= FEWEST_POINTS
