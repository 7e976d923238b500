"""Refines all poses at once, on the surfaces that every overlapping pair shares."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_matrix, identity
from scipy.sparse.linalg import spsolve

from tunnel_slam.alignment.contacts import Contacts, contacts
from tunnel_slam.alignment.surfels import Surfels, moved
from tunnel_slam.geometry import Array, adjoint, apply, from_vector, invert
from tunnel_slam.pointops import evenly, voxel_labels

CELL = 6  # voxels; scans overlap where they share such cells
LEAST_OVERLAP = 0.05
MOST_PARTNERS = 24
POINTS_A_ROUND = 250_000
SAMPLES = (100, 3000)  # of a pair: the fewest and the most
DAMPING = 0.02  # points a pair; keeps a scan in place along what nothing holds


def overlaps(clouds: Sequence[Array], cell: float) -> Array:
    """The share of each cloud (rows) in cells that each other one (columns) also reaches."""
    cells, count = voxel_labels(np.concatenate(clouds), cell)
    sizes = np.array([len(cloud) for cloud in clouds])
    owners = np.repeat(np.arange(len(clouds)), sizes)
    members = coo_matrix((np.ones(len(cells)), (owners, cells)), (len(clouds), count)).tocsr()
    shares = (members @ members.sign().T).toarray() / np.maximum(sizes, 1)[:, None]
    np.fill_diagonal(shares, 0)
    return shares


def _partners(shares: Array) -> Array:
    """If there are too many, some of every degree of overlap: the slight ones close loops."""
    ranked = np.argsort(-shares, kind="stable")
    return evenly(ranked[shares[ranked] > LEAST_OVERLAP], MOST_PARTNERS)


def _padded(tables: list[Array], poses: Array) -> Array:
    batch = np.zeros((len(tables), max(map(len, tables)), 6), np.float32)
    for rows, table, pose in zip(batch, tables, poses, strict=True):
        rows[: len(table)] = moved(pose, table)
    return batch


def _motions(poses: Array, found: list[tuple[int, Array, Contacts]]) -> Array:
    """The Gauss-Newton step of each scan, in its own frame. The first stays."""
    entries, rows, columns, pull = [], [], [], np.zeros((len(poses), 6))
    for target, sources, shared in found:
        carry = np.array([adjoint(invert(poses[target]) @ poses[source]) for source in sources])
        # The source's motion, carried to the target's frame, less the target's own.
        slopes = np.concatenate([carry, np.broadcast_to(-np.eye(6), carry.shape)], 2)
        information = shared.information + DAMPING * shared.metric
        entries.append(slopes.swapaxes(1, 2) @ information @ slopes)
        ends = np.column_stack([sources, np.full(len(sources), target)])
        places = (6 * ends[..., None] + np.arange(6)).reshape(-1, 12)
        rows.append(np.repeat(places, 12, axis=1))
        columns.append(np.tile(places, 12))
        np.add.at(pull.ravel(), places, np.einsum("sij,si->sj", slopes, shared.pull))
    entry, row, column = (np.concatenate(parts).ravel() for parts in (entries, rows, columns))
    system = coo_matrix((entry, (row, column)), (pull.size, pull.size)).tocsc()[6:, 6:]
    system += 1e-9 * identity(pull.size - 6)  # a scan may overlap no other
    return np.vstack([np.zeros(6), spsolve(system, pull[1:].ravel()).reshape(-1, 6)])


def refine_jointly(
    scans: Sequence[Surfels], poses: Array, scales: Sequence[float], radius: float
) -> Array:
    """One iteration at each of the `scales`. Surfels find counterparts within `radius`."""
    placed = [apply(pose, scan.points) for scan, pose in zip(scans, poses, strict=True)]
    partners = [_partners(column) for column in overlaps(placed, CELL * scans[0].voxel).T]
    if not (pairs := sum(map(len, partners))):
        return poses
    count = int(np.clip(POINTS_A_ROUND // pairs, *SAMPLES))
    for scale in scales:
        found = []
        for target, sources in enumerate(partners):
            if len(sources):
                relative = invert(poses[target]) @ poses[sources]
                # Each pair takes other surfels, so that together they use the whole scan.
                rows = [_share(scans[source].shuffled, count, target) for source in sources]
                ends = _padded([scans[source].ends for source in sources], relative)
                shared = contacts(_padded(rows, relative), ends, scans[target], scale, radius)
                found.append((target, sources, shared))
        poses = poses @ np.array([from_vector(motion) for motion in _motions(poses, found)])
    return poses


def _share(table: Array, count: int, turn: int) -> Array:
    hands = max(len(table) // (2 * count), 1)
    return table[turn % hands :: hands][:count]
