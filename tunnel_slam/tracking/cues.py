"""The cues that can hold a direction which the walls leave free.

Noise in the normals of a hundred thousand wall points looks like information along the axis, and
whatever moves with the sensor votes for standing still. So a cue uses only surfels that clearly
face the direction, and counts only if its agreement with the keyframe has a real peak along it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, skew
from tunnel_slam.pointops import evenly, kernel, label_means, quantile, voxel_labels
from tunnel_slam.tracking.lining import Lining
from tunnel_slam.tracking.residuals import cue_terms, lighting_terms, moved_along, robust_weights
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
    slopes = np.zeros((3, len(surfels)), np.float32)  # fixtures, relief, shade
    for i in range(len(surfels)):
        x, y, z = surfels[i, 0], surfels[i, 1], surfels[i, 2]
        square = x * x + y * y + z * z
        if square < OWN_BODY**2:
            continue
        u = twist[1] * z - twist[2] * y + twist[3]
        v = twist[2] * x - twist[0] * z + twist[4]
        w = twist[0] * y - twist[1] * x + twist[5]
        a, b, c = surfels[i, NORMAL], surfels[i, NORMAL + 1], surfels[i, NORMAL + 2]
        height, view = abs(a * u + b * v + c * w), (a * x + b * y + c * z) ** 2 / square
        # Silhouettes face the direction too, but are seen edge-on and move with the viewpoint.
        if height > FACING and view > 0.25 and surfels[i, THICKNESS] < 0.05:
            slopes[0, i] = height
        if surfels[i, THICKNESS] > 0.025 or view < 0.04:
            continue
        if 0.15 < height <= FACING:
            slopes[1, i] = height
        a, b, c = surfels[i, GRADIENT], surfels[i, GRADIENT + 1], surfels[i, GRADIENT + 2]
        shade = a * u + b * v + c * w
        if height < FLAT and shade**2 > FACING**2 * (a * a + b * b + c * c):
            slopes[2, i] = abs(shade)
    return slopes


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
        self._flow = (surfels[:, :3] @ skew(-twist[:3]) + twist[3:]).astype(np.float32)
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
        return terms[:, 0], matches

    def _agreement(self, own: Array, other: Array, residuals: Array) -> tuple[Array, Array]:
        matched = other != 0
        reproduced = np.clip(other / np.where(matched, own, 1), -1, 1).sum(1)
        enough = max(self.fewest, 0.4 * own.shape[1])
        return reproduced / np.maximum(matched.sum(1), enough), np.full(len(own), True)

    def profile(
        self, target: Surface, transform: Array, shifts: Array, reach: float
    ) -> tuple[Array, Array]:
        """At each shift: the agreement with the target, and that no one companion explains it."""
        return self._agreement(
            *self._terms(target, transform, shifts, self.profile_samples, reach)[0]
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

    def _weights(self, own: Array, other: Array, residuals: Array) -> Array:
        matched = other != 0
        if np.count_nonzero(matched) < self.fewest:
            return np.zeros(len(own))
        typical_slope = quantile(np.abs(own[matched]))
        # An edge much sharper than the rest is more likely a reflector or an outline than a stain.
        sharpness = 1 + (np.square(own) + np.square(other)) / (8 * typical_slope**2)
        scale = 5 * quantile(np.abs(residuals[matched])) + 1e-6
        return matched * robust_weights(residuals, scale * np.sqrt(sharpness)) / sharpness

    def step(self, target: Surface, transform: Array, reach: float) -> Step | None:
        own, other, residuals = self._terms_here(target, transform, reach)[0]
        weights, slopes = self._weights(own, other, residuals), (own + other) / 2
        # The two scans' noise is independent, so the product of their slopes holds only signal.
        information = float(weights @ (own * other))
        if information <= 0:
            return None
        pulls = weights * slopes * residuals
        curvature = max(information, 0.6 * float(weights @ np.square(slopes)))
        variance = CORRELATION * float(pulls @ pulls) / information**2 + self._least_sigma**2
        return Step(-float(pulls.sum()) / curvature, variance)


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
        residuals, matched = terms[2], terms[1] != 0
        lighting = lighting_terms(self._surfels, target.surfels, matches, transform)
        weighted = lighting.T * (matched * robust_weights(residuals, 0.5))
        residuals -= lighting @ np.linalg.solve(
            weighted @ lighting + 0.01 * np.eye(3), weighted @ residuals
        )
        weights = matched * robust_weights(residuals, 0.3)
        residuals -= label_means(self._patches, residuals, 2, weights)[self._patches]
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

    def _weights(self, own: Array, other: Array, residuals: Array) -> Array:
        faces = np.abs(other) > 0.8 * FACING
        return faces * robust_weights(residuals, 1.5 * self.tolerance) * self._votes

    def _agreement(self, own: Array, other: Array, residuals: Array) -> tuple[Array, Array]:
        votes = self._weights(own, other, residuals)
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
