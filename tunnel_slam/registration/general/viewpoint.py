"""Where a cloud was seen from, read from the cloud itself.

From the sensor's place no surface hides another, and each shadow's edge lines up with the edge that
cast it. A map or a merged model has no such place.
"""

from dataclasses import dataclass

import numpy as np
import open3d as o3d

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, evenly
from tunnel_slam.registration.general.density import place_by_density
from tunnel_slam.registration.general.facets import Facets

HALF_SIDE = 0.55  # voxels, of the square that stands for a facet
RIM_OFFSET = 0.55  # voxels from a facet to the middle of its neighbours
OUTSIDE, INSIDE = 1.3, -0.5  # voxels from a rim
HIDDEN_COST = 2.0
MOST_HIDDEN = 0.15
MORE_HIDDEN = 0.03  # than at the best place, for one that something else speaks for
LEAST_LINED_UP = 0.12
NEARLY_AS_GOOD = 0.15  # in merit
NEAR_ORIGIN = 0.3  # of the range
SAMPLE = 2000
CLEAN = 0.05  # hidden share of a single view with little noise
CONVEX_WORTH = 0.3
AFAR = 2.0  # times the cloud's radius
OBJECT = 3.0  # the same; a frame that a room fills is seen from nearer
CONVEX = 0.1
REVERSE, FARTHEST = 10.0, 30.0  # times the cloud's radius


@dataclass(frozen=True)
class Viewpoint:
    place: Array
    hidden: float  # the share of the cloud that it cannot have seen
    sure: bool  # it is on the right side of the surfaces
    of_object: bool  # it sees the whole outline of something convex, against nothing


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


class _Shadows:
    """Casts rays among the facets, in voxels about their middle."""

    def __init__(self, facets: Facets, middle: Array) -> None:
        points, normals = (facets.points - middle) / facets.voxel, facets.normals
        first = _unit(np.cross(normals, [0.36, 0.48, 0.8]))
        second = np.cross(normals, first)
        corners = points[:, None] + HALF_SIDE * np.stack(
            [first + second, first - second, -first - second, second - first], 1
        )
        triangles = 4 * np.arange(len(points))[:, None, None] + [[0, 1, 2], [0, 2, 3]]
        self._scene = o3d.t.geometry.RaycastingScene(nthreads=1)
        self._scene.add_triangles(
            corners.reshape(-1, 3).astype(np.float32), triangles.reshape(-1, 3).astype(np.uint32)
        )
        outward = points - points[Neighbours(points).query(points, 12)].mean(1)
        heights = (outward * normals).sum(1, keepdims=True)
        outward -= normals * heights
        self._bulges = normals * heights.clip(-0.3, 0.3) * (np.abs(heights) > 0.05)
        rim = np.linalg.norm(outward, axis=1) > RIM_OFFSET
        self.points, self.normals = points.astype(np.float32), normals
        self._rim, self._outward = np.flatnonzero(rim), _unit(outward[rim]).astype(np.float32)

    def _blocked(self, places: Array, probes: Array, normals: Array, way: int) -> Array:
        """Whether a facet lies on each line of sight, before (1) or behind (-1) the probe."""
        towards = places[:, None].astype(np.float32) - probes
        ranges = np.sqrt(np.einsum("ijk,ijk->ij", towards, towards)) + 1e-6
        facing = np.abs(np.einsum("ijk,jk->ij", towards, normals)) / ranges
        clear = (1 + 0.7 / np.maximum(facing, 0.1)) / ranges  # of the probe's own surface
        rays = np.empty((*ranges.shape, 6), np.float32)
        rays[..., :3] = probes + towards * (way * clear)[..., None]
        rays[..., 3:] = towards * (1 - clear if way > 0 else -10 * np.ones_like(clear))[..., None]
        tensor = o3d.core.Tensor.from_numpy(rays)
        return self._scene.test_occlusions(tensor, 0.0, 1.0, nthreads=1).numpy()

    def hidden(self, places: Array, count: int) -> Array:
        return self._blocked(places, self.points[:count], self.normals[:count], 1).mean(1)

    def lined_up(self, places: Array, count: int) -> Array:
        """The share of the rims at which, as seen from each place, another surface takes over."""
        rim, outward = self._rim[:count], self._outward[:count]
        if not len(rim):
            return np.zeros(len(places))
        outside, inside = (
            self._blocked(places, self.points[rim] + step * outward, self.normals[rim], 1).mean(1)
            for step in (OUTSIDE, INSIDE)
        )
        return 2 * (outside - inside)

    def convexity(self, places: Array) -> Array:
        """From -1 to 1, as the surfaces curve away from each place or bulge towards it."""
        towards = np.einsum("ijk,jk->ij", places[:, None] - self.points, self._bulges)
        sizes = np.linalg.norm(self._bulges, axis=1)
        return np.sign(towards) @ sizes / (sizes.sum() + 1e-9)

    def merit(self, places: Array, count: int) -> Array:
        return self.lined_up(places, count) - HIDDEN_COST * self.hidden(places, count)


