"""The cues that can hold a direction which the walls leave free.

Noise in the normals of a hundred thousand wall points looks like information along the axis, and
whatever moves with the sensor votes for standing still. So a cue uses only surfels that clearly
face the direction, and counts only if its agreement with the keyframe has a real peak along it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, rigid, skew
from tunnel_slam.pointops import as_float32, evenly, kernel, quantile, voxel_labels
from tunnel_slam.tracking.lining import Lining
from tunnel_slam.tracking.relighting import remove_lighting
from tunnel_slam.tracking.residuals import (
    cue_terms,
    moved_along,
    moved_by,
    robust_weight,
    robust_weights,
)
from tunnel_slam.tracking.surfels import GRADIENT, NORMAL, THICKNESS, Frame, Surface

GEOMETRY, REFLECTIVITY = "geometry", "reflectivity"
ALL_CUES = (GEOMETRY, REFLECTIVITY)
OWN_BODY = 1.3  # metres; nearer returns may be the robot itself
FACING = 0.6  # the least cosine between a normal or a gradient and the direction
CORRELATION = 4.0  # neighbouring surfels share pixels, so they are fewer than they seem
OBJECT_SIZE = 2.0
LIGHTING_PATCH = 1.0
COMPANION_LENGTH = 5.0  # metres along the tunnel that a person or a vehicle may fill
RIBBED = 0.01  # share of a scan; if more of it faces the direction, that is the best cue by far
RIB_RIVAL = 0.3  # ribs repeat, however unequal their peaks
FLAT = 0.25  # the most that a stain's surface may face the direction


@dataclass(frozen=True)
class Step:
    """How far a cue would move along the direction, and the variance of that."""

    length: float
    variance: float


@kernel
def _slopes(surfels: Array, twist: Array) -> Array:
    """Along the motion `twist`, each surfel's slope of height and of shade, if it may vote."""
    slopes = np.empty((3, len(surfels)), np.float32)  # fixtures, relief, shade
    turn, slide, none = twist[:3].astype(np.float32), twist[3:].astype(np.float32), np.float32(0)
    for i in range(len(surfels)):  # without branches, which noisy surfels would make a gamble
        x, y, z = surfels[i, 0], surfels[i, 1], surfels[i, 2]
        square, thickness = x * x + y * y + z * z, surfels[i, THICKNESS]
        u = turn[1] * z - turn[2] * y + slide[0]
        v = turn[2] * x - turn[0] * z + slide[1]
        w = turn[0] * y - turn[1] * x + slide[2]
        a, b, c = surfels[i, NORMAL], surfels[i, NORMAL + 1], surfels[i, NORMAL + 2]
        height, view = abs(a * u + b * v + c * w), (a * x + b * y + c * z) ** 2 / square
        view = view if square >= np.float32(OWN_BODY**2) else none
        steep = height > np.float32(FACING)
        # Silhouettes face the direction too, but are seen edge-on and move with the viewpoint.
        fixture = steep & (view > np.float32(0.25)) & (thickness < np.float32(0.05))
        clear = (thickness <= np.float32(0.025)) & (view >= np.float32(0.04))
        a, b, c = surfels[i, GRADIENT], surfels[i, GRADIENT + 1], surfels[i, GRADIENT + 2]
        shade = abs(a * u + b * v + c * w)
        along = shade * shade > np.float32(FACING**2) * (a * a + b * b + c * c)
        slopes[0, i] = height * np.float32(fixture)
        slopes[1, i] = height * np.float32(clear & (height > np.float32(0.15)) & ~steep)
        slopes[2, i] = shade * np.float32(clear & along & (height < np.float32(FLAT)))
    return slopes


@kernel
def _reproduced(own: Array, other: Array, enough: float) -> Array:
    """For each row, the share of its slopes that the matches have too; of at least `enough`."""
    shares = np.empty(len(own))
    for k in range(len(own)):
        total = count = 0.0
        for i in range(own.shape[1]):
            if other[k, i] != 0:
                total, count = total + min(max(other[k, i] / own[k, i], -1), 1), count + 1
        shares[k] = total / max(count, enough)
    return shares


@kernel
def _pattern_weights(terms: Array, slope: float, scale: float) -> Array:
    """An edge much sharper than the typical `slope` is likelier a reflector than a stain."""
    weights = np.zeros(terms.shape[1], np.float32)
    for i in range(len(weights)):
        if terms[1, i] != 0:
            sharpness = 1 + (terms[0, i] ** 2 + terms[1, i] ** 2) / (8 * slope**2)
            weights[i] = robust_weight(terms[2, i] ** 2 / (scale**2 * sharpness)) / sharpness
    return weights


