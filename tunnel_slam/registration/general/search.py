"""From thousands of rough poses to the few that deserve a verdict."""

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.registration.general.pair import SAME, Pair
from tunnel_slam.registration.general.ppf import voted_poses
from tunnel_slam.registration.general.tally import Tally

STEP = 3.3  # voxels between the facets that vote
REFERENCES, PEAKS = 200, 10
# The scales of the alignment's steps, facets aligned, facets tallied, conflicts excused, poses kept
ROUNDS = (
    ([2.0, 1.5, 1.0], 150, 250, 0.02, 200),
    ([1.5, 1.0, 0.7, 0.5, 0.5], 500, 1000, 0.004, 24),
    ([0.7, 0.5, 0.5, 0.3, 0.3], 2500, 2500, 0.002, 16),
)
SWEEP_STEP, SWEEP_STEPS = 2.0, 45  # voxels; enough for a half turn each way
LOOSE = 0.005  # hold, as a share of the facets that meet
SLIDE_STEP, SLIDE_STEPS = 0.4, 10


def _rough_merit(pair: Pair, tally: Tally, excused: float) -> Array:
    floor = excused * pair.size + pair.doubt
    return tally.met**2 / (floor + tally.through + 0.3 * np.minimum(tally.void, 0.1 * tally.met))


def sifted(pair: Pair, poses: Array) -> Array:
    """Align all, and spend ever more on ever fewer. The likeliest comes first."""
    if not len(poses):
        return poses
    for scales, aligned, tallied, excused, kept in ROUNDS:
        poses = pair.aligned(poses, scales, aligned)
        merits = _rough_merit(pair, pair.tally(poses, tallied), excused)
        poses = poses[pair.distinct(poses, merits, SAME, kept)]
    return poses


def ppf_guesses(pair: Pair) -> Array:
    step = STEP * pair.voxel
    source, target = pair.moving.spread(step), pair.fixed.spread(step)
    if not pair.sided:
        target = np.vstack([target, target * np.array([1, 1, 1, -1, -1, -1, 1], np.float32)])
    return voted_poses(source, target, step, REFERENCES, PEAKS)


def look_alikes(pair: Pair, pose: Array) -> Array:
    """Where a symmetry or a repeat would lead: along the motions that are resisted least."""
    hold = pair.hold(pose)
    return np.concatenate([hold.swept(pose, k, SWEEP_STEP, SWEEP_STEPS) for k in range(3)])


def centred(pair: Pair, pose: Array) -> Array:
    """If the surfaces leave a motion free, the middle of the play that empty space allows it."""
    hold = pair.hold(pose)
    if hold.strengths[0] > LOOSE * pair.overlap(pose) * len(pair.moving):
        return pose
    poses = pair.aligned(hold.swept(pose, 0, SLIDE_STEP, SLIDE_STEPS), [0.3], 1000)
    tally = pair.tally(poses, pair.size)
    conflicts = tally.through + tally.void
    allowed = np.flatnonzero(conflicts <= 1.2 * conflicts.min() + 3)
    return poses[allowed[len(allowed) // 2]]
