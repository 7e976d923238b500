"""How one unrolled surface differs from another, apart from a small error in its place."""

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.inspection.cells import CELL, Grid, Surface
from tunnel_slam.tracking.residuals import robust_weights

BLOCK = 10  # rows that share a fit
FIT_BLUR = 2.0  # blocks
FIT_SCALES = (0.05, 0.02, 0.01)  # metres
BLURS = (1.0, 2.0)  # cells; the second is for where the points are sparse
LEAST_COVER = 0.45  # share of the cells around that both visits must have seen
STRAY = 4.0  # sigmas
STEEPEST = 1.0  # metres a metre; steeper cells are the edges of things
PLACE_SIGMA = 0.015  # metres by which two visits may still be apart
NOISIEST = 0.003  # metres, one sigma; a 3 cm change must stand well clear of it
LARGEST_BIAS = 0.025  # metres between the ranges of two LiDARs' beams
OBJECT = 0.2  # metres; what stands out further on one visit alone is not the lining


def blurred(values: Array, sigma: float) -> Array:
    """Round the tunnel, the last column adjoins the first."""
    wrap = int(4 * sigma) + 1
    padded = np.pad(values.astype(np.float32), ((0, 0), (wrap, wrap)), "wrap")
    return cv2.GaussianBlur(padded, (0, 0), sigma)[:, wrap:-wrap]


def column_medians(values: Array) -> Array:
    """Of what is not NaN; 0 for an empty column."""
    counts = np.isfinite(values).sum(0)
    return np.nan_to_num(np.sort(values, axis=0)[counts // 2, np.arange(values.shape[1])])


def _slopes(radii: Array) -> tuple[Array, Array]:
    """Metres of radius a metre along the tunnel, and a metre round it."""
    along = np.gradient(radii, CELL, axis=0)
    turn = (np.roll(radii, -1, 1) - np.roll(radii, 1, 1)) * radii.shape[1] / (4 * np.pi)
    return along, turn / radii


def _less_misplacement(gaps: Array, radii: Array) -> Array:
    """`gaps` between radii, less what a shift or a roll of each stretch of `radii` explains."""
    along, around = (np.nan_to_num(slope).clip(-3, 3) for slope in _slopes(radii))
    angles = (np.arange(gaps.shape[1], dtype=np.float32) + 0.5) * (2 * np.pi / gaps.shape[1])
    sine, cosine = np.sin(angles), np.cos(angles)
    roll = around * np.nan_to_num(radii) / 3
    terms = np.stack([sine - around * cosine, cosine + around * sine, roll, along], -1)
    blocks = -(-len(gaps) // BLOCK)
    rows = np.minimum(np.arange(0, blocks * BLOCK, 2), len(gaps) - 1)
    sample = terms[rows, ::2].reshape(blocks, -1, 4)
    seen, values = np.isfinite(gaps[rows, ::2]), np.nan_to_num(gaps[rows, ::2]).reshape(blocks, -1)
    trust = (seen / (1 + around[rows, ::2] ** 2 + along[rows, ::2] ** 2)).reshape(blocks, -1)
    sharing = np.exp(-0.5 * ((np.arange(blocks) - np.arange(blocks)[:, None]) / FIT_BLUR) ** 2)
    fits = np.zeros((blocks, 4, 1))
    for scale in FIT_SCALES:
        weights = trust * robust_weights(values - (sample @ fits)[..., 0], scale)
        weighted = (sample * weights[..., None]).swapaxes(1, 2)
        squares, products = (
            np.tensordot(sharing, weighted @ other, 1) for other in (sample, values[..., None])
        )
        fits = np.linalg.solve(squares + np.eye(4), products)
    middles = (np.arange(blocks) + 0.5) * BLOCK
    of_rows = np.column_stack([np.interp(range(len(gaps)), middles, fit) for fit in fits[..., 0].T])
    return gaps - (terms @ of_rows[..., None].astype(np.float32))[..., 0]


def deviation_of(surface: Surface, grid: Grid) -> Array:
    """Metres by which the wall stands inside the stretch's usual section."""
    usual = np.where(np.isfinite(surface.radii).any(0), column_medians(surface.radii), grid.radii)
    gaps = _less_misplacement(usual - surface.radii, np.tile(usual, (grid.rows, 1)))
    return (gaps - column_medians(gaps)) * grid.facing


def _filled(values: Array) -> Array:
    """Small holes take the mean of what is around them."""
    seen = np.isfinite(values)
    share = blurred(seen, 1.0)
    means = blurred(np.nan_to_num(values), 1.0) / np.where(share > 0.1, share, np.nan)
    return np.where(seen, values, means)


def _steepness(radii: Array, grid: Grid) -> Array:
    return np.hypot(*_slopes(grid.radii.mean() + (radii - grid.radii) * grid.facing))


def _means(gaps: Array, weights: Array, blur: float) -> tuple[Array, Array]:
    """Local means and their sigmas, given inverse variances. A stray cell counts for little."""
    kept = weights
    for _ in range(2):
        means = blurred(kept * gaps, blur) / blurred(kept, blur).clip(1.0)
        kept = weights * robust_weights((gaps - means) * np.sqrt(weights), STRAY)
    total = blurred(kept, blur).clip(1.0)
    sigmas = np.where(blurred(weights > 0, blur) > LEAST_COVER, (4 * np.pi * total) ** -0.5, np.inf)
    return blurred(kept * gaps, blur) / total, sigmas / blur


def change_of(before: Surface, now: Surface, grid: Grid) -> tuple[Array, Array]:
    """Metres by which the wall has come inward, and their sigmas; NaN where none can tell."""
    then, radii = (grid.radii + _filled(surface.radii - grid.radii) for surface in (before, now))
    standing_out = np.minimum(np.abs(then - radii), grid.radii - np.minimum(then, radii))
    hidden = standing_out * grid.facing > OBJECT
    gaps = (
        _less_misplacement(np.where(hidden, np.nan, before.radii - now.radii), then) * grid.facing
    )
    gaps -= column_medians(gaps).clip(-LARGEST_BIAS, LARGEST_BIAS)

    steepness = np.maximum(_steepness(then, grid), _steepness(radii, grid))
    variances = (before.sigmas**2 + now.sigmas**2) * grid.facing**2 + (PLACE_SIGMA * steepness) ** 2
    weights = np.where(np.isfinite(gaps) & (steepness < STEEPEST), 1 / variances, 0)
    fine, coarse = (_means(np.nan_to_num(gaps), weights, blur) for blur in BLURS)
    change, sigmas = np.where(fine[1] < NOISIEST, fine, coarse)
    return np.where((sigmas < NOISIEST) & ~hidden, change, np.nan), sigmas