@kernel
def _sums(terms: Array, weights: Array) -> tuple[float, float, float, float]:
    """Weighted: the two slopes' product, their mean's square, the pull and its square."""
    product = square = total = scatter = 0.0
    for i in range(len(weights)):
        slope, weight = (terms[0, i] + terms[1, i]) / 2, weights[i]
        pull = weight * slope * terms[2, i]
        product, square = product + weight * terms[0, i] * terms[1, i], square + weight * slope**2
        total, scatter = total + pull, scatter + pull**2
    return product, square, total, scatter


class Cue:
    """A pattern spread over the walls, such as the relief of rough rock."""

    least_peak = 0.14  # share of the source's slopes that the target must reproduce
    least_wide_peak = 0.2
    least_standing_peak = 0.35  # what is left of the lighting reproduces some of them
    rival = 0.55  # a second peak this high, relative to the first, makes the place ambiguous
    fewest = 150
    profile_samples = 800
    vector = NORMAL

    def __init__(self, name: str, surfels: Array, twist: Array, least_sigma: float) -> None:
        self.name = name
        self._surfels = surfels
        self._flow = moved_by(rigid(skew(twist[:3]), twist[3:]), surfels, True)
        self._least_sigma = least_sigma

    def _terms(
        self, target: Surface, transform: Array, shifts: Array, most: int, reach: float
    ) -> tuple[Array, Array]:
        """Own slope, target's slope and residual, each shifts x surfels; and the matches."""
        surfels, flow = evenly(self._surfels, most), evenly(self._flow, most)
        moved = moved_along(surfels, flow, transform, shifts)
        matches = target.match(moved, reach)
        terms = cue_terms(surfels, flow, moved, target.surfels, matches, transform, self.vector)
        return terms.reshape(3, len(shifts), -1), matches

    def _terms_here(self, target: Surface, transform: Array, reach: float) -> tuple[Array, Array]:
        terms, matches = self._terms(target, transform, np.zeros(1), len(self._surfels), reach)
        return terms.reshape(3, -1), matches

    def _agreement(self, terms: Array) -> tuple[Array, Array]:
        enough = max(self.fewest, 0.4 * terms.shape[2])
        return _reproduced(terms[0], terms[1], float(enough)), np.full(terms.shape[1], True)

    def profile(
        self, target: Surface, transform: Array, shifts: Array, reach: float
    ) -> tuple[Array, Array]:
        """At each shift: the agreement with the target, and that no one companion explains it."""
        return self._agreement(
            self._terms(target, transform, shifts, self.profile_samples, reach)[0]
        )

    def follows_sensor(self, target: Surface, transform: Array, reach: float, wide: bool) -> bool:
        """The pattern matches about as well if the sensor's motion is ignored."""
        (_, moved, in_world), (_, unmoved, on_sensor) = (
            self._terms_here(target, pose, reach)[0] for pose in (transform, np.eye(4))
        )
        both = (moved != 0) & (unmoved != 0)
        if both.sum() < max(self.fewest, 0.5 * np.count_nonzero(moved)):
            return False
        misfits = np.abs([in_world[both], on_sensor[both]])
        world, sensor = misfits.clip(max=4 * quantile(misfits)).mean(1)
        return bool(sensor < (1.25 if wide else 1.03) * world)

    def proof(self, peak: float, standing: bool, wide: bool) -> float:
        """The strength of a peak of this prominence: 0 for none, over 1 if it cannot be a repeat.

        `standing`: it says that nothing moved. `wide`: the search gave chance many places to match.
        """
        least = self.least_wide_peak if wide else self.least_peak
        return 1 + peak if peak >= (self.least_standing_peak if standing else least) else 0.0

    def _weights(self, terms: Array) -> Array:
        sizes = np.abs(terms[::2].compress(terms[1] != 0, 1))
        if sizes.shape[1] < self.fewest:
            return np.zeros(terms.shape[1])
        return _pattern_weights(terms, quantile(sizes[0]), 5 * quantile(sizes[1]) + 1e-6)

    def step(self, target: Surface, transform: Array, reach: float) -> Step | None:
        terms = self._terms_here(target, transform, reach)[0]
        # The two scans' noise is independent, so the product of their slopes holds only signal.
        information, square, pull, scatter = _sums(terms, as_float32(self._weights(terms)))
        if information <= 0:
            return None
        variance = CORRELATION * scatter / information**2 + self._least_sigma**2
        return Step(-pull / max(information, 0.6 * square), variance)


