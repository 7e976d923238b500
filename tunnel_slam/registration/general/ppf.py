"""Poses by the votes of point pair features (Drost et al., 2010), which suit plain, made shapes."""

import math

import numpy as np

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import as_float32, kernel

ANGLES = 13  # bins over half a turn; odd, so that a right angle lies in the middle of one
LENGTHS = 40
TURNS = 30
KEYS = LENGTHS * ANGLES**3
CROWDED = 150  # pairs with one feature; of more, only so many vote


def _frames(rows: Array) -> Array:
    """For each facet, the motion that takes it to the origin and its normal to x."""
    normals = rows[:, 3:6].astype(float)
    left = np.cross(np.eye(3)[np.abs(normals).argmin(1)], normals)
    left /= np.linalg.norm(left, axis=1, keepdims=True)
    frames = np.tile(np.eye(4), (len(rows), 1, 1))
    frames[:, :3, :3] = np.stack([normals, left, np.cross(normals, left)], 1)
    frames[:, :3, 3] = -np.einsum("ijk,ik->ij", frames[:, :3, :3], rows[:, :3])
    return frames


def _features(frames: Array, rows: Array, step: float) -> tuple[Array, Array]:
    """For each frame and facet: the key, or -1, and the bearing about the normal, in bins."""
    rotations = as_float32(frames[:, :3, :3])
    x, y, z = (rotations @ rows[:, :3].T + as_float32(frames[:, :3, 3:])).swapaxes(0, 1)
    u, v, w = (rotations @ rows[:, 3:6].T).swapaxes(0, 1)
    length = np.sqrt(x * x + y * y + z * z) + np.float32(1e-30)
    first, second, between = (
        (np.arccos(cosine.clip(-0.9999, 0.9999)) * (ANGLES / np.pi)).astype(np.int32)
        for cosine in (x / length, (x * u + y * v + z * w) / length, u)
    )
    span = (length / step).clip(0, LENGTHS).astype(np.int32)
    keys = ((span * ANGLES + first) * ANGLES + second) * ANGLES + between
    coplanar = (np.abs(u) > 0.95) & (np.abs(x) < 0.5 * step)  # these agree with any pose on a plane
    keys[coplanar | (span < 1) | (span >= LENGTHS)] = -1
    return keys, np.arctan2(z, y) * np.float32(TURNS / (2 * np.pi))


@kernel
def _grouped(keys: Array, bearings: Array) -> tuple[Array, Array, Array]:
    """Where each key's pairs begin, and their first facets and bearings, by a counting sort."""
    starts = np.zeros(KEYS + 2, np.int64)
    for key in keys.ravel():
        starts[key + 2] += key >= 0
    starts = np.cumsum(starts)
    owners, turns = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    for i in range(keys.shape[0]):
        for j in range(keys.shape[1]):
            if keys[i, j] >= 0:
                slot = starts[keys[i, j] + 1]
                owners[slot], turns[slot] = i, bearings[i, j]
                starts[keys[i, j] + 1] += 1
    return starts, owners, turns


@kernel
def _votes(
    keys: Array, bearings: Array, starts: Array, owners: Array, turns: Array, count: int, peaks: int
) -> Array:
    """Each reference's best (target facet, turn in bins, votes). Rare features count more."""
    found = np.zeros((len(keys), peaks, 3))
    for i in range(len(keys)):
        votes = np.zeros((count, TURNS), np.float32)
        for j in range(keys.shape[1]):
            if keys[i, j] < 0:
                continue
            first, last = starts[keys[i, j]], starts[keys[i, j] + 1]
            stride = 1 + (last - first) // CROWDED
            weight = stride / math.sqrt(last - first + 10)
            for slot in range(first + j % stride, last, stride):
                votes[owners[slot], int(turns[slot] - bearings[i, j] + 2 * TURNS) % TURNS] += weight
        best = found[i]
        for owner in range(count):
            for turn in range(TURNS):
                here = votes[owner, turn]
                if 3 * here <= best[-1, 2]:
                    continue
                before, after = votes[owner, turn - 1], votes[owner, (turn + 1) % TURNS]
                total, rank = before + here + after, peaks - 1
                if here < max(before, after) or total <= best[-1, 2]:
                    continue
                while rank > 0 and best[rank - 1, 2] < total:
                    for column in range(3):
                        best[rank, column] = best[rank - 1, column]
                    rank -= 1
                best[rank, 0], best[rank, 2] = owner, total
                best[rank, 1] = turn + 0.5 + (after - before) / total
    return found


def voted_poses(source: Array, target: Array, step: float, references: int, peaks: int) -> Array:
    """Guesses at target_from_source, from rows of facets that are about `step` apart."""
    here, there = _frames(source[:references]), _frames(target)
    table = _grouped(*_features(there, target, step))
    found = _votes(*_features(here, source, step), *table, len(target), peaks)
    reference, rank = np.nonzero(found[..., 2] > 0)
    owner, turn, _ = found[reference, rank].T
    cosine, sine = np.cos(turn * 2 * np.pi / TURNS), np.sin(turn * 2 * np.pi / TURNS)
    turns = np.tile(np.eye(4), (len(turn), 1, 1))
    turns[:, 1, 1], turns[:, 1, 2], turns[:, 2, 1], turns[:, 2, 2] = cosine, -sine, sine, cosine
    return np.linalg.inv(there)[owner.astype(int)] @ turns @ here[reference]
