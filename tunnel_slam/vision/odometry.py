"""The camera's motion since an anchor image, whose corners got their depth from the LiDAR."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, adjoint, apply, invert, separation
from tunnel_slam.graph.smoother import Edge
from tunnel_slam.sensors import SECOND_NS, Image, Rig
from tunnel_slam.tracking.deskew import KNOTS
from tunnel_slam.tracking.keyframe import Sweep
from tunnel_slam.vision.features import Picture
from tunnel_slam.vision.resection import FEWEST_INLIERS, lift, resect

ANCHOR_DISTANCE = 1.0  # metres
FEWEST_CELLS = 5  # what travels with the robot fills only a part of the view
STILL_PIXELS = 2.0
RETRY_SCANS = 3  # between attempts to anchor in a view without texture
# Errors of mounting, clock and depth, which the reprojection errors do not show.
ROTATION_SIGMA, POSITION_SIGMA, SCALE_SIGMA = 0.003, 0.002, 0.002


@dataclass
class _Anchor:
    node: int
    node_from_camera: Array
    first_count: int
    points: Array  # in the anchor camera's frame
    pixels: Array  # where `picture` shows them
    picture: Picture


class CameraOdometry:
    """Uses one image a scan: the one nearest to the middle of the sweep."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._images: deque[Image] = deque(maxlen=32)
        self._anchor: _Anchor | None = None
        self._view: tuple[Picture, Array] | None = None
        self._spent = False
        self._next_attempt = 0

    @property
    def anchor_node(self) -> int | None:
        return self._anchor.node if self._anchor else None

    def add(self, image: Image) -> None:
        self._images.append(image)

    def look(self, sweep: Sweep, needed: bool = True) -> None:
        """Choose this scan's image. While the LiDAR holds well, every second one is enough."""
        resting = self._view is not None and not needed
        self._view, rig, middle_ns = None, self._rig, sweep.scan.middle_ns
        if resting or not self._images or rig.camera is None or rig.lidar_from_camera is None:
            return
        image = min(self._images, key=lambda image: abs(image.stamp_ns - middle_ns))
        offset = (image.stamp_ns - middle_ns) / SECOND_NS
        if abs(offset) > KNOTS[-1]:
            return
        while self._images.popleft() is not image:
            pass
        picture = Picture.of(image.pixels, rig.camera)
        self._view = picture, sweep.motion.at(offset) @ rig.lidar_from_camera
        if self._anchor and self._anchor.picture.texture.shape != picture.texture.shape:
            self._anchor = None

    def measure(self, node: int, anchor_node_from_node: Array) -> Edge | None:
        """The edge from the anchor's node, given the expected motion."""
        anchor = self._anchor
        if anchor is None or self._view is None:
            return None
        (picture, node_from_camera), self._spent = self._view, True
        guess = invert(anchor.node_from_camera) @ anchor_node_from_node @ node_from_camera
        local = apply(invert(guess), anchor.points)
        expected = picture.pixels(local)
        visible = np.flatnonzero((local[:, 2] > 0.3) & picture.inside(expected))
        if len(visible) < FEWEST_INLIERS:
            return None
        pixels, good = anchor.picture.follow(anchor.pixels[visible], picture, expected[visible])
        pixels, kept = pixels[good], visible[good]
        if len(kept) < FEWEST_INLIERS:
            return None
        found = resect(anchor.points[kept], picture.rays(pixels), guess, 1 / picture.focal)
        if found is None or len(np.unique(picture.cells(pixels[found.inliers]))) < FEWEST_CELLS:
            return None
        pixels, kept = pixels[found.inliers], kept[found.inliers]
        # A parked robot keeps its old picture, so that tracking errors do not add up.
        if np.median(np.abs(pixels - anchor.pixels[kept]).max(1)) > STILL_PIXELS:
            anchor.points, anchor.pixels, anchor.picture = anchor.points[kept], pixels, picture
        distance = separation(found.anchor_from_camera, np.eye(4))[0]
        self._spent = distance > ANCHOR_DISTANCE or len(kept) < max(0.3 * anchor.first_count, 25)

        carry = adjoint(node_from_camera)
        floors = np.repeat([ROTATION_SIGMA, POSITION_SIGMA + SCALE_SIGMA * distance], 3)
        return Edge(
            "camera",
            anchor.node,
            node,
            anchor.node_from_camera @ found.anchor_from_camera @ invert(node_from_camera),
            carry @ found.covariance @ carry.T + np.diag(floors**2),
        )

    def forget(self) -> None:
        self._anchor, self._spent = None, False

    def renew(self, node: int, sweep: Sweep) -> None:
        """Anchor on this scan if the old anchor is used up."""
        if self._spent:
            self.forget()
        if self._anchor or self._view is None or node < self._next_attempt:
            return
        picture, node_from_camera = self._view
        pixels = picture.corners()
        if len(pixels) >= FEWEST_INLIERS:
            surface = apply(invert(node_from_camera), sweep.frame.surfels[:, :3])
            points, good = lift(picture.rays(pixels), surface)
            kept = np.flatnonzero(good)[picture.spread(pixels[good])]
            if len(kept) >= FEWEST_INLIERS:
                self._anchor = _Anchor(
                    node, node_from_camera, len(kept), points[kept], pixels[kept], picture
                )
                return
        self._next_attempt = node + RETRY_SCANS
