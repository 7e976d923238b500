"""Fits one scan to a map, and measures how well they then agree."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.alignment.contacts import FEWEST_HOLDING, contacts, counterparts, narrowing
from tunnel_slam.alignment.surfels import Surfels, dots, moved
from tunnel_slam.geometry import Array, adjoint, from_vector, invert, to_vector
from tunnel_slam.pointops import evenly

SAMPLES = 700
RADIUS = 6  # voxels within which a surfel finds its counterpart; scan lines lie far apart
# Points that face a motion. Below `FRAIL`, they may be no more than the sides of a few windows.
FREE, FRAIL = FEWEST_HOLDING / 4, 8 * FEWEST_HOLDING
SIZEABLE = 0.05  # of a scan's surfels


def fit(
    scan: Surfels, target: Surfels, start: Array, prior: Array, reach: float
) -> tuple[Array, Array]:
    """target_from_scan, and what holds each of six motions. The free ones are the `prior`'s."""
    pose, rows, values = start, scan.shuffled[:SAMPLES], np.zeros(6)
    for scale in narrowing(reach, target.tolerance):
        radius = max(RADIUS * target.voxel, 1.5 * scale)
        placed, ends = moved(pose, rows)[None], moved(pose, scan.ends)[None]
        shared = contacts(placed, ends, target, scale, radius)
        (values,), (motions,) = shared.modes()
        free = values < FREE
        motions_here = adjoint(invert(pose)) @ motions  # a finite turn must be about the scan
        back = np.linalg.solve(motions_here, to_vector(invert(pose) @ prior))
        amounts = np.where(free, back, shared.pull[0] @ motions / np.maximum(values, 1e-9))
        pose = pose @ from_vector(motions_here @ amounts)
    return pose, values


def excess(normals: Array, weights: Array) -> float:
    """The greatest sum of the weights, over the surfels that face any one direction."""
    return float(np.linalg.eigvalsh((normals.T * weights) @ normals)[-1])


@dataclass(frozen=True)
class Agreement:
    overlap: float  # share of the scan that lies on the target
    contradicts: bool  # in some direction, more lies beside the target's surfaces than on them
    novel: bool  # in some direction, the target has hardly any of the scan's surfaces

    @classmethod
    def of(cls, scan: Surfels, target: Surfels, pose: Array) -> "Agreement":
        rows = moved(pose, evenly(scan.table, SAMPLES))
        matched = counterparts(rows, target, RADIUS * target.voxel)
        gaps, near = matched[:, :3] - rows[:, :3], matched[:, 3:].any(1)
        allowed = 2 * target.tolerance + 0.03 * np.linalg.norm(gaps, axis=1)
        on = near & (np.abs(dots(gaps, matched[:, 3:])) < allowed)
        sizeable = SIZEABLE * len(rows)
        return cls(
            float(on.mean()),
            excess(rows[:, 3:], near - 2.0 * on) > sizeable / 2,
            excess(rows[:, 3:], 1 - 6.0 * on) > sizeable,
        )
