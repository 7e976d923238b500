"""Weighs the poses that methods propose against all others that the clouds allow."""

from collections.abc import Sequence

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.registration.general.judgement import Finalists
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.general.search import ppf_guesses, sifted
from tunnel_slam.registration.verifier import NO_MATCHES, Verdict

VOTED = "ppf"


class Inquiry:
    """Point pair features supply the rivals. If it is `open_to_all`, one of them may also win."""

    def __init__(self, pair: Pair, open_to_all: bool) -> None:
        self._pair, self._open = pair, open_to_all
        self._rivals = sifted(pair, ppf_guesses(pair))
        self._proposed, self._names = np.empty((0, 4, 4)), list[str]()

    def heard(self, name: str, guesses: Sequence[Array]) -> tuple[str, Verdict]:
        """The verdict after one more method's guesses, and the method that first found the pose."""
        pair, found = self._pair, sifted(self._pair, np.reshape(guesses, (-1, 4, 4)))
        self._proposed = np.concatenate([self._proposed, found])
        self._names += [name] * len(found)
        poses = np.concatenate([self._proposed, self._rivals])
        eligible = len(poses) if self._open else len(self._proposed)
        if not eligible:
            return name, Verdict(np.eye(4), NO_MATCHES)
        finalists = Finalists(pair, poses)
        best = int(finalists.merits[:eligible].argmax())
        finders = (
            n for n, pose in zip(self._names, poses, strict=False) if pair.same(pose, poses[best])
        )
        return next(finders, VOTED), finalists.verdict(best)
