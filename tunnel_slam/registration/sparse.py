"""Sparse convolutions and their residual U-Net (Choy et al., 2019), in three or six dimensions.

Kernel offsets that a quarter turn of either 3-D half exchanges share their weights.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from tunnel_slam.geometry import Array

KINDS = 4  # of offset in three dimensions: centre, face, edge, corner


@dataclass(frozen=True)
class KernelMap:
    """Input site `inputs[k]` reaches output site `outputs[k]` by an offset of `kinds[k]`."""

    inputs: Tensor
    outputs: Tensor
    kinds: Tensor
    input_count: int
    output_count: int

    @classmethod
    def of(cls, inputs: Array, centres: Array, device: torch.device) -> "KernelMap":
        """Kernels three sites wide, about `centres`."""
        pairs = KDTree(inputs).sparse_distance_matrix(KDTree(centres), 1, np.inf, "ndarray")
        first, second = pairs["i"], pairs["j"]
        halves = (inputs[first] != centres[second]).reshape(len(pairs), -1, 3).sum(2)
        kinds = halves @ KINDS ** np.arange(halves.shape[1])
        columns = torch.as_tensor(np.stack([first, second, kinds]), device=device)
        return cls(columns[0], columns[1], columns[2], len(inputs), len(centres))

    @property
    def transposed(self) -> "KernelMap":
        return KernelMap(self.outputs, self.inputs, self.kinds, self.output_count, self.input_count)


@dataclass(frozen=True)
class Lattice:
    """The occupied sites at strides 1, 2, 4 and so on."""

    site_of_row: Tensor
    within: list[KernelMap]
    down: list[KernelMap]

    @classmethod
    def of(cls, coordinates: Array, levels: int, device: torch.device) -> "Lattice":
        finest, site_of_row = np.unique(np.floor(coordinates), axis=0, return_inverse=True)
        sites = [finest]
        while len(sites) < levels:
            sites.append(np.unique(sites[-1] // 2, axis=0))
        return cls(
            torch.as_tensor(site_of_row.ravel(), device=device),
            [KernelMap.of(level, level, device) for level in sites],
            [KernelMap.of(fine, 2 * coarse, device) for fine, coarse in pairwise(sites)],
        )


class Convolution(nn.Module):
    """With its norm."""

    def __init__(self, dimensions: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.kinds = KINDS ** (dimensions // 3)
        self.mix, self.norm = nn.Linear(self.kinds * inputs, outputs), nn.LayerNorm(outputs)

    def forward(self, features: Tensor, reach: KernelMap) -> Tensor:
        sums = features.new_zeros(reach.output_count * self.kinds, features.shape[1]).index_add_(
            0, reach.outputs * self.kinds + reach.kinds, features.index_select(0, reach.inputs)
        )
        return self.norm(self.mix(sums.view(reach.output_count, -1)))


class Stage(nn.Module):
    """A convolution onto a level, and a residual block there."""

    def __init__(self, dimensions: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.enter = Convolution(dimensions, inputs, outputs)
        self.first, self.second = (Convolution(dimensions, outputs, outputs) for _ in range(2))
        nn.init.constant_(self.second.norm.weight, 0.2)

    def forward(self, features: Tensor, onto: KernelMap, within: KernelMap) -> Tensor:
        features = self.enter(features, onto)
        change = self.second(functional.relu(self.first(features, within)), within)
        return functional.relu(features + change)


class UNet(nn.Module):
    def __init__(self, dimensions: int, inputs: int, widths: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.dimensions, first = dimensions, widths[0]
        self.embed = nn.Sequential(
            nn.Linear(inputs, 2 * first), nn.ReLU(), nn.Linear(2 * first, first)
        )
        self.encoder = nn.ModuleList(Stage(dimensions, *w) for w in pairwise((first, *widths)))
        rising = [*(2 * width for width in widths[1:-1]), widths[-1]]
        self.decoder = nn.ModuleList(
            Stage(dimensions, *w) for w in zip(rising, widths[:-1], strict=True)
        )
        self.head = nn.Sequential(
            nn.Linear(3 * first, 2 * first), nn.ReLU(), nn.Linear(2 * first, outputs)
        )

    def forward(self, coordinates: Array, features: Tensor) -> Tensor:
        """A row of output for each row of coordinates; several may fall on one site."""
        lattice = Lattice.of(coordinates, len(self.encoder), features.device)
        own, skips = self.embed(features), []
        features = own.new_zeros(lattice.within[0].input_count, own.shape[1])
        features = features.index_add_(0, lattice.site_of_row, own)
        onto = [lattice.within[0], *lattice.down]
        for level, stage in enumerate(self.encoder):
            features = stage(features, onto[level], lattice.within[level])
            skips.append(features)
        for level in reversed(range(len(self.decoder))):
            risen = self.decoder[level](
                features, lattice.down[level].transposed, lattice.within[level]
            )
            features = torch.cat([risen, skips[level]], 1)
        return self.head(torch.cat([features.index_select(0, lattice.site_of_row), own], 1))
