"""Pairs of scans with their true transform, for the benchmarks of the registration library."""

from itertools import combinations

import numpy as np
from scipy.spatial.transform import Rotation

from tunnel_slam.geometry import apply, invert, rigid
from tunnel_slam.pointops import Neighbours, evenly, voxel_means
from tunnel_slam.registration.scale import common_voxel
from tunnel_slam.registration.views import GENERAL_VOXELS
from tunnel_slam.simulation.scenes import scene_scans


def any_move(cloud, rng):
    """Any turn, and a shift of about the cloud's size, so that its origin says nothing."""
    turn = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return rigid(turn, rng.normal(0, 2 * cloud[:, :3].std(0).max(), 3))


def overlap(source, target, truth):
    """The smaller share of either cloud's surface that lies within a voxel of the other."""
    voxel = common_voxel([source, target], GENERAL_VOXELS)
    clouds = voxel_means(apply(truth, source), voxel), voxel_means(target, voxel)
    return min(
        np.mean(Neighbours(there).query(evenly(here, 500), 1, voxel) < len(there))
        for here, there in (clouds, clouds[::-1])
    )


def simulated_pairs(kind, seed, noise):
    """Up to three with high overlap and two with low. The source is turned any way."""
    rng = np.random.default_rng(seed)
    scans, room = scene_scans(kind, seed), {"high": 3, "low": 2}
    for i, j in rng.permutation(list(combinations(range(len(scans)), 2))):
        (target, here), (source, there) = scans[i], scans[j]
        share = overlap(source, target, invert(here) @ there)
        group = "high" if share > 0.3 else "low"
        turn = rigid(Rotation.from_quat(rng.normal(size=4)).as_matrix())
        if share > 0.1 and room[group]:
            room[group] -= 1
            source, target = (
                cloud + np.random.default_rng(len(cloud)).normal(0, noise, cloud.shape)
                for cloud in (source, target)
            )
            yield group, apply(turn, source), target, invert(here) @ there @ invert(turn)
