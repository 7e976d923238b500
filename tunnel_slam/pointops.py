"""Voxels, neighbours and local planes of unordered points."""

import math

import numpy as np
from numba import njit
from pykdtree.kdtree import KDTree

from tunnel_slam.geometry import Array

# Of the fast-math liberties only fused multiply-adds are taken, since NaN means a missing return.
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
inlined = njit(error_model="numpy", fastmath={"contract"}, forceinline=True)  # a kernel's helper


@kernel
def _label_voxels(points: Array, size: float) -> tuple[Array, int]:
    capacity = 1024
    while capacity < 2 * len(points):
        capacity *= 2
    slots = np.full(capacity, -1, np.int32)
    keys = np.empty(len(points), np.int64)
    labels = np.empty(len(points), np.int32)
    count, scale = 0, 1.0 / size
    for i in range(len(points)):
        key = 0
        for axis in range(3):
            key = (key << 21) | (math.floor(points[i, axis] * scale) & 0x1FFFFF)
        if i > 0 and key == keys[labels[i - 1]]:  # a scan line stays in a voxel for a while
            labels[i] = labels[i - 1]
            continue
        slot = (((key ^ (key >> 29)) * 0x2545F4914F6CDD1D) >> 32) & (capacity - 1)
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & (capacity - 1)
        if slots[slot] < 0:
            slots[slot], keys[count] = count, key
            count += 1
        labels[i] = slots[slot]
    return labels, count


@kernel
def _average(values: Array, labels: Array, count: int) -> Array:
    sums = np.zeros((count, values.shape[1]), np.float32)
    members = np.zeros(count, np.float32)
    for i in range(len(labels)):
        label = labels[i]
        members[label] += 1
        for column in range(values.shape[1]):
            sums[label, column] += (values[i, column] - sums[label, column]) / members[label]
    return sums


def as_float32(values: Array) -> Array:
    """The one array type that the kernels are compiled for."""
    values = np.ascontiguousarray(values, np.float32)
    return values if values.flags.behaved else values.copy()


def quantile(values: Array, share: float = 0.5) -> float:
    """As `np.quantile` of all the values, in a tenth of its time on a few thousand."""
    ordered, (below, rest) = np.sort(values, None), divmod(share * (values.size - 1), 1)
    low, high = ordered[int(below)], ordered[int(below) + (rest > 0)]
    return float(low + rest * (high - low))


def voxel_labels(cloud: Array, size: float) -> tuple[Array, int]:
    """Each finite point's voxel, numbered in order of appearance, and the number of voxels."""
    return _label_voxels(as_float32(cloud), float(size))


def voxel_means(cloud: Array, size: float) -> Array:
    """The mean of every column in each voxel of the first three."""
    cloud = as_float32(cloud)
    return _average(cloud, *voxel_labels(cloud, size))


def label_means(
    labels: Array, values: Array, prior: float = 0.0, weights: Array | None = None, count: int = 0
) -> Array:
    """The mean for each of at least `count` labels, as if it also had `prior` zeros."""
    sums = np.bincount(labels, values if weights is None else weights * values, count)
    return sums / np.maximum(np.bincount(labels, weights, count) + prior, 1e-30)


