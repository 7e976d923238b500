"""Rigid motions as 4 x 4 float64 matrices named `a_from_b`.

Six-vectors and their covariances are (rotation, translation) in the body frame, as in GTSAM.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
UNKNOWN_VARIANCE = 1e4  # square metres, along a direction that a measurement says nothing of


def skew(vector: Array) -> Array:
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def rotation_exp(rotvec: Array) -> Array:
    angle = math.hypot(*rotvec)
    if angle < 1e-12:
        return np.eye(3) + skew(rotvec)
    cross = skew(rotvec / angle)
    return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * (cross @ cross)


def rotation_log(rotation: Array) -> Array:
    quaternion = to_quaternion(rotation)
    sine = math.hypot(*quaternion[:3])
    return quaternion[:3] * (2 * math.atan2(sine, quaternion[3]) / sine if sine > 1e-12 else 2.0)


def to_quaternion(rotation: Array) -> Array:
    """The unit xyzw quaternion with w >= 0."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation[:3, :3].tolist()
    # Row k is 4 q_k q; the one with the largest q_k is free of cancellation.
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    row = rows[max(range(4), key=lambda k: rows[k][k])]
    return np.array(row) / math.copysign(math.hypot(*row), row[3])


def from_quaternion(xyzw: ArrayLike) -> Array:
    unit = np.asarray(xyzw, float) / np.linalg.norm(np.asarray(xyzw, float))
    cross = skew(unit[:3])
    return np.eye(3) + 2 * unit[3] * cross + 2 * (cross @ cross)


def rigid(rotation: Array | None = None, translation: ArrayLike = (0.0, 0.0, 0.0)) -> Array:
    transform = np.eye(4)
    if rotation is not None:
        transform[:3, :3] = rotation
    transform[:3, 3] = translation
    return transform


def from_vector(vector: Array) -> Array:
    """The motion with this rotation vector and this translation."""
    return rigid(rotation_exp(vector[:3]), vector[3:])


def to_vector(transform: Array) -> Array:
    return np.concatenate([rotation_log(transform), transform[:3, 3]])


def yaw_rotation(angle: float) -> Array:
    return rotation_exp(np.array([0.0, 0.0, angle]))


def invert(transform: Array) -> Array:
    back = transform[:3, :3].T
    return rigid(back, -back @ transform[:3, 3])


def orthonormal(transform: Array) -> Array:
    """Remove the rounding that long chains of products amplify."""
    return rigid(from_quaternion(to_quaternion(transform)), transform[:3, 3])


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
    return math.dist(first[:3, 3], second[:3, 3]), math.acos(min(1.0, max(-1.0, cosine)))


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
