"""Judges a join of two groups by all pairs across it, those that were never registered too."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from tunnel_slam.geometry import Array, invert
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.general.search import ppf_guesses, sifted

SLACK = [1.5, 1.0, 0.5]  # voxels; scales of a fit that takes up the drift along a chain of links
SAMPLE = 1500  # facets of each scan
MOST_CONFLICTS = 0.15  # facets in space that was seen to be empty, for each that meets a surface
EXCUSED = 0.002  # of the facets may conflict under a right pose
FEWEST_HOLDING = 15  # facets
SEARCHED = 3  # pairs that supply rivals
APART = 4.0  # voxels between rivals
RIVAL = 0.65  # the share of a join's merit at which another is as good


class Jury:
    """`fixed` and `moving` list the scans of two groups, and `poses` put both in one frame."""

    def __init__(self, clouds: Sequence[Cloud]) -> None:
        self._clouds, self._rivals = clouds, dict[tuple[int, int], Array]()

    def _pairs(self, fixed: Array, moving: Array) -> Iterator[tuple[int, int, Pair]]:
        for target, source in product(fixed, moving):
            if not (pair := Pair(self._clouds[source], self._clouds[target])).unfit:
                yield target, source, pair

    def contradicts(self, fixed: Array, moving: Array, poses: Array) -> bool:
        met = through = 0.0
        for target, source, pair in self._pairs(fixed, moving):
            implied = (invert(poses[target]) @ poses[source])[None]
            eased = pair.aligned(implied, SLACK, SAMPLE)
            tally = pair.tally(np.concatenate([implied, eased]), SAMPLE)
            met += tally.met.max()
            through += max(tally.through.min() - pair.doubt, 0)
        return through > MOST_CONFLICTS * met

    def _rival_moves(self, target: int, source: int, pair: Pair, poses: Array) -> Array:
        """Motions of the moving group to the other poses that this pair allows."""
        if (target, source) not in self._rivals:
            self._rivals[target, source] = sifted(pair, ppf_guesses(pair))
        rivals, implied = self._rivals[target, source], invert(poses[target]) @ poses[source]
        apart = np.linalg.norm(pair.places(rivals - implied), axis=-1) > APART
        return poses[target] @ rivals[apart] @ invert(poses[source])

    def confirms(self, fixed: Array, moving: Array, poses: Array) -> bool:
        """Whether the scans together hold the join, and clearly prefer it to any other."""
        pairs = list(self._pairs(fixed, moving))
        holds = [pair.holds((invert(poses[t]) @ poses[s])[None])[0] for t, s, pair in pairs]
        if sum(holds) < FEWEST_HOLDING or self.contradicts(fixed, moving, poses):
            return False
        firmest = [pairs[index] for index in np.argsort(holds)[-SEARCHED:]]
        rivals = (self._rival_moves(t, s, pair, poses) for t, s, pair in firmest)
        moves = np.concatenate([np.eye(4)[None], *rivals])
        met, against = np.zeros((2, len(moves)))
        for target, source, pair in pairs:
            tally = pair.tally(invert(poses[target]) @ moves @ poses[source], SAMPLE)
            met += tally.met
            against += tally.through + pair.doubt + EXCUSED * (len(pair.moving) + len(pair.fixed))
        merits = met**2 / against
        return bool((merits[1:] < RIVAL * merits[0]).all())