@inlined
def turn_of(x: np.float32, y: np.float32) -> np.float32:
    """atan2 in turns, from 0 to 1, within 2e-6 (Abramowitz and Stegun, 4.4.47). It vectorises."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), np.float32(1e-30))
    series = np.float32(0)
    for term in (0.0208351, -0.0851330, 0.1801410, -0.3302995, 0.9998660):
        series = series * (ratio * ratio) + np.float32(term / (2 * math.pi))
    turn = np.float32(0.25) - ratio * series if abs(y) > abs(x) else ratio * series
    turn = np.float32(0.5) - turn if x < 0 else turn
    return np.float32(1) - turn if y < 0 else turn


@kernel
def _sectors(x: Array, y: Array, count: int) -> Array:
    sectors = np.empty(len(x), np.int32)
    for i in range(len(x)):
        sector = turn_of(-x[i], -y[i]) * np.float32(count)
        sectors[i] = sector if sector < count else 0
    return sectors


def turns(section: Array, count: int) -> Array:
    """Which of `count` sectors about the origin each 2-D point lies in, counted from -x."""
    return _sectors(as_float32(section[:, 0]), as_float32(section[:, 1]), count).astype(np.int64)


def evenly(rows: Array, most: int) -> Array:
    """At most `most` rows, spread over the whole array."""
    if len(rows) <= most:
        return rows
    return rows.take(np.arange(0, most * len(rows), len(rows)) // most, axis=0)


class Neighbours:
    """Nearest-neighbour search. Where nothing is within reach, the index is the point count."""

    def __init__(self, points: Array) -> None:
        self.count = len(points)
        self._tree = KDTree(as_float32(points)) if self.count else None

    def query(
        self, points: Array, k: int = 1, reach: float | None = None, roughly: bool = False
    ) -> Array:
        """N x k indices, nearest first. `roughly`, a few may be twice as far as the right ones."""
        if self._tree is None or not len(points):
            return np.zeros((len(points), k), np.int32)
        _, found = self._tree.query(
            as_float32(points), k=k, eps=float(roughly), distance_upper_bound=reach, sqr_dists=True
        )
        return np.minimum(found, self.count).astype(np.int32).reshape(-1, k)


@kernel
def _plane_of(scatter: Array, plane: Array) -> None:
    """Closed-form eigenvalues (Smith, 1961) and the least eigenvector of a 3 x 3 scatter."""
    xx, xy, xz, yy, yz, zz = scatter[0], scatter[1], scatter[2], scatter[3], scatter[4], scatter[5]
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    if spread < 1e-18:
        return
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(1.0, max(-1.0, determinant / (2 * spread**3)))) / 3
    most = mean + 2 * spread * math.cos(angle)
    least = mean + 2 * spread * math.cos(angle + 2 * math.pi / 3)
    a, b, c = xx - least, yy - least, zz - least
    x, y, z = b * c - yz * yz, xz * yz - xy * c, xy * yz - b * xz
    if a * c - xz * xz > max(x, a * b - xy * xy):
        x, y, z = y, a * c - xz * xz, xy * xz - a * yz
    elif a * b - xy * xy > x:
        x, y, z = z, xy * xz - a * yz, a * b - xy * xy
    length = max(math.sqrt(x * x + y * y + z * z), 1e-300)
    plane[3], plane[4], plane[5] = x / length, y / length, z / length
    plane[6] = math.sqrt(max(least, 0.0))
    plane[7] = math.sqrt(max(3 * mean - most - least, 0.0))


@kernel
def _fit_planes(points: Array, members: Array, bounds: Array) -> Array:
    planes = np.zeros((len(bounds) - 1, 8), np.float32)
    scatter = np.zeros(6)
    for group in range(len(planes)):
        x = y = z = xx = xy = xz = yy = yz = zz = count = 0.0
        for slot in range(bounds[group], bounds[group + 1]):
            i = members[slot]
            if i < len(points):
                a, b, c = (
                    np.float64(points[i, 0]),
                    np.float64(points[i, 1]),
                    np.float64(points[i, 2]),
                )
                x, y, z, count = x + a, y + b, z + c, count + 1
                xx, xy, xz = xx + a * a, xy + a * b, xz + a * c
                yy, yz, zz = yy + b * b, yz + b * c, zz + c * c
        if count == 0:
            continue
        x, y, z = x / count, y / count, z / count
        planes[group, 0], planes[group, 1], planes[group, 2] = x, y, z
        scatter[0], scatter[1], scatter[2] = (
            xx / count - x * x,
            xy / count - x * y,
            xz / count - x * z,
        )
        scatter[3], scatter[4], scatter[5] = (
            yy / count - y * y,
            yz / count - y * z,
            zz / count - z * z,
        )
        if count >= 4:
            _plane_of(scatter, planes[group])
    return planes


class Planes:
    """A least-squares plane for each group of points; a zero normal where it has under four.

    `thickness` and `width` are the RMS extents along the normal and across the longest direction.
    """

    def __init__(self, points: Array, members: Array, bounds: Array) -> None:
        table = _fit_planes(as_float32(points), members.astype(np.int32), bounds.astype(np.int64))
        self.centres, self.normals = table[:, :3], table[:, 3:6]
        self.thickness, self.width = table[:, 6], table[:, 7]

    @classmethod
    def of_neighbours(cls, points: Array, neighbours: Array) -> "Planes":
        return cls(points, neighbours.ravel(), np.arange(len(neighbours) + 1) * neighbours.shape[1])

    @classmethod
    def of_labels(cls, points: Array, labels: Array) -> "Planes":
        bounds = np.concatenate([[0], np.cumsum(np.bincount(labels))])
        return cls(points, np.argsort(labels, kind="stable"), bounds)


def neighbour_means(values: Array, neighbours: Array) -> Array:
    """The mean of one value a point over each row of `Neighbours.query`."""
    sums = np.append(values, values.dtype.type(0))[neighbours].sum(1)
    return sums / np.maximum((neighbours < len(values)).sum(1), 1).astype(values.dtype)


@kernel
def _relative(values: Array, typical: np.float32) -> Array:
    """The floor quiets dark returns; the ceiling, retro-reflectors. NaN counts as dark."""
    relative = np.empty_like(values)
    for i in range(len(values)):
        share = values[i] / typical if values[i] > 0 else np.float32(0)
        relative[i] = min(share, np.float32(6)) + np.float32(0.1)
    return relative


def log_reflectivity(reflectivity: Array | None) -> Array | None:
    """The logarithm relative to the typical return, so that scale is lost; None if constant."""
    if reflectivity is None:
        return None
    sample = evenly(reflectivity.ravel(), 2003)
    sample = sample[np.isfinite(sample) & (sample > 0)]
    if len(sample) < 10 or sample.min() == sample.max():
        return None
    return np.log(
        _relative(as_float32(reflectivity).ravel(), np.float32(quantile(sample)))
    ).reshape(reflectivity.shape)
