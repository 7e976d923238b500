"""Training and validation pairs from a user's recording, split by place."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, apply, invert
from tunnel_slam.progress import Progress
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.views import View, roomy
from tunnel_slam.simulation.stations import PAIR_DISTANCE
from tunnel_slam.training.general import overlapping
from tunnel_slam.training.labels import Stretch, given_poses, tracked_poses
from tunnel_slam.training.pairs import TRAINING_SPAN, Pair, Posed, Split, pairs_within
from tunnel_slam.training.recipe import Recipe

TRAINING_SHARE = 0.7
CLEARANCE = 2.0  # metres; a scan nearer to the dividing plane would lose half its view
MOST_VALIDATION_PAIRS = 150
STEPS = (1, 2, 3, 5, 8, 13, 21)  # from a scan to those that it may be paired with


def _some(pairs: list[Pair]) -> list[Pair]:
    order = np.random.default_rng(0).permutation(len(pairs))
    return [pairs[k] for k in order[:MOST_VALIDATION_PAIRS]]


def _within(stretch: Stretch, side: Array, config: ModelConfig) -> Stretch:
    """The scans on one side of a plane, without the points that they see beyond it."""
    scans = []
    for scan in stretch:
        view, pose = scan.view, scan.world_from_scan
        kept = (
            apply(pose @ invert(view.view_from_scan), view.points.astype(float)) @ side[:3]
            + side[3]
            > 0
        )
        if side @ pose[:, 3] >= CLEARANCE and roomy(view.points[kept], config):
            scans.append(
                Posed(View(view.points[kept], view.features[kept], view.view_from_scan), pose)
            )
    return scans


def split_by_place(stretches: list[Stretch], config: ModelConfig) -> Split:
    """A plane across the route divides it, so no piece of wall is in both, even on the way back."""
    positions = np.array([scan.world_from_scan[:3, 3] for scans in stretches for scan in scans])
    if len(positions) < 2:
        return Split([], [])
    onward = np.linalg.eigh(np.cov(positions.T))[1][:, -1]
    onward *= 1 if onward @ (positions.mean(0) - positions[0]) > 0 else -1
    beyond = np.append(onward, -np.quantile(positions @ onward, TRAINING_SHARE))

    def pairs(side: Array, span: tuple[float, float]) -> list[Pair]:
        return [p for scans in stretches for p in pairs_within(_within(scans, side, config), span)]

    return Split(pairs(-beyond, TRAINING_SPAN), _some(pairs(beyond, PAIR_DISTANCE)))


def split_in_order(stretches: list[Stretch]) -> Split:
    """For a general model, whose scans need not follow a route: the last scans validate."""
    total, split = sum(map(len, stretches)), Split([], [])
    left = total - max(round((1 - TRAINING_SHARE) * total), 2)
    for scans in stretches:
        for pairs, part in ((split.training, scans[:left]), (split.validation, scans[left:])):
            near = ((i, i + k) for i in range(len(part)) for k in STEPS if i + k < len(part))
            pairs.extend(overlapping(part, near))
        left = max(left - len(scans), 0)
    return Split(split.training, _some(split.validation))


def recorded_split(
    data: Path, recipe: Recipe, config: ModelConfig, say: Callable[[str], None], progress: Progress
) -> Split:
    beside = [] if recipe.truth or not data.is_dir() else sorted(data.glob("[pP]oses.txt"))
    if poses := recipe.poses or next(iter(beside), None):
        stretches = given_poses(data, poses, config, say, progress)
    else:
        stretches = tracked_poses(data, recipe, config, say, progress)
    split = split_in_order(stretches) if config.general else split_by_place(stretches, config)
    if not (split.training and split.validation):
        need = "at least four scans that overlap" if config.general else "about 15 m of travel"
        raise InputError(f"{data} has too few trusted pairs to split; it takes {need}")
    say(f"{len(split.training)} training pairs, and {len(split.validation)} held out")
    return split