class StainCue(Cue):
    """Reflectivity. The lighting is removed from the residuals, where the stains have cancelled.

    A high-pass of each scan would not do: its window grows with range, which drags the stains
    along with the sensor by a thousandth of the way.
    """

    vector = GRADIENT

    def __init__(self, surfels: Array, twist: Array, clutter: float) -> None:
        # Among ribs or rock, shadows and incidence move with the viewpoint and leak into the shade.
        super().__init__(REFLECTIVITY, surfels, twist, least_sigma=0.0006 + 0.06 * clutter)
        self._patches = voxel_labels(surfels, LIGHTING_PATCH)[0]

    def _terms_here(self, target: Surface, transform: Array, reach: float) -> tuple[Array, Array]:
        terms, matches = super()._terms_here(target, transform, reach)
        remove_lighting(terms, self._surfels, target.surfels, matches, transform, self._patches)
        return terms, matches


class FixtureCue(Cue):
    """Surfaces that face the direction. One vote an object, so a person cannot outvote lamps."""

    rival = 0.75
    fewest = 4
    profile_samples = 400
    tolerance = 0.05

    def __init__(self, surfels: Array, twist: Array) -> None:
        labels, objects = voxel_labels(surfels, OBJECT_SIZE)
        super().__init__(GEOMETRY, surfels, twist, 0.005 * min(1, 3 / math.sqrt(objects)))
        self._votes = 1 / np.maximum(np.bincount(labels), self.fewest)[labels]
        along = np.einsum("ij,ij->i", surfels[:, :3], self._flow)
        starts = np.unique(np.floor(along))
        offsets = along[:, None] - starts
        self._stretches = (offsets >= 0) & (offsets < COMPANION_LENGTH + 1)

    def _weights(self, terms: Array) -> Array:
        faces = np.abs(terms[1]) > 0.8 * FACING
        return faces * robust_weights(terms[2], 1.5 * self.tolerance) * self._votes

    def _agreement(self, terms: Array) -> tuple[Array, Array]:
        votes = self._weights(terms)
        total = votes.sum(1)
        return total, total - (votes @ self._stretches).max(1) > 0.4

    def follows_sensor(self, target: Surface, transform: Array, reach: float, wide: bool) -> bool:
        return False  # nothing that is carried fills two stretches of the tunnel

    def proof(self, peak: float, standing: bool, wide: bool) -> float:
        objects = float(self._votes.sum())
        least = max(1.5, 0.25 * objects) if wide else max(0.9, 0.12 * objects)
        if standing:  # then most objects must agree
            least = max(least, 1.5, min(0.6 * objects, 8.0))
        return min(peak / objects, 1.0) if peak >= least else 0.0


def _fairly(surfels: Array, most: int) -> Array:
    """A sample that thins large objects and keeps small ones whole."""
    if len(surfels) <= most:
        return surfels
    labels, objects = voxel_labels(surfels, OBJECT_SIZE)
    share = np.cumsum(np.minimum(most / objects / np.bincount(labels), 1)[labels])
    return evenly(surfels[np.diff(share.astype(int), prepend=0) > 0], most)


def cues_along(frame: Frame, twist: Array, lining: Lining, wanted: Collection[str]) -> list[Cue]:
    """The cues that a scan offers along a motion, the most trustworthy first."""
    surfels = frame.surfels
    fixtures, relief, shade = _slopes(surfels, twist)
    cues: list[Cue] = []
    faces = int(np.count_nonzero(fixtures > 0))
    ribbed = faces > RIBBED * len(surfels)
    if ribbed:  # rather than a vehicle's back
        ribbed = bool(lining.holds(evenly(surfels[fixtures > 0], 200)).mean() > 0.5)
    shaded = evenly(np.flatnonzero(shade > 0), 14_000)
    if REFLECTIVITY in wanted and len(shaded) >= 2 * Cue.fewest:
        probe = evenly(shaded, 400)
        probe = probe[lining.holds(surfels.take(probe, 0))]
        steep = surfels.take(shaded[shade[shaded] >= quantile(np.append(shade[probe], 0), 0.7)], 0)
        steep = steep.compress(lining.holds(steep), 0)
        clutter = ribbed or np.count_nonzero(fixtures + relief > 2 * FLAT) / len(surfels)
        cues += [StainCue(steep, twist, clutter)] if len(steep) else []
    if GEOMETRY in wanted and (ribbed or not frame.sketch) and faces >= FixtureCue.fewest:
        cues.append(FixtureCue(_fairly(surfels[fixtures > 0], FixtureCue.profile_samples), twist))
    rough = np.flatnonzero(relief > 0)
    # Square edges, such as those of ribs, blur into slopes that move with the viewpoint.
    if GEOMETRY in wanted and len(rough) >= max(2 * Cue.fewest, 0.08 * len(surfels), 20 * faces):
        cues.append(Cue(GEOMETRY, surfels[evenly(rough, 3000)], twist, least_sigma=0.002))
    for cue in cues if ribbed else ():
        cue.rival = RIB_RIVAL
    return cues
