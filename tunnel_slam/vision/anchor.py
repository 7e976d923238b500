"""An image whose features got their depth from the LiDAR, and where later images show them."""

from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, invert, rigid
from tunnel_slam.pointops import evenly
from tunnel_slam.tracking.recovery import WIDEST_SEARCH
from tunnel_slam.vision.calibration import Calibration, Exposure
from tunnel_slam.vision.features import Picture
from tunnel_slam.vision.patches import ARM, STENCIL
from tunnel_slam.vision.resection import FEWEST_INLIERS, Expectation, Landmarks

MOVED_PIXELS = 1.2
TESTED_DISTANCE = 0.2  # metres from the anchor by which all dirt has been found out
REACHES = (1.5, 4.0)  # pixels of uncertainty from which a second and a third level are needed
TYPICAL_DEPTH = 10.0  # metres; of a feature, as far as its flow is concerned
SEARCH_STEP, SEARCH_FEATURES = 0.25, 60
RIVAL = 0.7  # as many features at another slide, relative to the best, mean that the view repeats
KNOWN_SPREAD = 0.03  # metres; if the axis is no less certain, the prediction checks the camera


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


@dataclass(frozen=True)
class Shot:
    picture: Picture
    exposure: Exposure


@dataclass(frozen=True)
class Tracks:
    """Arrays are motions x features."""

    pixels: Array
    sure: Array  # see `Picture.follow`
    moved: Array  # since the anchor image, in a direction that is sure
    stuck: float | None  # the share that stays put on the lens, if that could be tested

    @property
    def found(self) -> Array:
        return np.asarray(self.sure.any((2, 3)))


@dataclass
class Anchor:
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

    def _levels(self, shot: Shot, calibration: Calibration, spread: float) -> int:
        """Of the pyramid, to reach as far as a feature may be off its expected place."""
        sigmas, jitter = np.sqrt(np.diag(calibration.covariance)), shot.exposure.jitter
        twists = np.abs([e.motion.twist(0.0) for e in (shot.exposure, self.stencils.exposure)]).max(
            0
        )
        shift = spread + twists[3:].max() * jitter
        turn = twists[:3].max() * (sigmas[6] + jitter) + 0.3 * sigmas[:2].max()
        return 1 + int(
            np.searchsorted(REACHES, shot.picture.focal * (turn + shift / TYPICAL_DEPTH))
        )

    def follow(
        self,
        shot: Shot,
        calibration: Calibration,
        situation: Situation,
        rows: Array,
        motions: list[Array],
    ) -> Tracks:
        """Look for these features where each of the motions would put them."""
        picture, marks = shot.picture, self.landmarks(rows, len(STENCIL))
        points = marks.locate(marks.exposure.pose(calibration.values))[0]
        mount = shot.exposure.pose(calibration.values)
        local = np.vstack([apply(invert(motion @ mount), points) for motion in motions])
        stencils = picture.pixels(local).reshape(-1, *STENCIL.shape)
        first, pixels = np.tile(self.pixels[rows], (len(motions), 1)), stencils[:, 0].astype(float)
        spans, sure = np.abs(stencils - stencils[:, :1]).max((1, 2)), np.zeros((len(first), 2, 2))
        seen = (local[:: len(STENCIL), 2] > 0.3) & picture.inside(pixels) & (spans < 4 * ARM)
        levels = self._levels(shot, calibration, situation.spread)
        pixels[seen], sure[seen] = self.picture.follow(
            first[seen], picture, stencils[seen], situation.axis @ mount[:3, :3], levels
        )
        share = None
        if self.travelled < TESTED_DISTANCE:
            # Dirt that is looked for elsewhere may find its like there, and echo the expectation.
            due = sure.any((1, 2)) & (np.abs(stencils[:, 0] - first).max(1) > 3 * MOVED_PIXELS)
            stuck = np.flatnonzero(due)[self.picture.stuck(first[due], picture)]
            pixels[stuck] = first[stuck]
            share = len(stuck) / due.sum() if due.sum() >= FEWEST_INLIERS else None
        moved = np.hypot(*np.einsum("nij,nj->in", sure, pixels - first)) > MOVED_PIXELS
        shape = len(motions), len(rows)
        return Tracks(
            pixels.reshape(*shape, 2), sure.reshape(*shape, 2, 2), moved.reshape(shape), share
        )

    def search(self, shot: Shot, calibration: Calibration, situation: Situation) -> Array | None:
        """At an unknown speed, the slide at which the most features are found in a new place.

        None if the view repeats.
        """
        last = int(min(3 * situation.spread, WIDEST_SEARCH) / SEARCH_STEP)
        slides = sorted(SEARCH_STEP * np.arange(-last, last + 1), key=abs)
        motions = [situation.expected.motion @ rigid(None, s * situation.axis) for s in slides]
        if not last:
            return motions[0]
        tracks = self.follow(
            shot, calibration, situation, evenly(self.rows, SEARCH_FEATURES), motions
        )
        standing = (tracks.found & ~tracks.moved).any(0)
        counts = (tracks.moved & ~standing).sum(1)
        if counts[best := int(np.argmax(counts))] < max(0.2 * np.count_nonzero(~standing), 6):
            return motions[0]
        others = counts[np.abs(np.array(slides) - slides[best]) > 1.5 * SEARCH_STEP]
        return None if others.max(initial=0) > RIVAL * counts[best] else motions[best]
