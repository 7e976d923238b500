"""Pairwise registration of unordered scans."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, invert
from tunnel_slam.progress import Progress, silent
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.pairwise import Registration
from tunnel_slam.registration.synchronisation import components

Register = Callable[[Cloud, Cloud], Registration]  # source, target
ENOUGH = 3  # accepted links of a scan, so that a wrong one is outvoted


@dataclass(frozen=True)
class Link:
    pair: tuple[int, int]
    transform: Array  # first from second, between the clouds' local frames
    confidence: float  # from 0 to 1
    reason: str = ""  # why it was not accepted


def link_of(clouds: Sequence[Cloud], first: int, second: int, register: Register) -> Link:
    found = register(clouds[second], clouds[first])
    local = (
        invert(clouds[first].given_from_local) @ found.transform @ clouds[second].given_from_local
    )
    return Link((first, second), local, found.overlap, found.reason)


def _nearest_first(count: int) -> Iterator[tuple[int, int]]:
    """Neighbours in the list are the likeliest to overlap, and the last may close a loop."""
    for step in range(1, count // 2 + 1):
        for first in range(step if 2 * step == count else count):
            yield first, (first + step) % count


def link_pairs(
    clouds: Sequence[Cloud], register: Register, progress: Progress = silent
) -> list[Link]:
    """Every pair, but for those that are joined already and have enough links at both ends."""
    count, links, accepted = len(clouds), list[Link](), list[tuple[int, int]]()
    groups, degrees = np.arange(count), np.zeros(count, int)
    for done, (first, second) in enumerate(_nearest_first(count)):
        progress(max(2 * done / count / (count - 1), degrees.clip(max=ENOUGH).mean() / ENOUGH))
        if groups[first] == groups[second] and degrees[[first, second]].min() >= ENOUGH:
            continue
        links.append(link_of(clouds, first, second, register))
        if not links[-1].reason:
            accepted.append((first, second))
            degrees[[first, second]] += 1
            groups = components(count, accepted)
    return links
