"""Joins scans into groups, the surest join first, so that a wrong link meets many witnesses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from tunnel_slam.alignment.jury import Jury
from tunnel_slam.alignment.links import Link
from tunnel_slam.geometry import Array, invert
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.synchronisation import agreeing, components, residuals, reweighted
from tunnel_slam.registration.verifier import RIVALLED, UNHELD

RADIUS = 30  # voxels; the typical size of a scan, at which a turn is compared with a shift
TOLERANCE = 0.12  # of `residuals`: 5 degrees, or 3.6 voxels
OUTVOTED = 0.01  # the weight of a link that a loop of others denies
CLEARLY = 2.0  # times a rival's support
CONTRADICTED = "it would lie where other scans saw empty space"
DISPUTED = "ambiguous: other scans put it in different places"
Party = list[Link]  # links between two groups that agree, the surest first


def _columns(links: Sequence[Link]) -> tuple[Array, Array, Array]:
    return (
        np.array([link.pair for link in links]),
        np.array([link.transform for link in links]),
        np.array([link.confidence for link in links]),
    )


def _support(party: Party) -> float:
    return sum(link.confidence for link in party)


class Assembly:
    """`groups` labels each scan, and `poses` lead to the frame of its group."""

    def __init__(self, clouds: Sequence[Cloud], voxel: float) -> None:
        self._jury, self._length, self._kept = Jury(clouds), RADIUS * voxel, list[Link]()
        self.groups, self.poses = np.arange(len(clouds)), np.tile(np.eye(4), (len(clouds), 1, 1))
        self.refused: list[Link] = []

    def members(self, scan: int) -> Array:
        return np.flatnonzero(self.groups == self.groups[scan])

    def _joined(self, link: Link) -> tuple[Array, Array, Array]:
        """The link's two groups, and the poses with the second one moved as it says."""
        (first, second), poses = link.pair, self.poses.copy()
        fixed, moving = self.members(first), self.members(second)
        poses[moving] = poses[first] @ link.transform @ invert(poses[second]) @ poses[moving]
        return fixed, moving, poses

    def _agree(self, poses: Array, links: Sequence[Link]) -> Array:
        return residuals(poses, *_columns(links)[:2], self._length) < TOLERANCE

    def _keep(self, links: Sequence[Link]) -> None:
        self._kept += links
        count, (pairs, transforms, confidences) = len(self.groups), _columns(self._kept)
        self.groups = components(count, pairs)
        self.poses, _ = reweighted(count, pairs, transforms, confidences, self._length)

    def _parties(self, links: list[Link]) -> list[Party]:
        parties, left = [], sorted(links, key=lambda link: -link.confidence)
        while left:
            agree = self._agree(self._joined(left[0])[2], left)
            parties.append([link for link, agrees in zip(left, agree, strict=True) if agrees])
            left = [link for link, agrees in zip(left, agree, strict=True) if not agrees]
        return sorted(parties, key=_support, reverse=True)

    def _joins(self, links: Iterable[Link]) -> list[list[Party]]:
        """The parties for each two groups that the links could join, the best supported first."""
        between = defaultdict(list)
        for link in links:
            if len(groups := frozenset(self.groups[list(link.pair)])) == 2:
                between[groups].append(link)
        return sorted(map(self._parties, between.values()), key=lambda all_: -_support(all_[0]))

    def _settle(self, parties: list[Party]) -> None:
        possible = []
        for party in parties:
            fixed, moving, poses = self._joined(party[0])
            if len(fixed) * len(moving) > 1 and self._jury.contradicts(fixed, moving, poses):
                self.refused += [replace(link, reason=CONTRADICTED) for link in party]
            else:
                possible.append(party)
        if len(possible) > 1 and _support(possible[0]) < CLEARLY * _support(possible[1]):
            self.refused += [replace(link, reason=DISPUTED) for party in possible for link in party]
        elif possible:
            self._keep(possible[0])

    def join(self, links: Sequence[Link]) -> None:
        """Use up the accepted links."""
        links = [link for link in links if not link.reason]
        trusted = agreeing(len(self.groups), *_columns(links), TOLERANCE, self._length)[1]
        left = [
            replace(link, confidence=link.confidence * (1 if good else OUTVOTED))
            for link, good in zip(links, trusted, strict=True)
        ]
        while joins := self._joins(left):
            self._settle(joins[0])
            left = [link for parties in joins[1:] for party in parties for link in party]

    def _confirmed_parties(self, links: list[Link], heard: set[object]) -> Iterator[Party]:
        for parties in self._joins(links):
            for party in parties[:2]:
                fixed, moving, poses = self._joined(party[0])
                case = party[0].pair, len(fixed), len(moving)
                if len(fixed) * len(moving) > 1 and case not in heard:
                    heard.add(case)
                    if self._jury.confirms(fixed, moving, poses):
                        yield party

    def _triangles(self, links: list[Link]) -> Iterator[tuple[Array, Array, list[Link]]]:
        """Three lone scans whose links close a loop: the scans, all poses, and those links."""
        sizes = np.bincount(self.groups)[self.groups]
        lone = {frozenset(link.pair): link for link in links if sizes[list(link.pair)].max() == 1}
        for scans in combinations(sorted(set().union(*lone)), 3):
            sides = [frozenset(side) for side in combinations(scans, 2)]
            if all(side in lone for side in sides):
                loop, poses = [lone[side] for side in sides], self.poses.copy()
                for scan, link in zip(scans[1:], loop, strict=False):
                    poses[scan] = link.transform if link.pair[1] == scan else invert(link.transform)
                if self._agree(poses, loop).all():
                    yield np.array(scans), poses, loop

    def _confirmed_triangles(self, links: list[Link]) -> Iterator[list[Link]]:
        for scans, poses, loop in islice(self._triangles(links), len(self.groups)):
            splits = ((np.delete(scans, k), scans[k : k + 1]) for k in range(3))
            if all(self._jury.confirms(others, one, poses) for others, one in splits):
                yield loop

    def corroborate(self, links: Sequence[Link]) -> None:
        """Take up the links that two scans left ambiguous, where further scans decide."""
        links, heard = [link for link in links if link.reason in (RIVALLED, UNHELD)], set[object]()
        while found := next(self._confirmed_parties(links, heard), None) or next(
            self._confirmed_triangles(links), None
        ):
            self._keep(found)
