"""Accepts a pose if the surfaces hold it, empty space allows it, and no other will do."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.verifier import NO_OVERLAP, RIVALLED, UNHELD

CONTRADICTED = "at the best pose found, one cloud lies where the other saw empty space"
LEAST_OVERLAP = 0.1


@dataclass(frozen=True)
class Standard:
    """What counts, and what suffices. A merit is a logarithm, and a share is of the facets met."""

    hold_worth: float
    void_worth: float
    most_through: float  # a share
    least_hold: float  # facets
    least_lead: float  # in merit, over every other pose


# Scenes change between scans, and any two floors fit each other, so hold counts for much.
SCENE = Standard(3.0, 0.0, 0.05, 15.0, 4.0)
# An object stays as it is, and a flipped one may fit better in all but a small detail.
OBJECT = Standard(0.0, 4.0, 0.0025, 8.0, 6.0)


class Finalists:
    def __init__(self, pair: Pair, poses: Array) -> None:
        self._pair, self.poses = pair, poses
        self._standard = OBJECT if pair.of_object else SCENE
        self._tally = pair.tally(poses)
        self._holds = pair.holds(poses)
        self.merits = self._merits()

    def _merits(self) -> Array:
        tally, standard, met = self._tally, self._standard, self._tally.met + 1
        excused = 4 + 0.0005 * met + 0.3 * self._pair.doubt
        return (
            2.5 * np.log(met)
            + 2.0 * np.log((tally.sharp + 0.1) / (tally.touched + 1))
            + standard.hold_worth * np.log1p(self._holds)
            - 3.5 * np.log1p(tally.through / excused)
            - 2.0 * np.log1p(tally.astray / (0.005 * met))
            - standard.void_worth * np.log1p(np.minimum(tally.void, 0.05 * met) / 6)
        )

    def objection(self, best: int) -> str:
        """Why this pose cannot be accepted, if so."""
        pair, tally, standard = self._pair, self._tally, self._standard
        if tally.overlap[best] < LEAST_OVERLAP:
            return NO_OVERLAP
        if tally.through[best] > 3 + standard.most_through * tally.met[best] + 0.5 * pair.doubt:
            return CONTRADICTED
        if self._holds[best] < standard.least_hold:
            return UNHELD
        others = [not pair.same(pose, self.poses[best]) for pose in self.poses]
        close = self.merits[others] > self.merits[best] - standard.least_lead
        return RIVALLED if close.any() else ""
