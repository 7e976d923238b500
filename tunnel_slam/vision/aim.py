"""Tests the camera's stated mounting, on a flow that is found without any expectation.

Features that are looked for where a wrong mounting puts them can echo it, and so prove nothing.
"""

import math

import cv2
import numpy as np

from tunnel_slam.geometry import Array, invert, procrustes, rotation_log
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.vision.anchor import Shot
from tunnel_slam.vision.features import Picture

FEWEST_PAIRS, MOST_PAIRS = 8, 30
FEWEST_FEATURES, MOST_FEATURES = 25, 120
LEAST_FLOW = 1.0  # pixels, at half the resolution
WINDOW = (13, 13)
CORNER = 0.15  # the weaker slope, relative to the stronger
PAUSE = 4  # images after a pair that showed nothing
DELAYS = np.linspace(-0.12, 0.16, 15)  # seconds
ASKEW = math.radians(12)
CLEARLY = 3.0  # times less misfit


def _small(picture: Picture) -> Array:
    half = cv2.pyrDown(picture.texture)
    return cv2.convertScaleAbs(half, None, 40 / (half[::4, ::4].std() + 1e-6), 128)


def _flow(first: Array, second: Array) -> tuple[Array, Array] | None:
    """Corners that move, and lead back to where they began."""
    starts = cv2.goodFeaturesToTrack(first, MOST_FEATURES, 0.02, 10)
    if starts is None:
        return None
    # A point on an edge slides along it, which would pass for travel.
    columns, rows = starts[:, 0].astype(int).T
    slopes = cv2.cornerEigenValsAndVecs(first, WINDOW[0], 3)[rows, columns, :2]
    starts = starts[slopes.min(1) > CORNER * slopes.max(1)]
    if len(starts) < FEWEST_FEATURES:
        return None
    ends, found, _ = cv2.calcOpticalFlowPyrLK(first, second, starts, None, winSize=WINDOW)
    back = cv2.calcOpticalFlowPyrLK(second, first, ends, None, winSize=WINDOW)[0]
    moved, missed = (np.linalg.norm(points - starts, axis=2) for points in (ends, back))
    good = (found > 0) & (moved > LEAST_FLOW) & (missed < 0.3)
    return (2 * starts[good], 2 * ends[good]) if good.sum() >= FEWEST_FEATURES else None


def _own_motion(picture: Picture, starts: Array, ends: Array) -> tuple[Array, Array] | None:
    """The camera's turn and its direction of travel."""
    rays, unit = (picture.rays(starts), picture.rays(ends)), np.eye(3)
    essential, inliers = cv2.findEssentialMat(
        *rays, unit, cv2.USAC_DEFAULT, 0.99, 0.7 / picture.focal, 200
    )
    if essential is None or inliers.mean() < 0.6:
        return None
    *turns, shift = cv2.decomposeEssentialMat(essential[:3])
    turn = max(turns, key=np.trace).T
    return rotation_log(turn), turn @ shift.ravel()


class Aim:
    def __init__(self) -> None:
        self.fault = ""
        self.settled, self._pause = False, 0
        self._before: tuple[Shot, int, Array] | None = None
        self._turns: list[Array] = []  # as the images show them
        self._stated_turns: list[Array] = []  # as the LiDAR does, for each of `DELAYS`
        self._misses: list[Array] = []  # between the two directions of travel

    def add(self, shot: Shot, pose: Array, graph: Smoother, free_axis: Array | None) -> None:
        """`pose` is the newest node's, as tracked; along `free_axis` it may be a mere guess."""
        self._pause -= 1
        if self.settled or self._pause > 0:
            return
        before, self._before = self._before, (shot, len(graph) - 1, _small(shot.picture))
        if before is None or before[2].shape != self._before[2].shape:
            return
        flow = _flow(before[2], self._before[2])
        if not (own := flow and _own_motion(shot.picture, *flow)):
            self._pause, self._before = PAUSE, None
            return
        step, exposures = invert(graph.pose(before[1])) @ pose, (before[0].exposure, shot.exposure)
        stated = []
        for delay in DELAYS:
            first, second = (e.pose(np.append(np.zeros(6), delay)) for e in exposures)
            stated.append(rotation_log(invert(first) @ step @ second))
        travel = step[:3, 3] if free_axis is None else free_axis
        travel = travel @ shot.exposure.lidar_from_camera[:3, :3] / (np.linalg.norm(travel) + 1e-9)
        self._turns.append(own[0])
        self._stated_turns.append(np.array(stated))
        self._misses.append(np.cross(own[1], travel) * np.sign(own[1] @ travel))
        if len(self._turns) >= FEWEST_PAIRS:
            self._judge()

    def _judge(self) -> None:
        misses, turns, stated = map(np.array, (self._misses, self._turns, self._stated_turns))
        usual = np.median(misses, axis=0)
        scatter = np.median(np.linalg.norm(misses - usual, axis=1))
        if np.linalg.norm(usual) > math.sin(ASKEW) > 2 * scatter:
            self.fault = "it does not travel the way that it should"

        def misfit(predicted: Array) -> Array:
            return np.median(np.linalg.norm(predicted - turns, axis=-1), axis=-1)

        stated = stated.swapaxes(0, 1)
        both_ways = (np.concatenate([v, -v], -2) for v in (stated, turns[None]))
        remounted = stated @ procrustes(*both_ways)[:, :3, :3].swapaxes(1, 2)
        as_stated, at_best, unmoved = (
            misfit(stated).min(),
            misfit(remounted).min(),
            misfit(0 * turns),
        )
        if as_stated > max(CLEARLY * at_best, ASKEW * unmoved):
            self.fault = "it turns about other axes"
        confirmed = as_stated < ASKEW * unmoved and np.linalg.norm(usual) < ASKEW / 2
        self.settled = bool(self.fault or confirmed) or len(turns) >= MOST_PAIRS
