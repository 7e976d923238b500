"""Scans in any order and pose: pairs, groups, and a joint refinement of the largest group."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tunnel_slam.alignment.assembly import Assembly
from tunnel_slam.alignment.contacts import narrowing
from tunnel_slam.alignment.joint import refine_jointly
from tunnel_slam.alignment.links import Link, link_pairs
from tunnel_slam.alignment.result import Alignment, from_first
from tunnel_slam.alignment.scans import Scans
from tunnel_slam.alignment.surfels import Surfels
from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, invert
from tunnel_slam.progress import Progress
from tunnel_slam.registration.cloud import FEWEST_POINTS, Cloud
from tunnel_slam.registration.methods import Choice
from tunnel_slam.registration.pairwise import register_clouds
from tunnel_slam.registration.scale import shared_size

# In voxels of pairwise registration: the surfels' size, their widest scale, and their reach.
# At last it is short, since a plane that is continued past a scan's edge leaves a curved surface.
STAGES = ((1.0, 1.5, 3.0), (0.33, 0.33, 0.5))
PAIRS_SHARE = 0.9  # of the work


def _refined(clouds: Sequence[Cloud], poses: Array) -> Array:
    voxel = shared_size([cloud.voxel for cloud in clouds])
    for size, widest, reach in voxel * np.array(STAGES):
        scans = [Surfels.of(cloud.points, size) for cloud in clouds]
        tolerance = float(np.median([scan.tolerance for scan in scans]))
        poses = refine_jointly(scans, poses, [*narrowing(widest, tolerance), tolerance], reach)
    return poses


def _why_not(scan: int, placed: Array, assembly: Assembly, links: list[Link], scans: Scans) -> str:
    if len(company := [scans.name(other) for other in assembly.members(scan) if other != scan]):
        return f"it fits {company[0]}, but their group fits none of the placed scans"
    tried = [link for link in (*assembly.refused, *links) if scan in link.pair and link.reason]
    tried = [link for link in tried if sum(link.pair) - scan in placed]
    best = max(tried, key=lambda link: link.confidence)
    return f"it fits no placed scan (closest to {scans.name(sum(best.pair) - scan)}: {best.reason})"


def align_unordered(scans: Scans, choice: Choice, refine: bool, progress: Progress) -> Alignment:
    clouds = [Cloud.of(scans.cloud(index), scans.name(index)) for index in range(len(scans))]
    usable = [len(cloud.points) >= FEWEST_POINTS for cloud in clouds]
    if not any(usable):
        raise InputError(f"no scan has {FEWEST_POINTS} usable points")
    register = partial(register_clouds, choice=choice.among(clouds))
    links = link_pairs(clouds, register, lambda done: progress(PAIRS_SHARE * done))
    voxel = np.median([cloud.voxel for cloud, good in zip(clouds, usable, strict=True) if good])
    assembly = Assembly(clouds, float(voxel))
    assembly.join(links)
    assembly.corroborate(links)
    placed = max((assembly.members(scan) for scan, good in enumerate(usable) if good), key=len)
    poses = assembly.poses[placed]
    if refine and len(placed) > 1:
        poses = _refined([clouds[scan] for scan in placed], poses)
    given = {
        scan: pose @ invert(clouds[scan].given_from_local)
        for scan, pose in zip(placed, poses, strict=True)
    }
    reasons = {
        scan: _why_not(scan, placed, assembly, links, scans)
        if usable[scan]
        else f"it has under {FEWEST_POINTS} usable points"
        for scan in range(len(scans))
        if scan not in given
    }
    return Alignment(from_first(len(scans), given), reasons)
