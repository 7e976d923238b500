"""The camera's motion since an anchor image, whose features got their depth from the LiDAR."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from tunnel_slam.geometry import Array, apply, invert, only_slid, rigid, separation
from tunnel_slam.graph.factors import Edge
from tunnel_slam.pointops import evenly
from tunnel_slam.sensors import SECOND_NS, Image, Rig
from tunnel_slam.tracking.deskew import KNOTS
from tunnel_slam.tracking.keyframe import Sweep
from tunnel_slam.tracking.search import STANDING_SIGMA
from tunnel_slam.tracking.surfels import NORMAL
from tunnel_slam.vision.calibration import Calibration, Exposure, jitter_of
from tunnel_slam.vision.depth import features_with_depth
from tunnel_slam.vision.features import Picture, well_exposed
from tunnel_slam.vision.patches import ARM, STENCIL
from tunnel_slam.vision.resection import FEWEST_INLIERS, Expectation, Landmarks, Problem, Resection
from tunnel_slam.vision.veil import Veil

ANCHOR_DISTANCE = 1.0  # metres
FEWEST_CELLS, SURE_CELLS = 5, 8  # what travels with the robot fills only a part of the view
MOVED_PIXELS = 1.2
CHANCE_DIRT = 0.05  # share of the features that seem to stick to a clean lens
DIRT_DRAG = 0.15  # metres by which dirt may hold back the features that it overlaps
TESTED_DISTANCE = 0.2  # metres from the anchor by which all dirt has been found out
REACHES = (1.5, 4.0)  # pixels of uncertainty from which a second and a third level are needed
TYPICAL_DEPTH = 10.0  # metres; of a feature, as far as its flow is concerned
RIVAL = 0.7  # as many features at another slide, relative to the best, mean that the view repeats
RETRY_SCANS = 3  # between attempts to anchor in a view without texture
SEARCH_STEP, WIDEST_SEARCH, SEARCH_FEATURES = 0.25, 2.0, 60
KNOWN_SPREAD = 0.03  # metres; if the axis is no less certain, the prediction checks the camera
# Errors of tracking and depth, which the reprojection errors do not show.
POSITION_SIGMA, SCALE_SIGMA = 0.001, 0.0015
CLUTTER_SIGMA = 0.08  # if all the wall were ribs, whose outlines lie at no one depth
ROTATION_SIGMA, ACROSS_SIGMA = 0.003, 0.01  # the walls have their own factor


@dataclass(frozen=True)
class Situation:
    """What the other sensors know of a scan."""

    expected: Expectation
    axis: Array  # the direction that the walls resist least
    spread: float  # one sigma of the expected motion along it
    sure: bool  # some cue has proved the speed since the start

    @property
    def known(self) -> bool:
        return self.sure and self.spread < KNOWN_SPREAD


@dataclass
class _Anchor:
    node: int
    picture: Picture
    pixels: Array
    stencils: Landmarks  # five a feature, the first at its centre
    hasty: bool  # made before the speed was known
    scale_sigma: float
    rows: Array  # the features that are still followed
    first_count: int = 0
    travelled: float = 0.0

    def landmarks(self, rows: Array, points: int = 1) -> Landmarks:
        return self.stencils.only((len(STENCIL) * rows[:, None] + np.arange(points)).ravel())


def _has_moved(offsets: Array, sure: Array) -> Array:
    return np.linalg.norm(np.einsum("...ij,...j->...i", sure, offsets), axis=-1) > MOVED_PIXELS


def _credible(found: Resection, cells: Array, situation: Situation, stands: bool) -> bool:
    """The less the prediction vouches for a result, the more of the view must."""
    axis, spread = situation.axis, situation.spread
    miss = abs(axis @ (invert(situation.expected.motion) @ found.motion)[:3, 3])
    foreseen = miss < 3 * spread + (0.01 if stands else 0.03)
    covered = len(np.unique(cells[found.inliers]))
    if foreseen and situation.known:
        return covered >= FEWEST_CELLS
    return covered >= SURE_CELLS and found.inliers.mean() > 0.6 and (foreseen or not stands)


class CameraOdometry:
    """Uses one image a scan: the one taken nearest to the middle of the sweep."""

    def __init__(self, rig: Rig) -> None:
        self.calibration = Calibration()
        self._refined: Calibration | None = None  # an anchor's features may count only once
        self._rig = rig
        self._images: deque[Image] = deque(maxlen=32)
        self._stamps: deque[int] = deque(maxlen=50)
        self._veil = Veil()
        self._dirt = 0.5  # share of the features that stick to the lens, until it is measured
        self._anchor: _Anchor | None = None
        self._view: tuple[Picture, Exposure] | None = None
        self._spent = False
        self._next_attempt = self._failures = 0

    @property
    def anchor_node(self) -> int | None:
        return self._anchor.node if self._anchor else None

    @property
    def sees(self) -> bool:
        """The current scan has an image."""
        return self._view is not None

    def add(self, image: Image) -> None:
        self._stamps.append(image.stamp_ns)
        if well_exposed(image.pixels):
            self._images.append(image)

    def look(self, node: int, sweep: Sweep, moved: bool, needed: bool = True) -> None:
        """Choose this scan's image. While the LiDAR holds well, every second one is enough."""
        resting = self._view is not None and not needed
        resting = resting or (self._anchor is None and node < self._next_attempt)
        self._view, rig, middle_ns = None, self._rig, sweep.scan.middle_ns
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
        self._view = (
            picture,
            Exposure(sweep.motion, offset, rig.lidar_from_camera, jitter_of(self._stamps)),
        )
        if self._anchor and self._anchor.picture.texture.shape != picture.texture.shape:
            self._anchor = None

    def _uncertainty(self, anchor: _Anchor, situation: Situation) -> float:
        """Pixels by which a feature may be off its expected place."""
        assert self._view
        picture, exposure = self._view
        sigmas = np.sqrt(np.diag((self._refined or self.calibration).covariance))
        twists = np.abs([e.motion.twist(0.0) for e in (exposure, anchor.stencils.exposure)]).max(0)
        shift = situation.spread + twists[3:].max() * exposure.jitter
        turn = twists[:3].max() * (sigmas[6] + exposure.jitter) + 0.3 * sigmas[:2].max()
        return float(picture.focal * (turn + shift / TYPICAL_DEPTH))

    def _follow(
        self, rows: Array, motions: list[Array], situation: Situation
    ) -> tuple[Array, Array]:
        """For each motion, where these features are found, and in which directions surely."""
        assert self._anchor
        assert self._view
        anchor, (picture, exposure) = self._anchor, self._view
        marks = anchor.landmarks(rows, len(STENCIL))
        values = (self._refined or self.calibration).values
        points, mount = marks.locate(marks.exposure.pose(values))[0], exposure.pose(values)
        local = np.vstack([apply(invert(motion @ mount), points) for motion in motions])
        stencils = picture.pixels(local).reshape(-1, *STENCIL.shape)
        pixels, sure = stencils[:, 0].astype(float), np.zeros((len(stencils), 2, 2))
        spans = np.abs(stencils - stencils[:, :1]).max((1, 2))
        seen = (local[:: len(STENCIL), 2] > 0.3) & picture.inside(pixels) & (spans < 4 * ARM)
        pixels[seen], sure[seen] = anchor.picture.follow(
            np.tile(anchor.pixels[rows], (len(motions), 1))[seen],
            picture,
            stencils[seen],
            situation.axis @ mount[:3, :3],
            levels=1 + int(np.searchsorted(REACHES, self._uncertainty(anchor, situation))),
        )
        if anchor.travelled < TESTED_DISTANCE:
            # Dirt that is looked for elsewhere may find its like there, and echo the expectation.
            first = np.tile(anchor.pixels[rows], (len(motions), 1))
            due = sure.any((1, 2)) & (np.abs(stencils[:, 0] - first).max(1) > 3 * MOVED_PIXELS)
            stuck = np.flatnonzero(due)[anchor.picture.stuck(first[due], picture)]
            pixels[stuck] = first[stuck]
            if len(motions) == 1 and due.sum() >= FEWEST_INLIERS:
                self._dirt = max(len(stuck) / due.sum() - CHANCE_DIRT, 0.0)
        return pixels.reshape(len(motions), -1, 2), sure.reshape(len(motions), -1, 2, 2)

    def _search(self, anchor: _Anchor, situation: Situation) -> Array | None:
        """At an unknown speed, the slide at which the most features are found in a new place.

        None if the view repeats.
        """
        last = int(min(3 * situation.spread, WIDEST_SEARCH) / SEARCH_STEP)
        slides = sorted(SEARCH_STEP * np.arange(-last, last + 1), key=abs)
        motions = [situation.expected.motion @ rigid(None, s * situation.axis) for s in slides]
        if not last:
            return motions[0]
        rows = evenly(anchor.rows, SEARCH_FEATURES)
        pixels, sure = self._follow(rows, motions, situation)
        moved = _has_moved(pixels - anchor.pixels[rows], sure)
        standing = (sure.any((2, 3)) & ~moved).any(0)
        counts = (moved & ~standing).sum(1)
        if counts[best := int(np.argmax(counts))] < max(0.2 * np.count_nonzero(~standing), 6):
            return motions[0]
        others = counts[np.abs(np.array(slides) - slides[best]) > 1.5 * SEARCH_STEP]
        return None if others.max(initial=0) > RIVAL * counts[best] else motions[best]

    def measure(self, node: int, situation: Situation) -> Edge | None:
        """The edge from the anchor's node. Only features that have moved prove anything.

        Dirt on the lens stands as still as a parked robot's view. So a view that stands counts only
        if the walls are calm too, and as a guess unless the speed was known.
        """
        anchor = self._anchor
        if anchor is None or self._view is None:
            return None
        (picture, exposure), self._spent = self._view, True
        if (guess := self._search(anchor, situation)) is None:
            return None
        rows, axis, expected = anchor.rows, situation.axis, situation.expected
        (pixels,), (sure,) = self._follow(rows, [guess], situation)
        good, moved = sure.any((1, 2)), _has_moved(pixels - anchor.pixels[rows], sure)
        if good.sum() < FEWEST_INLIERS:
            return None
        stands = moved.sum() < max(FEWEST_INLIERS, 0.2 * good.sum())
        if stands and not only_slid(guess, axis):
            self._spent = bool(np.linalg.norm(guess[:3, 3]) > 0.1)
            return None
        kept = np.flatnonzero(good if stands else moved)
        seen = anchor.landmarks(rows[kept]), exposure, picture.rays(pixels[kept]), sure[kept]
        found = Problem(*seen, picture.focal, expected, self.calibration).solve(guess)
        if found is None or not _credible(found, picture.cells(pixels[kept]), situation, stands):
            return None

        if not stands:
            self._refined = self._refined if self._dirt > CHANCE_DIRT else found.calibration
            good[kept[~found.inliers]] = False
            # Those that have not moved by now never will.
            if separation(found.motion, np.eye(4))[0] > 0.5 * TESTED_DISTANCE:
                good &= moved
                anchor.rows = rows[good]
        anchor.first_count = anchor.first_count or int(good.sum())
        anchor.travelled = distance = separation(found.motion, np.eye(4))[0]
        few = good.sum() < max(0.3 * anchor.first_count, 25)
        self._spent = distance > ANCHOR_DISTANCE or few or (anchor.hasty and not stands)
        floor = STANDING_SIGMA if stands else POSITION_SIGMA + anchor.scale_sigma * distance
        floor += self._dirt * min(distance, DIRT_DRAG)
        across = np.repeat([ROTATION_SIGMA, ACROSS_SIGMA + floor], 3)
        covariance = found.covariance + np.diag(across**2)
        covariance[3:, 3:] -= (across[3] ** 2 - floor**2) * np.outer(axis, axis)
        guessed = axis if stands and not situation.known else None
        return Edge("camera", anchor.node, node, found.motion, covariance, guessed)

    def forget(self) -> None:
        """Drop the anchor, and what it seemed to say of the calibration."""
        self._anchor, self._refined, self._spent = None, None, False

    def renew(
        self, node: int, sweep: Sweep, velocity: Array | None, axis: Array, in_tunnel: bool
    ) -> None:
        """Anchor on this scan if the old anchor is used up. `velocity` is in the LiDAR's frame."""
        if self._spent:
            self._failures = 0 if self._anchor and self._anchor.first_count else self._failures + 1
            self._next_attempt = node + RETRY_SCANS * (self._failures >= RETRY_SCANS)
            self.calibration = self._refined.aged() if self._refined else self.calibration
            self.forget()
        if self._anchor or self._view is None or node < self._next_attempt:
            return
        picture, exposure = self._view
        if velocity is not None:
            surplus = np.append(np.zeros(3), velocity - exposure.motion.twist(0.0)[3:])
            exposure = replace(exposure, motion=exposure.motion.faster_by(surplus))
        camera = exposure.pose(self.calibration.values)
        pixels, planes = features_with_depth(picture, sweep.frame, camera, axis, in_tunnel)
        if len(pixels) < FEWEST_INLIERS:
            self._next_attempt = node + RETRY_SCANS
            return
        rays = picture.rays((pixels[:, None] + STENCIL).reshape(-1, 2))
        stencils = Landmarks(exposure, rays, planes.repeat(len(STENCIL), axis=0))
        facing = np.abs(sweep.frame.samples[:, NORMAL : NORMAL + 3] @ axis) > 0.5
        sigma = SCALE_SIGMA + CLUTTER_SIGMA * in_tunnel * float(facing.mean())
        rows = np.arange(len(pixels))
        self._anchor = _Anchor(node, picture, pixels, stencils, velocity is None, sigma, rows)
