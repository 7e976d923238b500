"""Asks of a pose that the marks of one unrolled wall lie exactly on those of the other."""

import numpy as np
from scipy.ndimage import map_coordinates

from tunnel_slam.geometry import Array, apply
from tunnel_slam.pointops import evenly, label_means, turns
from tunnel_slam.registration.sweep_fit import Constraints
from tunnel_slam.registration.unrolled import STAINS, Unrolled, blur
from tunnel_slam.registration.wall_marks import WallMarks
from tunnel_slam.tracking.residuals import robust_weights

MOST_MARKS = 5000
SMOOTHINGS = (0.01, 1.5, 3.0)  # pixels; broad, faint stains show their slopes only when smoothed
CLEAR_SLOPES = 0.65  # correlation between the two scans' slopes
CORRELATION = 5.0  # so many marks share one error
PATCH = (3, 24)  # pixels round and along the tunnel


def _slopes(wall: Unrolled, kind: int, smoothing: float) -> Array:
    """Along and round the tunnel. What runs its length says nothing, so it is left out."""
    image = blur(wall.images[kind] * wall.seen, smoothing, smoothing)
    return np.array(np.gradient(image / (blur(wall.seen, smoothing, smoothing) + 1e-3)))[::-1]


def _pixels_per_metre(points: Array, host: WallMarks, transform: Array, rows: int) -> Array:
    """Points x (column, row) x (x, y, z)."""

    def on_grid(moved: Array) -> Array:
        x, y, z = (host.tube.straightened(apply(transform, moved)) - [0, *host.centre]).T
        return np.column_stack([x / host.pixel, np.arctan2(z, y) * rows / (2 * np.pi)])

    here, *ahead = (on_grid(points + step) for step in 1e-3 * np.eye(4, 3, -1))
    return ((np.stack(ahead, 2) - here[..., None] + rows / 2) % rows - rows / 2) / 1e-3


def _sensor_groups(points: Array) -> list[Array]:
    """Labels by elevation and by bearing."""
    elevation = np.column_stack([np.hypot(points[:, 0], points[:, 1]), points[:, 2]])
    return [turns(elevation, 240), turns(points[:, :2], 90)]


def mark_constraints(
    fixed: Unrolled, moving: Unrolled, kind: int, host: WallMarks, host_from_moving: Array
) -> Constraints:
    """`moving` was unrolled at `host_from_moving`.

    Each scan's correction for lighting took some of the stains with it. So what is constant along
    a beam, at a bearing or over a patch is removed again from the residuals, where stains cancel.
    """
    (rows, width), shift = moving.seen.shape, moving.station / host.pixel
    shared = (fixed.under(moving, fixed.seen, round(shift)) * moving.seen) ** 2
    for smoothing in SMOOTHINGS:
        ours, theirs = _slopes(fixed, kind, smoothing), _slopes(moving, kind, smoothing)
        first, second = fixed.under(moving, ours[0], round(shift)), theirs[0]
        alike = (shared * first * second).sum() / (
            (shared * (first**2 + second**2)).sum() / 2 + 1e-20
        )
        if alike > CLEAR_SLOPES or kind != STAINS:
            break
    chosen = evenly(np.flatnonzero(shared > 0.2), MOST_MARKS * (1 if kind == STAINS else 4))
    if kind != STAINS:
        chosen = chosen[np.argsort(-np.abs(second.ravel()[chosen]))[: MOST_MARKS // 2]]
    row, column = np.divmod(chosen, width)
    points = moving.points[:, row, column].T.astype(float)
    steps = _pixels_per_metre(points, host, host_from_moving, rows)
    start = np.column_stack([column + fixed.half - moving.half + shift, row])
    values, their_values = (w.shade if kind == STAINS else w.images[kind] for w in (fixed, moving))
    rises = np.gradient(values, axis=1)
    groups = []
    if kind == STAINS:
        groups = [row // PATCH[0] * width + column // PATCH[1]]
        groups += _sensor_groups(points) + _sensor_groups(apply(host_from_moving, points))

    def without_offsets(field: Array, trust: Array) -> Array:
        for labels in 2 * groups:
            field = field - label_means(labels, field, 0.5, trust)[labels]
        return field

    def measure(moves: Array) -> tuple[Array, Array, Array]:
        columns, turned = (start + np.einsum("ijk,ik->ij", steps, moves)).T
        value, rise, along, around, seen = (
            map_coordinates(image, [turned % rows, columns], order=1)
            for image in (values, rises, *ours, fixed.seen)
        )
        trust = np.square(seen * moving.seen[row, column]) * (turned % rows <= rows - 1)
        residuals = without_offsets(value - their_values[row, column], trust)
        # Along an edge that runs the length of the tunnel, the sampling itself is noisy.
        usual = trust @ np.abs(residuals) / (trust.sum() + 1e-9) + 1e-6
        noise = 1.25 * np.maximum(label_means(row, np.abs(residuals), 0.5, trust)[row], 0.7 * usual)
        weights = trust * robust_weights(residuals, 6 * noise) / (noise**2 * CORRELATION)
        # Noise has slopes too. A residual truly changes only by the slope that both scans share.
        own = theirs[:, row, column].T
        slopes, rise = (np.column_stack([along, around]) + own) / 2, without_offsets(rise, trust)
        gains = weights @ (rise[:, None] * np.column_stack([own[:, 0], slopes[:, 0]]))
        gain = max(gains[0], 0.6 * gains[1], 0.0) / (weights @ np.square(slopes[:, 0]) + 1e-20)
        return np.einsum("ij,ijk->ik", gain * slopes, steps), residuals, weights

    return Constraints(points, measure)
