"""The voxel pyramid, its neighbour lists and the patches around its coarsest points."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, voxel_means


@dataclass(frozen=True)
class Pyramid:
    """Lists run from the finest stage. An index equal to the point count is padding."""

    points: list[Tensor]
    neighbours: list[Tensor]  # within each stage
    pools: list[Tensor]  # of stage s + 1 among stage s
    parents: list[Tensor]  # the nearest point of stage s + 1 to each of stage s
    nodes: Tensor  # the coarsest points that own a patch, as indices
    patches: Tensor  # nodes x patch size, indices into the finest stage


def _patches(fine: Array, nodes: Array, size: int) -> Array:
    owner = Neighbours(nodes).query(fine)[:, 0]
    order = np.lexsort((np.linalg.norm(fine - nodes[owner], axis=1), owner))
    owner = owner[order]
    rank = np.arange(len(fine)) - np.searchsorted(owner, owner)
    patches = np.full((len(nodes), size), len(fine))
    patches[owner[rank < size], rank[rank < size]] = order[rank < size]
    return patches


def build_pyramid(
    points: Array,
    stages: int,
    voxel: float,
    radius: float,
    neighbour_limit: int,
    patch_size: int,
    device: torch.device,
) -> Pyramid:
    """`points` are already voxelised at `voxel`; the voxel and the radius double at each stage."""
    levels = [points]
    for stage in range(1, stages):
        levels.append(voxel_means(levels[-1], voxel * 2**stage))
    trees = [Neighbours(level) for level in levels]

    def indices(found: Array) -> Tensor:
        return torch.as_tensor(found, dtype=torch.int64, device=device)

    def within_radius(stage: int, queries: Array) -> Tensor:
        return indices(trees[stage].query(queries, neighbour_limit, radius * 2**stage))

    patches = _patches(points, levels[-1], patch_size)
    nodes = np.flatnonzero(patches[:, 0] < len(points))
    return Pyramid(
        points=[torch.as_tensor(level, device=device) for level in levels],
        neighbours=[within_radius(s, levels[s]) for s in range(stages)],
        pools=[within_radius(s, levels[s + 1]) for s in range(stages - 1)],
        parents=[indices(trees[s + 1].query(levels[s])[:, 0]) for s in range(stages - 1)],
        nodes=indices(nodes),
        patches=indices(patches[nodes]),
    )


def gather(rows: Tensor, indices: Tensor, padding: float = 0.0) -> Tensor:
    """rows[indices], with one padding row past the end."""
    padded = torch.cat([rows, rows.new_full((1, rows.shape[1]), padding)])
    return padded.index_select(0, indices.flatten()).view(*indices.shape, -1)
