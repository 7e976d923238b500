"""Joins scans into groups, the surest join first, so that a wrong link meets many witnesses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from tunnel_slam.alignment.links import Link
from tunnel_slam.geometry import Array, invert
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.general.pair import Pair
from tunnel_slam.registration.synchronisation import agreeing, components, residuals, reweighted

RADIUS = 30  # voxels; the typical size of a scan, at which a turn is compared with a shift
TOLERANCE = 0.12  # of `residuals`: 5 degrees, or 3.6 voxels
OUTVOTED = 0.01  # the weight of a link that a loop of others denies
SLACK = [1.5, 1.0, 0.5]  # voxels; scales of a fit that takes up the drift along a chain of links
WITNESSES = 1000  # facets of each scan
MOST_CONFLICTS = 0.1  # facets in space that was seen to be empty, for each that meets a surface
CLEARLY = 2.0  # times a rival's support
CONTRADICTED = "it would lie where other scans saw empty space"
RIVALLED = "ambiguous: other scans put it in different places"


def _columns(links: Sequence[Link]) -> tuple[list[tuple[int, int]], list[Array], list[float]]:
    return (
        [link.pair for link in links],
        [link.transform for link in links],
        [link.confidence for link in links],
    )


class Assembly:
    """`groups` labels each scan, and `poses` lead to the frame of its group."""

    def __init__(self, clouds: Sequence[Cloud], length: float) -> None:
        self._clouds, self._length, self._kept = clouds, length, list[Link]()
        self.groups, self.poses = np.arange(len(clouds)), np.tile(np.eye(4), (len(clouds), 1, 1))
        self.refused: list[Link] = []

    def members(self, scan: int) -> Array:
        return np.flatnonzero(self.groups == self.groups[scan])

    def _joined(self, link: Link) -> Array:
        """The poses, with the second scan's group moved as the link says."""
        (first, second), poses = link.pair, self.poses.copy()
        moved = self.members(second)
        poses[moved] = poses[first] @ link.transform @ invert(poses[second]) @ poses[moved]
        return poses

    def _parties(self, links: list[Link]) -> list[list[Link]]:
        """The links between two groups, sorted into those that agree."""
        parties, left = [], sorted(links, key=lambda link: -link.confidence)
        while left:
            agree = residuals(self._joined(left[0]), *_columns(left)[:2], self._length) < TOLERANCE
            parties.append([link for link, agrees in zip(left, agree, strict=True) if agrees])
            left = [link for link, agrees in zip(left, agree, strict=True) if not agrees]
        return parties

    def _contradicted(self, link: Link) -> bool:
        """By all pairs across the join, those that were never registered too."""
        poses, met, through = self._joined(link), 0.0, 0.0
        witnesses = list(product(*map(self.members, link.pair)))
        if len(witnesses) == 1:
            return False
        for first, second in witnesses:
            pair = Pair(self._clouds[second], self._clouds[first])
            if not pair.unfit:
                implied = (invert(poses[first]) @ poses[second])[None]
                tally = pair.tally(
                    np.concatenate([implied, pair.aligned(implied, SLACK, WITNESSES)]), WITNESSES
                )
                met += tally.met.max()
                through += max(tally.through.min() - pair.doubt, 0)
        return through > MOST_CONFLICTS * met

    def _settle(self, parties: list[list[Link]]) -> None:
        possible = []
        for party in sorted(parties, key=_support, reverse=True):
            if self._contradicted(party[0]):
                self.refused += [replace(link, reason=CONTRADICTED) for link in party]
            else:
                possible.append(party)
        if len(possible) > 1 and _support(possible[0]) < CLEARLY * _support(possible[1]):
            self.refused += [replace(link, reason=RIVALLED) for p in possible for link in p]
        elif possible:
            self._kept += possible[0]
            pairs, transforms, confidences = _columns(self._kept)
            self.groups = components(len(self.groups), pairs)
            self.poses = reweighted(len(self.groups), pairs, transforms, confidences, self._length)[
                0
            ]

    def join(self, links: Sequence[Link]) -> None:
        """Use up the accepted links."""
        links = [link for link in links if not link.reason]
        trusted = agreeing(len(self.groups), *_columns(links), TOLERANCE, self._length)[1]
        left = [
            replace(link, confidence=link.confidence * (1 if good else OUTVOTED))
            for link, good in zip(links, trusted, strict=True)
        ]
        while left:
            between = defaultdict(list)
            for link in left:
                between[frozenset(self.groups[list(link.pair)])].append(link)
            options = [self._parties(across) for across in between.values()]
            surest = max(range(len(options)), key=lambda k: max(map(_support, options[k])))
            self._settle(options.pop(surest))
            left = [link for parties in options for party in parties for link in party]


def _support(party: list[Link]) -> float:
    return sum(link.confidence for link in party)
