"""The camera's motion since an anchor image, as far as it is proved to be the world's."""

from collections import deque
from dataclasses import replace

import numpy as np

from tunnel_slam.geometry import Array, along_axis, invert, only_slid, separation
from tunnel_slam.graph.factors import Edge
from tunnel_slam.sensors import SECOND_NS, Image, Rig
from tunnel_slam.tracking.deskew import KNOTS
from tunnel_slam.tracking.keyframe import Sweep
from tunnel_slam.tracking.search import STANDING_SIGMA
from tunnel_slam.tracking.surfels import NORMAL
from tunnel_slam.vision.anchor import TESTED_DISTANCE, Anchor, Shot, Situation
from tunnel_slam.vision.calibration import Calibration, Exposure, MountingFit, jitter_of
from tunnel_slam.vision.depth import features_with_depth
from tunnel_slam.vision.features import Picture, well_exposed
from tunnel_slam.vision.patches import STENCIL
from tunnel_slam.vision.resection import FEWEST_INLIERS, Landmarks, Problem, Resection
from tunnel_slam.vision.veil import Veil

ANCHOR_DISTANCE = 1.0  # metres
FEWEST_CELLS, SURE_CELLS = 5, 8  # what travels with the robot fills only a part of the view
FIRST_INLIERS = 30  # for the first proof of the speed, which nothing can check
DIRTY, DIRTY_INLIERS = 0.15, 45  # what the veil leaves of that much dirt can outvote fewer
CHANCE_DIRT = 0.05  # share of the features that seem to stick to a clean lens
SMEAR_LEFT = 0.9  # after each anchor
DIRT_DRAG = 0.15  # metres by which dirt may hold back the features that it overlaps
RETRY_SCANS = 3  # between attempts to anchor in a view without texture
# Errors of tracking and depth, which the reprojection errors do not show.
POSITION_SIGMA, SCALE_SIGMA = 0.001, 0.0015
CLUTTER_SIGMA = 0.08  # if all the wall were ribs, whose outlines lie at no one depth
MISFIT_SIGMA = 6.0  # of scale, per share unexplained; high, since every edge repeats the error
CLUTTER_MISFIT = 6.0  # those outlines draw far more than their share of the features
ROTATION_SIGMA, ACROSS_SIGMA = 0.003, 0.01  # the walls have their own factor


def _credible(found: Resection, cells: Array, situation: Situation, stands: bool) -> bool:
    """The less the prediction vouches for a result, the more of the view must."""
    axis, spread = situation.axis, situation.spread
    miss = abs(axis @ (invert(situation.expected.motion) @ found.motion)[:3, 3])
    foreseen = miss < 3 * spread + (0.01 if stands else 0.03)
    if not (situation.sure or stands) and found.inliers.sum() < FIRST_INLIERS:
        return False
    covered = len(np.unique(cells[found.inliers]))
    if foreseen and situation.known:
        return covered >= FEWEST_CELLS
    agreeing = float(found.inliers.mean())
    return covered >= SURE_CELLS and agreeing > 0.6 and (foreseen or not stands)


