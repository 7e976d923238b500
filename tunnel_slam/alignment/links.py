"""Pairwise registration of unordered scans."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tunnel_slam.geometry import Array, invert
from tunnel_slam.progress import Progress, silent
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.pairwise import Registration
from tunnel_slam.registration.synchronisation import components
from tunnel_slam.threads import helpers, without_pools

Register = Callable[[Cloud, Cloud], Registration]  # source, target
ENOUGH = 3  # accepted links of a scan, so that a wrong one is outvoted
MOST_WORKERS = 4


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


@without_pools()
def link_pairs(
    clouds: Sequence[Cloud], register: Register, progress: Progress = silent
) -> list[Link]:
    """Every pair, but for those that are joined already and have enough links at both ends.

    Several are worked on at once. One that proves needless is dropped, so that runs repeat.
    """
    count, links, accepted = len(clouds), list[Link](), list[tuple[int, int]]()
    groups, degrees = np.arange(count), np.zeros(count, int)

    def needed(pair: tuple[int, int]) -> bool:
        return groups[pair[0]] != groups[pair[1]] or degrees[list(pair)].min() < ENOUGH

    workers, pairs = min(os.cpu_count() or 1, MOST_WORKERS), enumerate(_nearest_first(count))
    with helpers(workers, "pairs") as pool:
        jobs = (
            (done, pool.submit(link_of, clouds, *pair, register))
            for done, pair in pairs
            if needed(pair)
        )
        running = deque(islice(jobs, workers))
        while running:
            done, job = running.popleft()
            if needed((link := job.result()).pair):
                links.append(link)
                if not link.reason:
                    accepted.append(link.pair)
                    degrees[list(link.pair)] += 1
                    groups = components(count, accepted)
            running.extend(islice(jobs, 1))
            progress(max(2 * done / count / (count - 1), degrees.clip(max=ENOUGH).mean() / ENOUGH))
    return links
