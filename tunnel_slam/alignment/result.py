"""What aligning returns."""

from dataclasses import dataclass, field

import numpy as np

from tunnel_slam.geometry import Array, invert

BETWEEN = "it lies between the strides"


@dataclass(frozen=True)
class Step:
    """One scan's registration to the growing map."""

    scan: int
    before: float  # the corner metric, in metres; NaN if the scan has no corners
    after: float
    reason: str  # why it was discarded; empty if it was accepted
    free: int  # motions that nothing held
    pose: Array  # of its points in the frame of the pre-alignment, before the global refinement


@dataclass(frozen=True)
class Alignment:
    poses: Array  # N x 4 x 4, into the frame of the first scan that is placed; NaN if not placed
    reasons: dict[int, str]  # why a scan is not placed
    loose: dict[int, int] = field(default_factory=dict)  # motions that only the prior holds
    steps: list[Step] = field(default_factory=list)
    priors: Array | None = None  # the pre-alignment of a sequence

    @property
    def placed(self) -> Array:
        return np.flatnonzero(np.isfinite(self.poses[:, 0, 0]))


def from_first(count: int, poses: dict[int, Array]) -> Array:
    """All rows, in the frame of the first that has a pose."""
    rows, first = np.full((count, 4, 4), np.nan), min(poses)
    rows[list(poses)] = invert(poses[first]) @ np.array(list(poses.values()))
    rows[first] = np.eye(4)
    return rows
