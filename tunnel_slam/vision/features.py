"""Features, and where a later image shows them.

Seen along a tunnel, stains are squeezed into arcs. Few are corners, but all cross the direction in
which the image flows, so an edge that does counts as a feature too.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.sensors import Camera
from tunnel_slam.vision.patches import STENCIL, align_patches
from tunnel_slam.vision.veil import Veil

WORKING_WIDTH = 800  # pixels; only images at least twice as wide are shrunk
HIGH_PASS = (35, 35)  # at half the resolution
MARGIN = 12  # pixels
GRID = (6, 4)
BLOCKS = (24, 16)  # each offers one feature
STUCK = 0.7  # pixels
CROSSING = 0.7  # the least cosine between an edge's normal and the flow


def well_exposed(pixels: Array) -> bool:
    """Not mostly black or white."""
    probe = pixels[:: 1 + len(pixels) // 32, :: 1 + len(pixels) // 32]
    return bool(np.mean((probe > 3) & (probe < max(probe.max(), 255))) > 0.3)


def rays_of(camera: Camera, pixels: Array) -> Array:
    """Where pixels meet the plane z = 1."""
    model, points = cv2.fisheye if camera.fisheye else cv2, pixels[:, None].astype(float)
    return np.reshape(model.undistortPoints(points, camera.matrix, camera.distortion), (-1, 2))


def pixels_of(camera: Camera, points: Array) -> Array:
    model, zero = cv2.fisheye if camera.fisheye else cv2, np.zeros(3)
    found, _ = model.projectPoints(points[:, None], zero, zero, camera.matrix, camera.distortion)
    return np.reshape(found, (-1, 2))


@dataclass(frozen=True)
class Picture:
    """The high-passed logarithm of an image: the headlight and the exposure drop out of it."""

    texture: Array
    camera: Camera  # at the texture's resolution

    @classmethod
    def of(cls, pixels: Array, camera: Camera, veil: Veil, moved: bool) -> "Picture":
        shrink = max(pixels.shape[1] // WORKING_WIDTH, 1)
        if shrink > 1:
            height, width = (size // shrink for size in pixels.shape)
            whole = pixels[: height * shrink, : width * shrink]
            pixels = cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)
        # The offset keeps the noise of dark pixels from passing for texture.
        dark = 0.15 * float(pixels[::8, ::8].mean()) + 2
        if pixels.dtype == np.uint8:
            logarithm = cv2.LUT(pixels, np.log(np.arange(256, dtype=np.float32) + dark))
        else:
            logarithm = np.log(pixels.astype(np.float32) + dark)
        coarse = cv2.blur(
            cv2.resize(logarithm, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), HIGH_PASS
        )
        detail = cv2.subtract(logarithm, cv2.resize(coarse, logarithm.shape[::-1]))
        texture = veil.lifted_from(cv2.GaussianBlur(detail, (5, 5), 1.0), moved)
        matrix = camera.matrix.astype(float)
        matrix[:2] /= shrink
        matrix[:2, 2] += 0.5 / shrink - 0.5
        return cls(texture, Camera(matrix, camera.distortion.astype(float), camera.fisheye))

    @cached_property
    def _levels(self) -> list[Array]:
        half = cv2.pyrDown(self.texture)
        return [self.texture, half, cv2.pyrDown(half)]

    @property
    def focal(self) -> float:
        return float(self.camera.matrix[0, 0])

    def rays(self, pixels: Array) -> Array:
        return rays_of(self.camera, pixels)

    def pixels(self, points: Array) -> Array:
        return pixels_of(self.camera, points).astype(np.float32)

    def inside(self, pixels: Array) -> Array:
        size = np.array(self.texture.shape[::-1])
        return np.all((pixels > MARGIN) & (pixels < size - MARGIN), axis=1)

    def cells(self, pixels: Array) -> Array:
        column, row = (pixels * GRID / self.texture.shape[::-1]).astype(int).T
        return row * GRID[0] + column

    def _flow(self, pixels: Array, axis: Array) -> Array:
        """The unit direction in which each pixel moves when the camera does so along `axis`."""
        flow = (pixels - self.camera.matrix[:2, 2]) * axis[2] - self.focal * axis[:2]
        return flow / (np.linalg.norm(flow, axis=-1, keepdims=True) + 1e-9)

    def features(self, axis: Array, density: int) -> Array:
        """In each block, the pixel whose surroundings change most along the flow."""
        grid = density * np.array(BLOCKS)
        half = self._levels[1]
        height, width = (np.array(half.shape) - MARGIN - 1) // grid[::-1]
        margin = MARGIN // 2 + 1
        if min(height, width) < 1:
            return np.empty((0, 2), np.float32)
        origins = margin + np.indices(grid[::-1])[::-1].transpose(1, 2, 0) * [width, height]
        flow = self._flow(2 * origins + [width, height], axis).astype(np.float32)
        part = np.s_[margin : margin + height * grid[1], margin : margin + width * grid[0]]
        shape = (grid[1], height, grid[0], width)
        across, down = (cv2.Sobel(half, cv2.CV_32F, k, 1 - k)[part].reshape(shape) for k in (1, 0))
        u, v = flow[:, None, :, None, 0], flow[:, None, :, None, 1]
        # An edge along the flow, such as a kerb, says nothing however strong it is.
        along, beside = across * u + down * v, down * u - across * v
        score = (along * along - 0.3 * beside * beside).reshape(height * grid[1], -1)
        blocks = cv2.blur(score, (5, 5)).reshape(shape).swapaxes(1, 2).reshape(*flow.shape[:2], -1)
        row, column = np.divmod(blocks.argmax(-1), width)
        return 2 * (origins + np.dstack([column, row])).reshape(-1, 2).astype(np.float32)

    def follow(
        self, pixels: Array, later: "Picture", stencils: Array, axis: Array, levels: int
    ) -> tuple[Array, Array]:
        """Where each pixel went, and what of that is sure. `stencils` are as expected in `later`.

        The second is a 2 x 2 projection each: whole for a corner, onto an edge's normal, or zero.
        """
        found = stencils[:, 0].astype(float)
        for level in reversed(range(levels)):
            images = self._levels[level], later._levels[level]
            verdicts = align_patches(*images, pixels, stencils, found, level)
        alike, corner, normals = verdicts[:, 0] > 0, verdicts[:, 1] > 0, verdicts[:, 2:]
        crossing = np.abs((normals * later._flow(found, axis)).sum(1)) > CROSSING
        sure = normals[:, :, None] * normals[:, None] * crossing[:, None, None]
        sure[corner] = np.eye(2)
        return found, sure * (alike & later.inside(found))[:, None, None]

    def stuck(self, pixels: Array, later: "Picture") -> Array:
        """Which pixels look the same in the same place."""
        found, stencils = pixels.astype(float), pixels[:, None] + STENCIL
        alike = align_patches(self.texture, later.texture, pixels, stencils, found, 0)[:, 0] > 0
        return alike & (np.abs(found - pixels).max(1) < STUCK)
