"""A tunnel's wall unrolled into images, and how well two such walls agree at each slide."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import fft

from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import turns
from tunnel_slam.registration.wall_marks import WallMarks

STAINS, RELIEF, FIXTURES, BLOTCHES = range(4)  # blotches: the stains between rings and fixtures
# Weaker marks count for little: the logarithm of reflectivity, metres, and the share of the wall.
FAINTEST = np.array([0.006, 0.008, 0.01, 0.006], np.float32)
DETAIL, BACKGROUND = 0.9, 6.0  # pixels
LEAST_OVERLAP = 0.15
UNSHARED = 0.15
TILE = 12  # pixels


def blur(image: Array, along: float, around: float) -> Array:
    """Rows wrap round the tunnel."""
    rim = int(4 * around) + 1
    padded = image.take(np.arange(-rim, len(image) + rim), 0, mode="wrap")
    return cv2.GaussianBlur(padded, (0, 0), along, None, around, cv2.BORDER_CONSTANT)[rim:-rim]


def _sliding_sums(first: Array, second: Array) -> Array:
    """Sums of first[..., row, k + shift] * second[..., row, k]; index 0 is the least shift."""
    count = first.shape[-1] + second.shape[-1] - 1
    size = fft.next_fast_len(count, real=True)
    spectrum = (fft.rfft(first, size) * fft.rfft(second[..., ::-1], size)).sum(-2)
    return fft.irfft(spectrum, size)[..., :count]


def _tamed(image: Array, seen: Array, faintest: float) -> Array:
    """A few bright or deep things must not drown the pattern that covers the wall."""
    limit = 3 * np.median(np.abs(image[seen >= seen.max() / 2])) + faintest
    return limit * np.tanh(image / limit)


def _blotches(shade: Array, bare: Array) -> Array:
    """The shade of the bare wall, less what runs round the tunnel or along it."""
    for along, around in ((0.01, BACKGROUND), (BACKGROUND, 0.01)):
        shade = shade - blur(shade * bare, along, around) / (blur(bare, along, around) + 1e-6)
    return shade * (bare > 0)


@dataclass(frozen=True)
class Unrolled:
    """Rows go round the tunnel and columns along it, with the sensor in the middle one."""

    images: Array  # one for each kind of mark; zero where unseen
    shade: Array  # the stains with their broad background
    seen: Array  # 0 to 1
    points: Array  # images of x, y and z in the cloud's own frame
    station: float  # of the sensor along the host's axis, in metres

    @classmethod
    def of(cls, wall: WallMarks, host: WallMarks, host_from_wall: Array) -> "Unrolled":
        """`wall` on the grid of `host`."""
        straight = host.tube.straightened(apply(host_from_wall, wall.points))
        station = float(host.tube.straightened(host_from_wall[None, :3, 3])[0, 0])
        half = int(min(wall.reach / host.pixel, 2000)) + 1
        shape = max(int(2 * np.pi * host.radius / host.pixel), 2 * TILE), 2 * half + 1
        columns = np.rint((straight[:, 0] - station) / host.pixel).astype(np.int64) + half
        pixels = turns(straight[:, 1:] - host.centre, shape[0]) * shape[1] + columns
        pixels[(columns < 0) | (columns >= shape[1])] = shape[0] * shape[1]

        def sums(values: Array | None) -> Array:
            total = np.bincount(pixels, values, shape[0] * shape[1] + 1)[:-1]
            return total.reshape(shape).astype(np.float32)

        counts = sums(None)
        weights = np.sqrt(np.minimum(counts / 3, 1))
        cover, broad = blur(weights, DETAIL, DETAIL), blur(weights, BACKGROUND, DETAIL)
        seen = np.clip((cover - 0.15) / 0.5, 0, 1)
        means = [sums(marks) / np.maximum(counts, 1) * weights for marks in wall.marks.T]
        whole = [blur(mean, DETAIL, DETAIL) / (cover + 1e-6) for mean in means]
        stains, relief = (
            whole[kind] - blur(means[kind], BACKGROUND, DETAIL) / (broad + 1e-6)
            for kind in (STAINS, RELIEF)
        )
        fixtures = whole[FIXTURES]
        row_means = (fixtures * seen).sum(1, keepdims=True) / (seen.sum(1, keepdims=True) + 1e-6)
        images = [
            _tamed(stains, seen, FAINTEST[STAINS]),
            _tamed(relief, seen, FAINTEST[RELIEF]),
            fixtures - row_means,
            _tamed(_blotches(whole[STAINS], seen * (fixtures < 0.02)), seen, FAINTEST[BLOTCHES]),
        ]
        points = np.stack([blur(sums(values), DETAIL, DETAIL) for values in wall.points.T])
        return cls(
            np.stack(images) * (seen > 0),
            whole[STAINS],
            seen,
            points / (blur(counts, DETAIL, DETAIL) + 1e-9),
            station,
        )

    @property
    def half(self) -> int:
        return self.seen.shape[1] // 2

    @property
    def stained(self) -> bool:
        """Unlike noise, stains are still alike a few rows away."""
        image = self.images[STAINS] * self.seen
        return bool((image[3:] * image[:-3]).sum() > 0.35 * np.square(image).sum())

    def mirrored(self) -> "Unrolled":
        return replace(self, images=self.images[..., ::-1], seen=self.seen[:, ::-1])

    def agreement(self, other: "Unrolled") -> Array:
        """Kinds x shifts: the correlation with `other`, whose sensor is that many columns on.

        Column `self.half + other.half` is for no shift. Where too little overlaps, it is zero.
        """
        area = _sliding_sums(self.seen, other.seen)
        ours, theirs = self.images * self.seen, other.images * other.seen
        energies = _sliding_sums(ours * self.images, other.seen).clip(0)
        energies *= _sliding_sums(self.seen, theirs * other.images).clip(0)
        # A single thing at the edge of both views must not correlate as well as everything.
        whole = np.sqrt((ours * self.images).sum((1, 2)) * (theirs * other.images).sum((1, 2)))
        floor = np.square(FAINTEST)[:, None] * np.maximum(area, 1) + UNSHARED * whole[:, None]
        enough = area > LEAST_OVERLAP * area.max()
        return enough * _sliding_sums(ours, theirs) / (np.sqrt(energies) + floor)

    def under(self, other: "Unrolled", image: Array, shift: int) -> Array:
        """One of our images on the grid of `other`, whose sensor is `shift` columns on."""
        columns = np.arange(other.seen.shape[1]) + self.half - other.half + shift
        return np.pad(image, ((0, 0), (1, 1))).take(columns + 1, 1, mode="clip")

    def spread(self, other: "Unrolled", kind: int, shift: int) -> tuple[float, float]:
        """Over how many tiles, and how many places along the axis, the agreement is spread.

        Chance agreement has either sign, so it counts for about one however large the wall.
        """
        products = self.under(other, self.images[kind] * self.seen, shift)
        products *= other.images[kind] * other.seen
        for axis in (0, 1):
            products = np.add.reduceat(products, np.arange(0, products.shape[axis], TILE), axis)
        total = max(float(products.sum()), 0.0) ** 2
        tiles, places = (np.square(sums).sum() + 1e-30 for sums in (products, products.sum(0)))
        return float(total / tiles), float(total / places)
