"""The voxel pyramid, its neighbour lists and the patches around its coarsest points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tunnel_slam.geometry import Array
from tunnel_slam.pointops import Neighbours, evenly, voxel_means
from tunnel_slam.registration.model_config import ModelConfig

MOST_NEIGHBOURS = 128
CALIBRATED_SHARE = 0.8  # of the points keep all their neighbours


@dataclass(frozen=True)
class Pyramid:
    """Lists run from the finest stage. An index equal to the point count is padding."""

    points: list[Tensor]
    neighbours: list[Tensor]  # within each stage
    pools: list[Tensor]  # of stage s + 1 among stage s
    parents: list[Tensor]  # the nearest point of stage s + 1 to each of stage s
    nodes: Tensor  # the coarsest points that own a patch, as indices
    fine: Tensor  # the points that are matched
    patches: Tensor  # nodes x patch size, indices into `fine`

    @cached_property
    def patch_points(self) -> Tensor:
        return gather(self.fine, self.patches)

    @cached_property
    def patch_mask(self) -> Tensor:
        return self.patches < len(self.fine)

    def stacked(self, other: "Pyramid") -> "Pyramid":
        """The stages of both clouds as one, for layers whose statistics span the pair."""

        def joined(ours: list[Tensor], theirs: list[Tensor], first_stage: int) -> list[Tensor]:
            result = []
            for stage, (first, second) in enumerate(zip(ours, theirs, strict=True), first_stage):
                count = len(self.points[stage])
                padding = count + len(other.points[stage])
                parts = [first.masked_fill(first == count, padding), second + count]
                width = max(part.shape[1] for part in parts)
                padded = [functional.pad(p, (0, width - p.shape[1]), value=padding) for p in parts]
                result.append(torch.cat(padded))
            return result

        return replace(
            self,
            points=[torch.cat(both) for both in zip(self.points, other.points, strict=True)],
            neighbours=joined(self.neighbours, other.neighbours, 0),
            pools=joined(self.pools, other.pools, 0),
            parents=joined(self.parents, other.parents, 1),
        )


def _patches(fine: Array, nodes: Array, size: int) -> Array:
    owner = Neighbours(nodes).query(fine)[:, 0]
    order = np.lexsort((np.linalg.norm(fine - nodes[owner], axis=1), owner))
    owner = owner[order]
    rank = np.arange(len(fine)) - np.searchsorted(owner, owner)
    patches = np.full((len(nodes), size), len(fine))
    patches[owner[rank < size], rank[rank < size]] = order[rank < size]
    return patches


def _calibrated_limit(tree: Neighbours, points: Array, radius: float) -> int:
    counts = (tree.query(evenly(points, 2000), MOST_NEIGHBOURS, radius) < tree.count).sum(1)
    return int(np.quantile(counts, CALIBRATED_SHARE))


def build_pyramid(points: Array, config: ModelConfig, device: torch.device) -> Pyramid:
    """`points` are already voxelised; the voxel and the radius double at each stage."""
    stages, levels = range(len(config.widths)), [points]
    for stage in stages[1:]:
        levels.append(voxel_means(levels[-1], config.voxel * 2**stage))
    trees, radii = [Neighbours(level) for level in levels], [config.radius * 2**s for s in stages]
    limits = config.neighbour_limits or tuple(map(_calibrated_limit, trees, levels, radii))

    def indices(found: Array) -> Tensor:
        return torch.as_tensor(found, dtype=torch.int64, device=device)

    def within_radius(stage: int, queries: Array) -> Tensor:
        return indices(trees[stage].query(queries, limits[stage], radii[stage]))

    fine = levels[config.fine_stage]
    patches = _patches(fine, levels[-1], config.patch_size)
    nodes = np.flatnonzero(patches[:, 0] < len(fine))
    return Pyramid(
        points=[torch.as_tensor(level, device=device) for level in levels],
        neighbours=[within_radius(s, levels[s]) for s in stages],
        pools=[within_radius(s, levels[s + 1]) for s in stages[:-1]],
        parents=[indices(trees[s + 1].query(levels[s])) for s in stages[:-1]],
        nodes=indices(nodes),
        fine=torch.as_tensor(fine, device=device),
        patches=indices(patches[nodes]),
    )


def gather(rows: Tensor, indices: Tensor, padding: float = 0.0) -> Tensor:
    """rows[indices], with one padding row past the end."""
    padded = torch.cat([rows, rows.new_full((1, rows.shape[1]), padding)])
    return padded.index_select(0, indices.flatten()).view(*indices.shape, -1)
