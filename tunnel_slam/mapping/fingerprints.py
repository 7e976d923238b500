"""Finds the keyframes that look like a new one, however many there are and wherever it may be.

In a tunnel the picture is the unrolled lining, so it is the same from any lane. Elsewhere it is
the heights around the sensor.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, apply, invert, rigid, rotation_exp, yaw_rotation
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.pointops import evenly, label_means, turns
from tunnel_slam.registration.lighting import wall_shade
from tunnel_slam.registration.tube import Tube, axis_frame
from tunnel_slam.registration.unrolled import blur
from tunnel_slam.tracking.unorganised import unorganised_frame

ROWS, COLUMNS, PIXEL = 96, 80, 0.2  # round and along the tunnel; metres
SPACING = 3.0  # metres between the keyframes that get a picture
SHIFTS = range(-12, 13)  # columns
SECTORS, RINGS, RING = 60, 20, 2.0  # metres
APART = 3.0  # metres between two answers that are not the same
HALF_TURN = rigid(yaw_rotation(np.pi))


@dataclass(frozen=True)
class _Picture:
    in_tunnel: bool
    layers: Array  # kinds of mark x rows x columns
    view_from_scan: Array  # upright; in a tunnel, on its centre line with x along it

    def variants(self) -> tuple[Array, list[Array]]:
        """As another keyframe would picture it, with that one's view_from_scan."""
        images, views = [], []
        if not self.in_tunnel:
            for sector in range(SECTORS):
                images.append(np.roll(self.layers, sector, 1))
                views.append(rigid(yaw_rotation(2 * np.pi * sector / SECTORS)))
            return np.array(images), [view @ self.view_from_scan for view in views]
        turned = np.roll(self.layers[:, ::-1, ::-1], ROWS // 2, 1)
        for layers, turn in ((self.layers, np.eye(4)), (turned, HALF_TURN)):
            padded = np.pad(layers, ((0, 0), (0, 0), (COLUMNS, COLUMNS)))
            images += [padded[..., COLUMNS - s : 2 * COLUMNS - s] for s in SHIFTS]
            views += [rigid(None, (s * PIXEL, 0, 0)) @ turn @ self.view_from_scan for s in SHIFTS]
        return np.array(images), views


def _unit(layers: Array) -> Array:
    sizes = np.linalg.norm(layers, axis=(1, 2), keepdims=True)
    return (layers / (sizes + 1e-9)).astype(np.float32)


def _lining(cloud: Array, tube: Tube, up: Array) -> _Picture:
    straight, (_, left, high) = tube.straightened(cloud[:, :3]), tube.tube_from_cloud[:3, :3] @ up
    upright = rigid(rotation_exp(np.array([np.arctan2(left, high), 0, 0])))
    near = np.abs(straight[:, 0]) < COLUMNS * PIXEL / 2 - 1e-3
    cloud, straight = cloud[near], apply(upright, straight[near])
    centre = np.quantile(straight[:, 1:], [0.01, 0.99], axis=0).mean(0)
    section = straight[:, 1:] - centre
    pixels = turns(section, ROWS) * COLUMNS + (straight[:, 0] / PIXEL + COLUMNS / 2).astype(int)
    seen = (np.bincount(pixels, minlength=ROWS * COLUMNS) > 0).reshape(ROWS, -1).astype(np.float32)
    layers = []
    for marks, faintest in ((wall_shade(cloud, straight), 0.01), (np.hypot(*section.T), 0.02)):
        image = label_means(pixels, marks, count=ROWS * COLUMNS).reshape(ROWS, -1)
        image = (image - blur(image, 5.0, 0.01) / (blur(seen, 5.0, 0.01) + 1e-6)) * seen
        limit = 2 * np.median(np.abs(image[seen > 0])) + faintest
        layers.append(blur(np.tanh(image / limit), 0.7, 0.7))
    view = rigid(None, (0, *-centre)) @ upright @ tube.tube_from_cloud
    return _Picture(True, _unit(np.array(layers)), view)


def _surroundings(points: Array, up: Array) -> _Picture:
    view = rigid(axis_frame(up)[[1, 2, 0]])
    points = apply(view, points)
    rings = (np.hypot(points[:, 0], points[:, 1]) / RING).astype(int).clip(max=RINGS)
    heights = np.zeros((SECTORS, RINGS + 1))
    tops = np.sqrt((points[:, 2] - np.quantile(points[:, 2], 0.05)).clip(0))
    np.maximum.at(heights, (turns(points[:, :2], SECTORS), rings), tops)
    image = blur(heights[:, :RINGS], 0.7, 0.7)
    return _Picture(False, _unit((image - image.mean(0))[None]), view)


def _picture(keyframes: KeyframeMap, index: int) -> _Picture:
    cloud, up = keyframes.submaps[index].cloud(np.eye(4)), keyframes.poses[index][2, :3]
    tube = Tube.of(unorganised_frame(evenly(cloud, 8000)[:, :3], None))
    return _lining(cloud, tube, up) if tube else _surroundings(cloud[:, :3], up)


@dataclass(frozen=True)
class Likeness:
    score: float  # a correlation
    pose: Array  # of the new keyframe, in the map


class Fingerprints:
    """Of the keyframes of one map, each made when it is first needed."""

    def __init__(self, known: KeyframeMap) -> None:
        self._known = known
        self._pictures: dict[int, _Picture] = {}

    def _pictured(self, indices: Iterable[int]) -> list[int]:
        chosen, cells = [], set()
        for index in indices:
            cell = tuple(self._known.poses[index][:3, 3] // SPACING)
            if cell not in cells:
                cells.add(cell)
                chosen.append(index)
                if index not in self._pictures:
                    self._pictures[index] = _picture(self._known, index)
        return chosen

    def likest(self, keyframes: KeyframeMap, index: int, among: Iterable[int]) -> list[Likeness]:
        """The best answer and the best other one, by the kind of mark that parts them most."""
        picture = _picture(keyframes, index)
        known = [
            k for k in self._pictured(among) if self._pictures[k].in_tunnel == picture.in_tunnel
        ]
        if not known:
            return []
        images, views = picture.variants()
        bases = [self._known.poses[k] @ invert(self._pictures[k].view_from_scan) for k in known]
        poses = np.array(bases)[:, None] @ np.array(views)
        answers = []
        for layer in range(len(picture.layers)):
            library = np.array([self._pictures[k].layers[layer].ravel() for k in known])
            scores, pair = library @ images[:, layer].reshape(len(images), -1).T, []
            for _ in range(2):
                row, column = np.unravel_index(np.argmax(scores), scores.shape)
                best = poses[row, column]
                pair.append(Likeness(float(scores[row, column]), best))
                near = np.linalg.norm(poses[..., :3, 3] - best[:3, 3], axis=-1) < APART * (
                    1 if picture.in_tunnel else 4
                )
                scores[near & (poses[..., :3, 0] @ best[:3, 0] > 0)] = 0
            answers.append(pair)
        return max(answers, key=lambda pair: pair[0].score - pair[1].score)
