"""How one unrolled surface differs from another, apart from a small error in its place."""

import cv2
import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.inspection.cells import CELL, Grid, Surface
from tunnel_slam.pointops import label_means
from tunnel_slam.tracking.residuals import robust_weights

BLOCK = 10  # rows that share a fit
FIT_BLUR = 2.0  # blocks
FIT_SCALES = (0.05, 0.02, 0.01)  # metres
BLURS = (1.0, 1.6, 2.5)  # cells; the wider are for where the points are sparse
LEAST_COVER = 0.65  # share of the cells around that must be usable
STRAY = 4.0  # sigmas
STEEPEST = 1.0  # metres a metre; steeper cells are the edges of things
STEEPEST_FILLED, SHARPEST_BEND = 0.3, 0.04  # likewise, and metres: where holes may be filled
QUIET, NEARBY = 0.012, (9, 101)  # metres of change, and the columns and rows that show the noise
LEAST_SIGMAS = 5.0  # of a change
PLACE_SIGMA = 0.015  # metres by which two visits may still be apart
NOISIEST = 0.004  # metres, one sigma; a 3 cm change must stand well clear of it
LARGEST_BIAS = 0.025  # metres between the ranges of two LiDARs' beams
OBJECT = 0.2  # metres; what stands out further on one visit alone may not be the lining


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


def _filled(surface: Surface, grid: Grid) -> Array:
    """Its radii. Small holes take the mean of what is around them."""
    offsets = surface.radii - grid.radii
    seen, known = np.isfinite(offsets), np.nan_to_num(offsets)
    for blur in BLURS[:2]:
        share = blurred(seen, blur)
        means = blurred(known, blur) / np.where(share > 0.15 / blur, share, np.nan)
        offsets = np.where(np.isnan(offsets), means, offsets)
    return grid.radii + offsets


def _steepness(radii: Array, grid: Grid) -> Array:
    return np.hypot(*_slopes(grid.radii.mean() + (radii - grid.radii) * grid.facing))


def _objects(standing_out: Array, steepness: Array) -> Array:
    """With their rims. Unlike a lining that has swollen, a person or a vehicle has steep sides."""
    count, labels = cv2.connectedComponents(standing_out.view(np.uint8))
    rim = standing_out & (blurred(standing_out, 1.0) < 0.8)
    gentle = label_means(labels[rim], steepness[rim] < STEEPEST, 3.0, count=count) > 0.6
    return blurred(standing_out & ~gentle[labels], 1.0) > 0.01


def _smooth_columns(grid: Grid) -> Array:
    """Away from corners, kerbs and pipes."""
    bends = np.abs(np.roll(grid.radii, 1) - 2 * grid.radii + np.roll(grid.radii, -1)) * grid.facing
    return blurred((bends > SHARPEST_BEND)[None], 1.5)[0] < 0.02


def _means(gaps: Array, weights: Array, blur: float) -> tuple[Array, Array]:
    """Local means, given inverse variances, and the share of the weight that is not stray."""
    kept = weights
    for _ in range(2):
        means = blurred(kept * gaps, blur) / blurred(kept, blur).clip(1.0)
        kept = weights * robust_weights((gaps - means) * np.sqrt(weights), STRAY)
    total = blurred(kept, blur).clip(1.0)
    return blurred(kept * gaps, blur) / total, total / blurred(weights, blur).clip(1.0)


def _finest(gaps: Array, weights: list[Array], usable: Array) -> tuple[Array, Array]:
    """The gaps, smoothed no more than the two visits' weights demand, and their sigmas."""
    both = np.minimum(*weights)
    joint = np.where(both > 0, both, np.maximum(*weights)) / 2
    change, sigmas = np.full((2, *gaps.shape), np.nan, np.float32)
    for blur, wanted in zip(BLURS, (0.6 * NOISIEST, 0.6 * NOISIEST, NOISIEST), strict=True):
        means, share = _means(gaps, joint, blur)
        variances = sum(1 / blurred(weight, blur).clip(1.0) for weight in weights)
        found = np.sqrt(variances / share.clip(0.01) / (4 * np.pi)) / blur
        taken = np.isnan(change) & (found < wanted) & (blurred(usable, blur) > LEAST_COVER)
        change[taken], sigmas[taken] = means[taken], found[taken]
    return change, sigmas


def _scatter(change: Array) -> Array:
    """One sigma, as the wall nearby shows it. Errors of beams and poses do not average out."""
    quiet = np.abs(change) < QUIET
    sums, counts = (
        cv2.blur(v.astype(np.float32), NEARBY) for v in (np.where(quiet, change**2, 0), quiet)
    )
    return np.sqrt(sums.clip(0) / counts.clip(0.01))


def change_of(before: Surface, now: Surface, grid: Grid) -> tuple[Array, Array]:
    """Metres by which the wall has come inward, and their sigmas; NaN where none can tell."""
    then, radii = _filled(before, grid), _filled(now, grid)
    steepness = np.maximum(_steepness(then, grid), _steepness(radii, grid))
    standing_out = np.minimum(np.abs(then - radii), grid.radii - np.minimum(then, radii))
    hidden = _objects(standing_out * grid.facing > OBJECT, steepness)
    gaps = _less_misplacement(np.where(hidden, np.nan, then - radii), then) * grid.facing
    gaps -= column_medians(gaps).clip(-LARGEST_BIAS, LARGEST_BIAS)

    # Sparse points seldom share a cell, so each visit's are set against the other's filled wall.
    shared = np.isfinite(before.radii + now.radii)
    usable = np.isfinite(gaps) & (steepness < np.where(shared, STEEPEST, STEEPEST_FILLED))
    usable &= shared | _smooth_columns(grid)
    apart = np.where(shared, PLACE_SIGMA, CELL) * steepness
    weights = [
        np.nan_to_num(usable / ((surface.sigmas * grid.facing) ** 2 + apart**2 / 2))
        for surface in (before, now)
    ]
    change, sigmas = _finest(np.nan_to_num(gaps), weights, usable)
    change[hidden] = np.nan
    sigmas = np.maximum(sigmas, _scatter(change))
    doubtful = (sigmas > NOISIEST) & (blurred(np.abs(change) > LEAST_SIGMAS * sigmas, 3.0) < 0.01)
    return np.where(doubtful, np.nan, change), sigmas
