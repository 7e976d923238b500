"""A map that grows with the site, not with the number of scans."""

from dataclasses import replace

import numpy as np

from tunnel_slam.alignment.contacts import narrowing
from tunnel_slam.alignment.joint import refine_jointly
from tunnel_slam.alignment.map_fit import RADIUS, SIZEABLE, excess
from tunnel_slam.alignment.placing import Attempt
from tunnel_slam.alignment.surfels import Surfels, moved
from tunnel_slam.geometry import apply

TWIN = 1.5  # voxels
NEWS = 0.15  # a scan joins the map if so much of what faces some direction is new
WIDEST_SCALE = 2.0  # voxels, by which a loop may fail to close


class GrowingMap:
    """Only scans that show something new are kept, and only what is new joins the surfels."""

    surfels: Surfels  # once a scan has been offered

    def __init__(self) -> None:
        self.keyframes: dict[int, Attempt] = {}

    def offer(self, placed: Attempt) -> None:
        scan = placed.scan.surfels
        rows = moved(placed.pose, scan.table)
        if not self.keyframes:
            self.surfels = Surfels(rows, scan.voxel, scan.noise)
        else:
            twins = self.surfels.tree.query(rows[:, :3], 1, TWIN * scan.voxel)[:, 0]
            new = twins == len(self.surfels)
            if excess(rows[:, 3:], new - NEWS) <= NEWS * SIZEABLE * len(rows):
                return
            self.surfels = replace(self.surfels, table=np.vstack([self.surfels.table, rows[new]]))
        self.keyframes[placed.scan.index] = placed

    def refine(self) -> None:
        """Close the loops, and draw the surfels anew from all keyframes."""
        keyframes, voxel = list(self.keyframes.values()), self.surfels.voxel
        scans = [keyframe.scan.surfels for keyframe in keyframes]
        widest = WIDEST_SCALE * voxel
        scales = [widest, widest, *narrowing(widest, self.surfels.tolerance)]
        poses = np.array([keyframe.pose for keyframe in keyframes])
        poses = refine_jointly(scans, poses, scales, RADIUS * voxel)
        for keyframe, pose in zip(keyframes, poses, strict=True):
            self.keyframes[keyframe.scan.index] = replace(keyframe, pose=pose)
        points = [apply(pose, scan.points) for scan, pose in zip(scans, poses, strict=True)]
        self.surfels = replace(self.surfels, table=Surfels.of(np.concatenate(points), voxel).table)
