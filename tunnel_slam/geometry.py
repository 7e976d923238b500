"""Rigid motions as 4 x 4 float64 matrices named `a_from_b`.

Six-vectors and their covariances are (rotation, translation) in the body frame, as in GTSAM.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
UNKNOWN_VARIANCE = 1e4  # square metres, along a direction that a measurement says nothing of
LAST_ROW = (0.0, 0.0, 0.0, 1.0)
_IDENTITY, _NEXT, _LAST = np.eye(4), np.array([1, 2, 0]), np.array([2, 0, 1])


def skew(vector: Array) -> Array:
    x, y, z = vector.tolist()
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def _matrix(quaternion: Sequence[float], translation: Sequence[float]) -> Array:
    """From a unit xyzw quaternion. On single poses, plain floats are much faster than numpy."""
    (x, y, z, w), (a, b, c) = quaternion, translation
    first = 1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), a
    second = 2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), b
    third = 2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), c
    return np.array((first, second, third, LAST_ROW))


def cross(first: Array, second: Array) -> Array:
    """As `np.cross`, which spends most of its time on its options."""
    return first[..., _NEXT] * second[..., _LAST] - first[..., _LAST] * second[..., _NEXT]


def lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def rotation_exp(rotvec: Array) -> Array:
    return from_vector(np.append(rotvec, np.zeros(3)))[:3, :3].copy()


def rotation_log(rotation: Array) -> Array:
    x, y, z, w = _quaternion(rotation)
    sine = math.hypot(x, y, z)
    scale = 2 * math.atan2(sine, w) / sine if sine > 1e-12 else 2.0
    return np.array((scale * x, scale * y, scale * z))


def _quaternion(rotation: Array) -> list[float]:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation[:3, :3].tolist()
    # Row k is 4 q_k q; the one with the largest q_k is free of cancellation.
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    row = rows[max(range(4), key=lambda k: rows[k][k])]
    length = math.copysign(math.hypot(*row), row[3])
    return [value / length for value in row]


def to_quaternion(rotation: Array) -> Array:
    """The unit xyzw quaternion with w >= 0."""
    return np.array(_quaternion(rotation))


def from_quaternion(xyzw: ArrayLike) -> Array:
    unit = np.asarray(xyzw, float) / np.linalg.norm(np.asarray(xyzw, float))
    return _matrix(unit.tolist(), (0.0, 0.0, 0.0))[:3, :3].copy()


def rigid(rotation: Array | None = None, translation: ArrayLike = (0.0, 0.0, 0.0)) -> Array:
    transform = _IDENTITY.copy()
    if rotation is not None:
        transform[:3, :3] = rotation
    transform[:3, 3] = translation
    return transform


def from_vector(vector: Array) -> Array:
    """The motion with this rotation vector and this translation."""
    x, y, z, *translation = vector.tolist()
    angle = math.hypot(x, y, z)
    scale = math.sin(angle / 2) / angle if angle > 1e-12 else 0.5
    return _matrix((scale * x, scale * y, scale * z, math.cos(angle / 2)), translation)


def to_vector(transform: Array) -> Array:
    return np.concatenate([rotation_log(transform), transform[:3, 3]])


def yaw_rotation(angle: float) -> Array:
    return rotation_exp(np.array([0.0, 0.0, angle]))


def invert(transform: Array) -> Array:
    (a, b, c, x), (d, e, f, y), (g, h, i, z) = transform[:3].tolist()
    rows = [(u, v, w, -u * x - v * y - w * z) for u, v, w in ((a, d, g), (b, e, h), (c, f, i))]
    return np.array((*rows, LAST_ROW))


def orthonormal(transform: Array) -> Array:
    """Remove the rounding that long chains of products amplify."""
    return _matrix(_quaternion(transform), transform[:3, 3].tolist())


def apply(transform: Array, points: Array) -> Array:
    """Move N x 3 points, keeping their precision."""
    matrix = transform.astype(points.dtype)
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def adjoint(a_from_b: Array) -> Array:
    """Carries a small motion from frame b to frame a."""
    result = np.zeros((6, 6))
    result[:3, :3] = result[3:, 3:] = a_from_b[:3, :3]
    result[3:, :3] = skew(a_from_b[:3, 3]) @ a_from_b[:3, :3]
    return result


def separation(first: Array, second: Array) -> tuple[float, float]:
    """Metres and radians between two poses."""
    cosine = (float(np.vdot(first[:3, :3], second[:3, :3])) - 1) / 2
    return math.dist(first[:3, 3].tolist(), second[:3, 3].tolist()), math.acos(
        min(1.0, max(-1.0, cosine))
    )


def along_axis(axis: Array, variance: float = UNKNOWN_VARIANCE) -> Array:
    """The 6 x 6 covariance of a slide along the unit `axis`."""
    covariance = np.zeros((6, 6))
    covariance[3:, 3:] = variance * np.outer(axis, axis)
    return covariance


def off_axis_covariance(uncertainty: float) -> Array:
    """Of walls that were fitted at a place so uncertain. Their direction is not exact, and unless
    that costs something they would seem to confirm the place.
    """
    return np.diag(np.square(np.repeat([0.001, 0.003], 3) * uncertainty))


def slid_to(goal: Array, pose: Array, axis: Array) -> Array:
    """`pose`, moved along its own unit `axis` until it is abreast of `goal`."""
    return pose @ rigid(None, axis * (axis @ (invert(pose) @ goal)[:3, 3]))


def only_slid(motion: Array, axis: Array) -> bool:
    """The motion has no part, to a millimetre or so, but a slide along the unit `axis`."""
    across = motion[:3, 3] - axis * (axis @ motion[:3, 3])
    return math.hypot(*across) < 0.003 and separation(motion, np.eye(4))[1] < 0.001


def procrustes(source: Array, target: Array, weights: Array | None = None) -> Array:
    """The weighted least-squares target_from_source; leading dimensions are a batch."""
    source, target = source.astype(float), target.astype(float)
    share = (np.ones(source.shape[:-1]) if weights is None else weights.astype(float))[..., None]
    share = share / np.maximum(share.sum(-2, keepdims=True), 1e-30)
    source_mean = (share * source).sum(-2, keepdims=True)
    target_mean = (share * target).sum(-2, keepdims=True)
    scatter = (share * (target - target_mean)).swapaxes(-1, -2) @ (source - source_mean)
    left, _, right = np.linalg.svd(scatter)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    rotation = left @ right
    transform = np.zeros((*rotation.shape[:-2], 4, 4))
    transform[..., :3, :3] = rotation
    transform[..., :3, 3] = (target_mean - source_mean @ rotation.swapaxes(-1, -2))[..., 0, :]
    transform[..., 3, 3] = 1
    return transform
