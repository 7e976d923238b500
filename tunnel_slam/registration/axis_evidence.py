"""Compares two tunnel walls at every slide and heading, to see if one place stands out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from scipy.ndimage import maximum_filter1d

from tunnel_slam.geometry import Array
from tunnel_slam.registration.mark_fit import mark_constraints
from tunnel_slam.registration.sweep_fit import Constraints
from tunnel_slam.registration.unrolled import BLOTCHES, FIXTURES, RELIEF, STAINS, Unrolled
from tunnel_slam.registration.wall_marks import WallMarks
from tunnel_slam.threads import helpers

SAME_PLACE = 4  # columns
FAINTEST_PEAK = 0.04
RIVAL = 0.5  # a second peak this high, relative to the first, makes the place ambiguous
# For each kind of mark: the least correlation, and over how many tiles and places it is spread.
PROOF = {
    STAINS: (0.12, 25.0, 3.5),
    BLOTCHES: (0.12, 25.0, 3.5),
    RELIEF: (0.15, 20.0, 3.5),
    FIXTURES: (0.4, 3.0, 3.0),
}
LEAST_STANDING = 0.3  # correlation beyond what a pattern that moves with the sensor explains


@dataclass(frozen=True, eq=False)
class Place:
    """A peak of one kind of mark."""

    transform: Array  # target from source
    heading: int
    shift: int  # columns between the sensors
    kind: int
    correlations: Array  # of every kind
    echo: float  # the part of the height that something fixed to the sensor may explain

    @property
    def height(self) -> float:
        return float(self.correlations[self.kind])

    def beside(self, other: "Place") -> bool:
        return self.heading == other.heading and abs(self.shift - other.shift) <= SAME_PLACE


class AxisEvidence:
    """`headings` are poses at which the walls fit, one for each way that the source may face."""

    def __init__(self, source: WallMarks, target: WallMarks, headings: list[Array]) -> None:
        self._source, self._target = source, target
        with helpers(2, "unrolling") as pool:
            moving = pool.map(partial(Unrolled.of, source, target), headings)
            self._fixed = Unrolled.of(target, target, np.eye(4))
            likeness = maximum_filter1d(self._fixed.agreement(self._fixed), 3).clip(0)
            self._likeness = likeness / (likeness.max(1, keepdims=True) + 1e-9)
            self._moving = list(moving)
            self.places = list(chain(*pool.map(self._peaks, range(len(headings)), headings)))

    def _peaks(self, heading: int, transform: Array) -> list[Place]:
        fixed, moving = self._fixed, self._moving[heading]
        profiles = fixed.agreement(moving)
        shifts = np.arange(profiles.shape[1]) - fixed.half - moving.half
        # What moves with the sensor agrees with standing still. Lighting and beam patterns look the
        # same ahead and behind, so a mirror image shows their part. Things that keep pace do not.
        standing = np.abs(shifts) <= SAME_PLACE
        mirrored = fixed.agreement(moving.mirrored())[:, standing].max(1, keepdims=True)
        at_rest = profiles[:, standing].max(1, keepdims=True).clip(0)
        profiles[:, standing] -= mirrored.clip(0)
        # Where a scan resembles itself, such agreement also shows at other shifts.
        echoes = at_rest * self._likeness.take(shifts + 2 * fixed.half, 1, mode="clip") * ~standing
        tops = (profiles == maximum_filter1d(profiles, 2 * SAME_PLACE + 1)) & (
            profiles > FAINTEST_PEAK
        )
        nearby = maximum_filter1d(profiles, 3)
        return [
            Place(
                self._target.tube.slide(shifts[k] * self._target.pixel - moving.station)
                @ transform,
                heading,
                int(shifts[k]),
                int(kind),
                nearby[:, k],
                float(echoes[kind, k]),
            )
            for kind, k in np.argwhere(tops)
        ]

    def proves(self, place: Place) -> bool:
        """Whether the agreement is too strong and too widespread for chance or for one thing."""
        least, fewest_tiles, fewest_places = PROOF[place.kind]
        moving = self._moving[place.heading]
        if abs(place.shift) <= SAME_PLACE:
            least = np.inf if place.kind == FIXTURES else LEAST_STANDING
        stained = self._fixed.stained and moving.stained
        refuted = stained and place.correlations[STAINS] < PROOF[STAINS][0]
        if refuted or place.height - 2 * place.echo < least:
            return False
        tiles, places = self._fixed.spread(moving, place.kind, place.shift)
        return tiles >= fewest_tiles and places >= fewest_places

    def singled_out(self, possible: Callable[[Array], bool]) -> Place | None:
        """The one possible place that some kind of mark proves, with no rival in that kind."""
        winners = []
        for kind in PROOF:
            peaks = [p for p in self.places if p.kind == kind and possible(p.transform)]
            if not peaks:
                continue
            best = max(peaks, key=lambda place: place.height)
            rivalled = any(p.height > RIVAL * best.height and not p.beside(best) for p in peaks)
            if not rivalled and self.proves(best):
                winners.append(best)
        return winners[0] if winners and all(w.beside(winners[0]) for w in winners) else None

    def foreseen(self, possible: Callable[[Array], bool]) -> Place | None:
        """Where odometry leaves room for only one repeat, fixtures need not prove it alone."""
        peaks = [p for p in self.places if p.kind == FIXTURES and possible(p.transform)]
        best = max(peaks, key=lambda place: place.height, default=None)
        if best is None or best.height < PROOF[FIXTURES][0] or abs(best.shift) <= SAME_PLACE:
            return None
        return (
            best if all(p.beside(best) or p.height < RIVAL * best.height for p in peaks) else None
        )

    def constraints(self, place: Place, transform: Array) -> list[Constraints]:
        """What the marks that agree at `place` ask of a pose next to it."""
        moving, heights = Unrolled.of(self._source, self._target, transform), place.correlations
        agreeing = np.flatnonzero(heights >= RIVAL * heights.max())
        return [
            mark_constraints(self._fixed, moving, kind, self._target, transform)
            for kind in sorted({STAINS if kind == BLOTCHES else int(kind) for kind in agreeing})
        ]
