"""Poses for a recording's scans: given in a file, or found by SLAM and a total station."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.ndimage import median_filter

from tunnel_slam.errors import InputError
from tunnel_slam.evaluation.score import score
from tunnel_slam.evaluation.strides import Track
from tunnel_slam.formats.bags import Bag, bag_parts
from tunnel_slam.formats.clouds import read_cloud, scan_files
from tunnel_slam.formats.stations import PrismTrack, read_prism_track
from tunnel_slam.formats.trajectories import read_poses
from tunnel_slam.geometry import Array, invert, rigid, separation
from tunnel_slam.inputs.replay import replay
from tunnel_slam.progress import Progress
from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.scale import voxel_for
from tunnel_slam.registration.views import FEWEST_POINTS, GENERAL_VOXELS, View, view_of
from tunnel_slam.sensors import SECOND_NS, Trajectory
from tunnel_slam.slam import Slam
from tunnel_slam.training.pairs import Posed
from tunnel_slam.training.recipe import Recipe

SPACING = 0.3  # metres between the scans that are kept
BLIND_SPACING = 3  # scans, while nothing measures the distance
MOST_SCANS = 5000  # about a gigabyte
FULL = f"only the first {MOST_SCANS} scans that are {SPACING} m apart are used"

Stretch = list[Posed]  # scans whose poses relative to each other can be trusted


class _Viewer:
    """For a general model, the first scan sets the scale of all."""

    def __init__(self, config: ModelConfig) -> None:
        self._config, self._voxel = config, 0.0

    def view(self, cloud: Array) -> View | None:
        if len(cloud) < FEWEST_POINTS:
            return None
        self._voxel = self._voxel or voxel_for(cloud, GENERAL_VOXELS)
        return view_of(cloud, self._config, self._voxel)


def given_poses(
    folder: Path,
    poses_file: Path,
    config: ModelConfig,
    say: Callable[[str], None],
    progress: Progress,
) -> list[Stretch]:
    if not folder.is_dir() or bag_parts(folder):
        raise InputError(f"--poses needs a folder of scans, and {folder} is not one")
    files, poses, scans = scan_files(folder), read_poses(poses_file), Stretch()
    if len(files) != len(poses):
        raise InputError(f"{poses_file} has {len(poses)} poses for {len(files)} scans")
    viewer, spacing = _Viewer(config), 0.0 if config.general else SPACING
    for done, (file, pose) in enumerate(zip(files, poses, strict=True), 1):
        if not scans or separation(pose, scans[-1].world_from_scan)[0] >= spacing:
            cloud = read_cloud(file)
            cloud = cloud[np.isfinite(cloud[:, :3]).all(1) & cloud[:, :3].any(1)]
            if view := viewer.view(cloud):
                scans.append(Posed(view, pose))
        progress(done / len(files))
        if len(scans) == MOST_SCANS:
            say(FULL)
            break
    say(f"labels: {poses_file}")
    return [scans]


def _station(recording: Path, recipe: Recipe) -> PrismTrack | None:
    if recipe.truth is None:
        if not bag_parts(recording):
            return None
        with Bag.open(recording) as bag:
            if not bag.topics("PointStamped"):
                return None
    track = read_prism_track(recipe.truth or recording, base=recipe.settings.frames.base)
    return replace(track, lever_arm=np.array(recipe.lever_arm)) if recipe.lever_arm else track


def _corrections(trajectory: Trajectory, track: PrismTrack) -> tuple[Array, Array]:
    """What the station adds to each position, and where it had lock."""
    scored = score(trajectory, track)
    if not scored.match.track.timed:
        raise InputError("it has no times, and check points cannot correct the scans between them")
    spans = [math.hypot(*np.ptp(points, axis=0)) for points in (scored.estimate, scored.truth)]
    if not 0.5 < spans[0] / max(spans[1], 1e-9) < 2:
        raise InputError(f"it saw {spans[1]:.1f} m of travel and the run {spans[0]:.1f} m")
    misses = median_filter(scored.truth - scored.estimate, (3, 1), mode="nearest")
    times = (trajectory.stamps_ns - trajectory.stamps_ns[0]) / SECOND_NS
    corrections, locked = Track(scored.times, misses).at(times)
    return corrections * locked[:, None], locked


def tracked_poses(
    recording: Path,
    recipe: Recipe,
    config: ModelConfig,
    say: Callable[[str], None],
    progress: Progress,
) -> list[Stretch]:
    """A stretch ends where the run was lost, or slid along the axis with no station to tell."""
    slam, kept, count = Slam(recipe.settings), dict[int, Posed](), 0
    track = _station(recording, recipe) if recipe.truth else None
    last, last_pose, viewer = 0, np.eye(4), _Viewer(config)
    with replay(recording, slam) as played:
        for done, estimate in enumerate(played.steps, 1):
            progress(done / played.total)
            if estimate is None or slam.sweep is None:
                continue
            blind = estimate.degenerate and count - last >= BLIND_SPACING
            due = not kept or blind or separation(estimate.pose, last_pose)[0] >= SPACING
            if due and (view := viewer.view(slam.sweep.cloud)):
                kept[count] = Posed(view, invert(estimate.pose) @ slam.sweep_pose)  # from the base
                last, last_pose = count, estimate.pose
            count += 1
            if len(kept) == MOST_SCANS:
                say(FULL)
                break
    result = played.finish(None)
    corrections, locked = np.zeros((count, 3)), np.zeros(count, bool)
    try:
        if track := track or _station(recording, recipe):
            corrections, locked = _corrections(result.trajectory, track)
    except InputError as error:
        if recipe.truth:
            raise InputError(f"the station's track cannot be used: {error}") from error
        say(f"warning: the bag's station is left out: {error}")
    unsure = [
        estimate.tracking == "lost" or (estimate.degenerate and not lock)
        for estimate, lock in zip(result.estimates, locked, strict=True)
    ]
    stretch = np.cumsum(np.diff(locked, prepend=False) | unsure)
    say(
        f"labels: our own trajectory, corrected by the station on {locked.mean():.0%} of scans; "
        f"{np.mean(unsure):.0%} are too unsure to use"
    )

    def placed(index: int) -> Posed:
        base = rigid(None, corrections[index]) @ result.trajectory.poses[index]
        return Posed(kept[index].view, base @ kept[index].world_from_scan)

    return [list(map(placed, members)) for _, members in groupby(kept, lambda k: stretch[k])]
