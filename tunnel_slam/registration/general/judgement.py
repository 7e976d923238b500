"""Accepts a pose if the surfaces hold it, empty space allows it, and no other will do."""

from tunnel_slam.geometry import Array
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.general.search import rough_merit
from tunnel_slam.registration.verifier import NO_OVERLAP, RIVALLED, UNHELD, Verdict

CONTRADICTED = "at the best pose found, one cloud lies where the other saw empty space"


class Finalists:
    def __init__(self, pair: Pair, poses: Array) -> None:
        self._pair, self._poses = pair, poses
        self._tally = pair.tally(poses)
        self.merits = rough_merit(pair, self._tally, 0.002)

    def _objection(self, best: int) -> str:
        pair, tally = self._pair, self._tally
        if tally.overlap[best] < 0.1:
            return NO_OVERLAP
        if tally.through[best] > 0.1 * tally.met[best]:
            return CONTRADICTED
        if pair.holds(self._poses[best : best + 1])[0] < 15:
            return UNHELD
        others = [not pair.same(pose, self._poses[best]) for pose in self._poses]
        return RIVALLED if (self.merits[others] > 0.25 * self.merits[best]).any() else ""

    def verdict(self, best: int) -> Verdict:
        pose, covariance = self._pair.polished(self._poses[best])
        return Verdict(pose, self._objection(best), self._pair.overlap(pose), covariance)