def _first_places(shadows: _Shadows, densest: Array, radius: float) -> list[Array]:
    rng = np.random.default_rng(0)
    around = _unit(rng.normal(size=(500, 3))) * radius * np.exp(rng.uniform(0, 2.3, (500, 1)))
    rows = rng.integers(len(shadows.points), size=200)
    among = shadows.points[rows] + shadows.normals[rows] * rng.normal(0, 0.3 * radius, (200, 1))
    near = densest + rng.normal(size=(200, 3)) * radius * rng.uniform(0.02, 0.3, (200, 1))
    return [around, among, near]


def _climbed(
    shadows: _Shadows, places: Array, steps: list[float], tries: int, count: int, radius: float
) -> Array:
    """Each place moved uphill by random steps, the best first."""
    rng, sample = np.random.default_rng(count), shadows.points[:200]
    for step in steps:
        ranges = np.quantile(np.linalg.norm(places[:, None] - sample, axis=2), 0.25, axis=1)
        moves = rng.normal(size=(len(places), tries, 3)) * (step * ranges)[:, None, None]
        # From afar, the distance is much less plain to see than the direction.
        far = (ranges / radius).clip(0, 4)[:, None, None]
        tried = places[:, None] * np.exp(rng.normal(size=(len(places), tries, 1)) * step * far)
        tried += moves
        tried /= np.maximum(np.linalg.norm(tried, axis=2, keepdims=True) / (FARTHEST * radius), 1)
        tried[:, 0] = places
        merits = shadows.merit(tried.reshape(-1, 3), count).reshape(-1, tries)
        places = tried[np.arange(len(places)), merits.argmax(1)]
    return places[np.argsort(-merits.max(1), kind="stable")]


def _homed(shadows: _Shadows, places: Array, radius: float) -> Array:
    """The best place near any of these, as a single row."""
    places = _climbed(shadows, places, [0.08, 0.05, 0.03], 10, 250, radius)
    return _climbed(shadows, places[:1], [0.03, 0.02, 0.012, 0.008], 12, 600, radius)


def _searched(shadows: _Shadows, densest: Array, radius: float) -> Array:
    places = np.concatenate(
        [
            group[np.argsort(shadows.hidden(group, 60), kind="stable")[: len(group) // 6]]
            for group in _first_places(shadows, densest, radius)
        ]
    )
    places = places[np.argsort(-shadows.merit(places, 120), kind="stable")[:10]]
    places = _climbed(shadows, places, [0.2, 0.12, 0.08], 8, 120, radius)
    outside = (np.linalg.norm(places, axis=1) > OBJECT * radius) & (
        shadows.convexity(places) > CONVEX
    )
    best = _homed(shadows, np.concatenate([places[:3], places[3:][outside[3:]][:2]]), radius)
    if shadows.hidden(best, SAMPLE)[0] > CLEAN or shadows.convexity(best)[0] > CONVEX:
        return best[0]
    # From afar, a view and its reverse cast nearly the same shadows; but objects are mostly convex.
    distance = max(float(np.linalg.norm(best)) / radius, 1e-9)
    reverses = -best * np.array([[1], [REVERSE / distance]])
    both = np.concatenate([best, _homed(shadows, reverses, radius)])
    worth = CONVEX_WORTH * (distance > AFAR)
    return both[np.argmax(shadows.merit(both, SAMPLE) + worth * shadows.convexity(both))]


def find_viewpoint(facets: Facets, points: Array, origin: Array) -> Viewpoint | None:
    """The sensor's place: the file's `origin` if that will do, and None if no place will."""
    middle = np.median(facets.points, axis=0)
    shadows = _Shadows(facets, middle)
    radius = float(np.quantile(np.linalg.norm(shadows.points, axis=1), 0.9))

    def scaled(place: Array) -> Array:
        return (place - middle) / facets.voxel

    def hidden(place: Array) -> float:
        return float(shadows.hidden(scaled(place)[None], SAMPLE)[0])

    def afar(place: Array) -> bool:
        return bool(np.linalg.norm(scaled(place)) > AFAR * radius)

    densest = scaled(np.median(evenly(points, 2003), axis=0))
    place = middle + facets.voxel * _searched(shadows, densest, radius)
    least_hidden = hidden(place)
    dense = place_by_density(points, place) if afar(place) else None
    if dense is not None and hidden(dense) < hidden(place) + MORE_HIDDEN:
        place = dense
        if np.linalg.norm(place - origin) < NEAR_ORIGIN * np.linalg.norm(place - middle):
            place = origin if hidden(origin) < hidden(place) + MORE_HIDDEN / 3 else place
    else:
        dense = None
        found, given = shadows.merit(scaled(np.array([place, origin])), SAMPLE)
        if given > found - NEARLY_AS_GOOD and hidden(origin) < hidden(place) + MORE_HIDDEN / 3:
            place = origin
    lined_up = shadows.lined_up(scaled(place)[None], SAMPLE)[0]
    if dense is None and (hidden(place) > MOST_HIDDEN or lined_up < LEAST_LINED_UP):
        return None
    clean = min(hidden(place), least_hidden) < CLEAN
    distance = np.linalg.norm(scaled(place)) / radius
    # The nearer the sensor, the more plainly convex: a corner of a room also fills a frame.
    least = CONVEX * max((OBJECT - 1) / max(distance - 1, 1e-9), 1)
    of_object = bool(clean and afar(place) and shadows.convexity(scaled(place)[None])[0] > least)
    return Viewpoint(place, hidden(place), of_object or (clean and not afar(place)), of_object)
