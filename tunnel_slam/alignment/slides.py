"""Along a wall, few surfaces hold a scan. A fit may rest at the wrong pilaster, or take one side
of a van for the other.
"""

from dataclasses import replace

import numpy as np

from tunnel_slam.alignment.contacts import PARALLEL, counterparts
from tunnel_slam.alignment.surfels import Surfels, dots, moved
from tunnel_slam.geometry import Array, rigid
from tunnel_slam.pointops import evenly, voxel_labels

STEPS = 30  # of half a voxel, to either side
VOTERS = 48
FEWEST_VOTES = 3
BESIDE = 3.0  # voxels to a surfel's counterpart
APART = 1.25  # voxels between slides that differ
UNLIKELY = 0.05  # the least credit that a slide gets, however far from the foreseen one
RIVAL = 0.35  # the share of the best slide's merit at which another contests it


def best_slide(
    scan: Surfels, target: Surfels, pose: Array, foreseen: Array, spread: float
) -> tuple[Array | None, bool]:
    """A better start along the scan's weakest direction if there is one, and whether the best
    place is contested. `spread` is how far from `foreseen` the scan is apt to lie.
    """
    rows = moved(pose, scan.table)
    axis = np.linalg.eigh(rows[:, 3:].T @ rows[:, 3:])[1][:, 0]
    rows = np.vstack([rows, moved(pose, scan.ends)])
    voters = evenly(rows[np.abs(rows[:, 3:] @ axis) > PARALLEL], VOTERS)
    facing = replace(target, table=target.table[np.abs(target.normals @ axis) > PARALLEL])
    if min(len(voters), len(facing)) < FEWEST_VOTES:
        return None, False
    step = target.voxel / 2
    slides = step * np.arange(-STEPS, STEPS + 1)
    tried = voters + slides[:, None, None] * np.append(axis, np.zeros(3))
    matched = counterparts(tried, facing, BESIDE * target.voxel)
    heights = dots(matched[..., :3] - tried[..., :3], matched[..., 3:])
    votes = matched[..., 3:].any(-1) & (np.abs(heights) < step)
    # The edge of one shadow, on many scan lines, must not outvote several corners.
    columns, _ = voxel_labels(voters[:, :3] * [1, 1, 0], BESIDE * target.voxel)
    support = votes @ (1 / np.bincount(columns)[columns]) * (votes.sum(1) >= FEWEST_VOTES)
    misses = (slides - axis @ (foreseen - pose)[:3, 3]) / spread
    merits = support * np.exp(-0.5 * np.square(misses)).clip(UNLIKELY)
    if not merits[best := merits.argmax()]:
        return None, False
    others = np.abs(slides - slides[best]) > APART * target.voxel
    start = rigid(None, slides[best] * axis) @ pose
    moves = abs(slides[best]) > APART * target.voxel
    return start if moves else None, bool(merits[others].max() > RIVAL * merits[best])
