"""Weighs the poses that methods propose against all others that the clouds allow."""

from collections.abc import Sequence

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.registration.general.judgement import Finalists
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.general.search import centred, look_alikes, ppf_guesses, sifted
from tunnel_slam.registration.verifier import NO_MATCHES, Verdict

VOTED = "ppf"
LEADERS = 4  # of each list of poses, whose play is looked into


class Inquiry:
    """Point pair features supply the rivals. If it is `open_to_all`, one of them may also win."""

    def __init__(self, pair: Pair, open_to_all: bool) -> None:
        self._pair, self._open = pair, open_to_all
        self._rivals = self._settled(ppf_guesses(pair))
        self._proposed, self._names = np.empty((0, 4, 4)), list[str]()
        self._swept: list[Array] = []

    def _settled(self, guesses: Array) -> Array:
        poses = sifted(self._pair, guesses)
        for k, pose in enumerate(poses[: LEADERS * self._pair.of_object]):
            poses[k] = centred(self._pair, pose)
        return poses

    def _leader(self) -> tuple[Finalists, int]:
        finalists = Finalists(self._pair, np.concatenate([self._proposed, self._rivals]))
        return finalists, int(finalists.merits[: None if self._open else len(self._names)].argmax())

    def heard(self, name: str, guesses: Sequence[Array]) -> tuple[str, Verdict]:
        """The verdict after one more method's guesses, and the method that first found the pose."""
        pair, found = self._pair, self._settled(np.reshape(guesses, (-1, 4, 4)))
        self._proposed = np.concatenate([self._proposed, found])
        self._names += [name] * len(found)
        if not (self._names or (self._open and len(self._rivals))):
            return name, Verdict(np.eye(4), NO_MATCHES)
        finalists, best = self._leader()
        if not any(pair.same(finalists.poses[best], pose) for pose in self._swept):
            self._swept.append(finalists.poses[best])
            alike = self._settled(look_alikes(pair, finalists.poses[best]))
            self._rivals = np.concatenate([self._rivals, alike])
            finalists, best = self._leader()
        named = zip(self._names, self._proposed, strict=True)
        finder = next((n for n, pose in named if pair.same(pose, finalists.poses[best])), VOTED)
        pose, covariance = pair.polished(finalists.poses[best])
        return finder, Verdict(pose, finalists.objection(best), pair.overlap(pose), covariance)
