"""Corners, and their tracks from one image to the next."""

from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.sensors import Camera

WORKING_WIDTH = 800  # pixels; only images at least twice as wide are shrunk
HIGH_PASS = (13, 13)  # at half the resolution
WINDOW = 15
GRID = (6, 4)
CORNERS_PER_CELL = 9
LEAST_SHARED_STRUCTURE = 0.12
_PATCH = np.mgrid[-6:7:1.5, -6:7:1.5].astype(np.float32)


@dataclass(frozen=True)
class Picture:
    """The high-passed logarithm of an image: the headlight and the exposure drop out of it."""

    texture: Array
    camera: Camera  # at the texture's resolution

    @classmethod
    def of(cls, pixels: Array, camera: Camera) -> "Picture":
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
        smooth = cv2.resize(coarse, logarithm.shape[::-1])
        contrast = float(np.median(np.abs(logarithm[::12, ::12] - smooth[::12, ::12])))
        gain = 15 / max(contrast, 0.007)
        texture = cv2.addWeighted(logarithm, gain, smooth, -gain, 128, dtype=cv2.CV_8U)
        matrix = camera.matrix.astype(float)
        matrix[:2] /= shrink
        matrix[:2, 2] += 0.5 / shrink - 0.5
        return cls(texture, Camera(matrix, camera.distortion.astype(float), camera.fisheye))

    @property
    def focal(self) -> float:
        return float(self.camera.matrix[0, 0])

    def rays(self, pixels: Array) -> Array:
        """Where pixels meet the plane z = 1."""
        model, camera = cv2.fisheye if self.camera.fisheye else cv2, self.camera
        points = pixels[:, None].astype(float)
        return np.reshape(model.undistortPoints(points, camera.matrix, camera.distortion), (-1, 2))

    def pixels(self, points: Array) -> Array:
        model, camera, zero = cv2.fisheye if self.camera.fisheye else cv2, self.camera, np.zeros(3)
        found, _ = model.projectPoints(
            points[:, None], zero, zero, camera.matrix, camera.distortion
        )
        return np.reshape(found, (-1, 2)).astype(np.float32)

    def inside(self, pixels: Array) -> Array:
        size = np.array(self.texture.shape[::-1])
        return np.all((pixels > WINDOW) & (pixels < size - WINDOW), axis=1)

    def cells(self, pixels: Array) -> Array:
        column, row = (pixels * GRID / self.texture.shape[::-1]).astype(int).T
        return row * GRID[0] + column

    def corners(self) -> Array:
        """Candidates, the strongest first. Half the resolution ignores pixel noise."""
        found = cv2.goodFeaturesToTrack(cv2.pyrDown(self.texture), 1200, 0.0002, 7, blockSize=5)
        pixels = np.empty((0, 2), np.float32) if found is None else 2 * found.reshape(-1, 2)
        return pixels[self.inside(pixels)]

    def spread(self, pixels: Array) -> Array:
        """Indices of the first few pixels in each part of the image."""
        cells = self.cells(pixels)
        order = np.argsort(cells, kind="stable")
        rank = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
        return order[rank < CORNERS_PER_CELL]

    def _slopes(self, pixels: Array) -> tuple[Array, Array]:
        rows, columns = (pixels[:, axis, None] + _PATCH[1 - axis].ravel() for axis in (1, 0))
        patches = cv2.remap(self.texture, columns, rows, cv2.INTER_LINEAR).astype(np.float32)
        patches = patches.reshape(-1, *_PATCH.shape[1:])
        across, down = (
            patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2],
            patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1],
        )
        return across.reshape(len(pixels), -1), down.reshape(len(pixels), -1)

    def follow(self, pixels: Array, later: "Picture", expected: Array) -> tuple[Array, Array]:
        """Lucas-Kanade from the expected places: where each pixel went, and if that is sure."""
        found, status, _ = cv2.calcOpticalFlowPyrLK(
            self.texture,
            later.texture,
            pixels[:, None],
            expected[:, None].copy(),
            winSize=(WINDOW, WINDOW),
            maxLevel=2,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        found = found.reshape(-1, 2)
        # On noise, or along an edge, a track stays where it was started and only echoes the
        # prediction. So the two patches must share structure in both directions.
        (a, b), (c, d) = self._slopes(pixels), later._slopes(found)
        xx, yy, xy = (a * c).sum(1), (b * d).sum(1), (a * d + b * c).sum(1) / 2
        weakest = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
        energy = (a * a + b * b + c * c + d * d).sum(1) / 2
        distinct = (weakest > LEAST_SHARED_STRUCTURE * energy) & (xx + yy > 0.6 * energy)
        return found, (status.ravel() == 1) & distinct & later.inside(found)