class CameraOdometry:
    """Uses one image a scan: the one taken nearest to the middle of the sweep."""

    def __init__(self, rig: Rig) -> None:
        self.calibration = Calibration()
        self._refined: Calibration | None = None  # an anchor's features may count only once
        self._rig = rig
        self._images: deque[Image] = deque(maxlen=32)
        self._stamps: deque[int] = deque(maxlen=50)
        self._veil = Veil()
        self.smear = 0.0  # the dirt that the veil has yet to take out wholly
        self._dirt = 0.5  # share of the features that stick to the lens, until it is measured
        self._worst_dirt = 0.0
        self._clutter = 0.0  # share of the wall that faces along the axis
        self._fit = MountingFit()
        self._anchor: Anchor | None = None
        self.shot: Shot | None = None
        self._spent = False
        self._next_attempt = self._failures = 0

    @property
    def anchor_node(self) -> int | None:
        return self._anchor.node if self._anchor else None

    @property
    def strained(self) -> bool:
        return self._fit.strains(self._refined or self.calibration)

    def add(self, image: Image) -> None:
        self._stamps.append(image.stamp_ns)
        if well_exposed(image.pixels):
            self._images.append(image)

    def look(self, node: int, sweep: Sweep, moved: bool, resting: bool = False) -> None:
        """Choose this scan's image."""
        resting = resting or (self._anchor is None and node < self._next_attempt)
        self.shot, rig, middle_ns = None, self._rig, sweep.scan.middle_ns
        if resting or not self._images or rig.camera is None or rig.lidar_from_camera is None:
            return
        delay = (self._refined or self.calibration).delay
        image = min(self._images, key=lambda i: abs((i.stamp_ns - middle_ns) / SECOND_NS - delay))
        offset = (image.stamp_ns - middle_ns) / SECOND_NS
        if abs(offset - delay) > KNOTS[-1]:
            return
        while self._images.popleft() is not image:
            pass
        picture = Picture.of(image.pixels, rig.camera, self._veil, moved)
        exposure = Exposure(sweep.motion, offset, rig.lidar_from_camera, jitter_of(self._stamps))
        self.shot = Shot(picture, exposure)
        if self._anchor and self._anchor.picture.texture.shape != picture.texture.shape:
            self._anchor = None

    def measure(self, node: int, situation: Situation) -> Edge | None:
        """The edge from the anchor's node. Only features that have moved prove anything.

        Dirt on the lens stands as still as a parked robot's view. So a view that stands counts only
        if the walls are calm too, and as a guess unless the speed was known.
        """
        anchor, shot, learnt = self._anchor, self.shot, self._refined or self.calibration
        if anchor is None or shot is None:
            return None
        self._spent = True
        self._fit.attempt()
        if (guess := anchor.search(shot, learnt, situation)) is None:
            return None
        tracks = anchor.follow(shot, learnt, situation, anchor.rows, [guess])
        if tracks.stuck is not None:
            self._dirt = max(tracks.stuck - CHANCE_DIRT, 0.0)
            self.smear = max(self.smear, self._dirt)
            self._worst_dirt = max(self._worst_dirt, self._dirt)
        good, moved = tracks.found[0], tracks.moved[0]
        if good.sum() < FEWEST_INLIERS:
            return None
        stands = moved.sum() < max(FEWEST_INLIERS, 0.2 * good.sum())
        if stands:
            self._fit.amend(None)
        if stands and not only_slid(guess, situation.axis):
            self._spent = bool(np.linalg.norm(guess[:3, 3]) > 0.1)
            return None
        kept, picture = np.flatnonzero(good if stands else moved), shot.picture
        pixels = tracks.pixels[0, kept]
        seen = anchor.landmarks(anchor.rows[kept]), shot.exposure, picture.rays(pixels)
        known = picture.focal, situation.expected, self.calibration
        found = Problem(*seen, tracks.sure[0, kept], *known).solve(guess)
        if found and not stands:
            self._fit.amend(float(found.inliers.mean()))
        if found is None or not _credible(found, picture.cells(pixels), situation, stands):
            return None

        dirty = not stands and self._worst_dirt > DIRTY
        shortfall = dirty * max(1 - found.inliers.sum() / DIRTY_INLIERS, 0.0)
        if shortfall and not situation.sure:
            return None

        anchor.travelled = separation(found.motion, np.eye(4))[0]
        if not stands:
            self._refined = self._refined if self._dirt > CHANCE_DIRT else found.calibration
            good[kept[~found.inliers]] = False
            if anchor.travelled > 0.5 * TESTED_DISTANCE:  # those that have not moved never will
                good &= moved
                anchor.rows = anchor.rows[good]
        anchor.first_count = anchor.first_count or int(good.sum())
        few = good.sum() < max(0.3 * anchor.first_count, 25)
        self._spent = anchor.travelled > ANCHOR_DISTANCE or few or (anchor.hasty and not stands)
        covariance = found.covariance + self._hidden_errors(anchor, situation.axis, stands)
        covariance += along_axis(situation.axis, (shortfall * DIRT_DRAG) ** 2)
        guessed = situation.axis if stands and not situation.known else None
        return Edge("camera", anchor.node, node, found.motion, covariance, guessed)

    def _hidden_errors(self, anchor: Anchor, axis: Array, stands: bool) -> Array:
        along = STANDING_SIGMA if stands else POSITION_SIGMA + anchor.scale_sigma * anchor.travelled
        along += self._dirt * min(anchor.travelled, DIRT_DRAG)
        excused = self._worst_dirt + CLUTTER_MISFIT * self._clutter
        along += MISFIT_SIGMA * max(self._fit.misfit - excused, 0.0) * anchor.travelled
        sigmas = np.repeat([ROTATION_SIGMA, ACROSS_SIGMA + along], 3)
        return np.diag(sigmas**2) - along_axis(axis, sigmas[3] ** 2 - along**2)

    def forget(self) -> None:
        """Drop the anchor, and what it seemed to say of the calibration."""
        self._anchor, self._refined, self._spent = None, None, False

    def renew(
        self, node: int, sweep: Sweep, velocity: Array | None, axis: Array, in_tunnel: bool
    ) -> None:
        """Anchor on this scan if the old anchor is used up. `velocity` is in the LiDAR's frame."""
        if self._spent:
            self.smear *= SMEAR_LEFT
            self._failures = 0 if self._anchor and self._anchor.first_count else self._failures + 1
            self._next_attempt = node + RETRY_SCANS * (self._failures >= RETRY_SCANS)
            self.calibration = self._refined.aged() if self._refined else self.calibration
            self.forget()
        if self._anchor or self.shot is None or node < self._next_attempt:
            return
        picture, exposure = self.shot.picture, self.shot.exposure
        if velocity is not None:
            surplus = exposure.motion.shortfall(velocity)
            exposure = replace(exposure, motion=exposure.motion.faster_by(surplus))
        camera = exposure.pose(self.calibration.values)
        pixels, planes = features_with_depth(picture, sweep.frame, camera, axis, in_tunnel)
        if len(pixels) < FEWEST_INLIERS:
            self._next_attempt = node + RETRY_SCANS
            return
        rays = picture.rays((pixels[:, None] + STENCIL).reshape(-1, 2))
        stencils = Landmarks(exposure, rays, planes.repeat(len(STENCIL), axis=0))
        facing = np.abs(sweep.frame.samples[:, NORMAL : NORMAL + 3] @ axis) > 0.5
        self._clutter = in_tunnel * float(facing.mean())
        sigma = SCALE_SIGMA + CLUTTER_SIGMA * self._clutter
        rows = np.arange(len(pixels))
        self._anchor = Anchor(node, picture, pixels, stencils, velocity is None, sigma, rows)
