"""The evidence for and against each of many poses, counted over both clouds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import kernel
from tunnel_slam.registration.cloud import Cloud
from tunnel_slam.registration.general.evidence import (
    ASTRAY,
    OFF,
    THROUGH,
    UNMET,
    VOID,
    Meetings,
    sightings,
)

SHARP = 0.1  # voxels


@kernel
def _in_patches(marked: Array, neighbours: Array) -> Array:
    """For each row, the marked facets with half their neighbours marked. Noise comes singly."""
    counts = np.zeros(len(marked))
    for k in range(len(marked)):
        for i in range(marked.shape[1]):
            if marked[k, i]:
                fellows = 0
                for j in neighbours[i]:
                    fellows += marked[k, j]
                counts[k] += 2 * fellows >= neighbours.shape[1]
    return counts


@dataclass(frozen=True)
class Tally:
    """For each pose, numbers of facets."""

    met: Array  # lie on the other cloud
    touched: Array  # lie near a like surface of it, however loosely
    sharp: Array  # lie on it to a small part of a voxel
    astray: Array  # hover over it
    through: Array  # lie where it shows empty space
    void: Array  # lie outside the outline of the object that it shows
    overlap: Array  # not a number of facets, but the larger of the two clouds' shares that meet

    @classmethod
    def of(
        cls, source: Cloud, target: Cloud, voxel: float, poses: Array, sample: int | None
    ) -> "Tally":
        """Estimated from a `sample` of each cloud's facets; or exact, with conflicts in patches."""
        there = _one_way(poses, source, target, voxel, sample)
        back = _one_way(np.linalg.inv(poses), target, source, voxel, sample)
        overlap = np.maximum(
            there[0] / len(source.facets(voxel)), back[0] / len(target.facets(voxel))
        )
        met, touched, sharp, astray, through, void = there + back
        return cls(met, touched, sharp, astray, through, void, overlap)


def _one_way(poses: Array, one: Cloud, other: Cloud, voxel: float, sample: int | None) -> Array:
    facets = one.facets(voxel)
    rows = facets.rows[:sample]
    meetings = Meetings.of(poses, rows, other.facets(voxel), one.sided and other.sided)
    count: Callable[[Array], Array] = (
        (lambda marked: marked.sum(1))
        if sample
        else (lambda marked: _in_patches(marked, facets.neighbours))
    )
    unmet, sums = meetings.gaps > OFF, np.zeros((6, len(poses)))
    sums[0], sums[1] = meetings.closeness().sum(1), (meetings.gaps < UNMET).sum(1)
    sums[2] = meetings.closeness(SHARP).sum(1)
    sums[3] = count(unmet & (meetings.faults == ASTRAY))
    if other.sight:
        seen = sightings(poses, rows, other.sight, voxel, one.sided) * unmet
        sums[4], sums[5] = count(seen == THROUGH), count(seen == VOID) * other.of_object
    elif other.outward is not None and not sample:
        # All round a solid is empty. What no pose puts on it is something else, such as a table.
        outside = count(unmet & (meetings.faults > 0))
        sums[4] = outside - outside.min()
    return sums * len(facets) / len(rows)
