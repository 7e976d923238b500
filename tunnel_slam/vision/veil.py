"""The part of an image that belongs to the camera and not to the world."""

import cv2
import numpy as np

from tunnel_slam.geometry import Array

FEWEST, MEMORY = 4, 40  # images


class Veil:
    """What stays in the image while the robot moves: dirt, and the pattern of the headlight."""

    def __init__(self) -> None:
        self._moments: Array = np.zeros((2, 0, 0), np.float32)
        self._count = 0
        self._veil: Array | None = None

    def lifted_from(self, detail: Array, moved: bool) -> Array:
        """`moved`: the image shows another piece of the world than the last one that did."""
        if self._moments.shape[1:] != detail.shape:
            self._moments, self._count, self._veil = np.zeros((2, *detail.shape), "f4"), 0, None
        clear = detail if self._veil is None else cv2.subtract(detail, self._veil)
        if moved:
            self._learn(detail)
        return clear

    def _learn(self, detail: Array) -> None:
        self._count = count = min(self._count + 1, MEMORY)
        mean, square = self._moments
        cv2.accumulateWeighted(detail, mean, 1 / count)
        cv2.accumulateWeighted(detail * detail, square, 1 / count)
        if count >= FEWEST:
            # Keep only what is well above the rest of the passing texture, and so nothing if clean.
            lasting, total = (cv2.blur(power[::4, ::4], (5, 5)) for power in (mean * mean, square))
            chance = 3 * (total - lasting) / (count - 1)
            share = np.clip(1 - chance / (lasting + 1e-9), 0, 1)
            self._veil = mean * cv2.resize(share, mean.shape[::-1])
