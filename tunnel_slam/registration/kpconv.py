"""The KPConv feature pyramid (Thomas et al., 2019), in the block layout of GeoTransformer."""

import math
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunnel_slam.registration.pyramid import Pyramid, gather

FAR = 1e3  # where padding neighbours lie


def _kernel_points() -> Tensor:
    """The centre and 14 points spread over the unit sphere."""
    corners = torch.tensor(list(product((-1.0, 1.0), repeat=3))) / math.sqrt(3)
    return torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3), corners])


def influences(
    queries: Tensor, supports: Tensor, neighbours: Tensor, kernel_points: Tensor, sigma: float
) -> Tensor:
    """Queries x kernel points x neighbours: each neighbour's weight, over the neighbour count."""
    offsets = (gather(supports, neighbours, FAR) - queries[:, None]).flatten(0, 1)
    squares = torch.addmm(kernel_points.square().sum(1), offsets, kernel_points.T, alpha=-2)
    squares += (offsets.square() @ offsets.new_ones(3))[:, None]
    weights = squares.clamp_min_(0).sqrt_().neg_().add_(sigma).clamp_min_(0)
    count = (neighbours < len(supports)).sum(1).clamp_min(1)
    return weights.view(*neighbours.shape, -1).div_(sigma * count[:, None, None]).transpose(1, 2)


class KPConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mix = nn.Linear(15 * inputs, outputs)

    def forward(self, features: Tensor, neighbours: Tensor, influence: Tensor) -> Tensor:
        return self.mix(torch.bmm(influence, gather(features, neighbours)).flatten(1))


class CloudNorm(nn.GroupNorm):
    """Group normalisation over one cloud, so that a keyframe's features can be kept."""

    def __init__(self, width: int) -> None:
        super().__init__(4, width)

    def forward(self, input: Tensor) -> Tensor:  # noqa: A002
        channels_last = input.view(1, len(input), 1, -1).permute(0, 3, 1, 2)
        return super().forward(channels_last).permute(0, 2, 3, 1).reshape(input.shape)


def _activate(features: Tensor) -> Tensor:
    return functional.leaky_relu(features, 0.1)


def _unary(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), CloudNorm(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, strided: bool = False) -> None:
        super().__init__()
        middle = outputs // 4
        self.strided = strided
        self.narrow = _unary(inputs, middle)
        self.convolve = KPConv(middle, middle)
        self.norm = CloudNorm(middle)
        self.widen = _unary(middle, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else _unary(inputs, outputs)

    def forward(self, features: Tensor, neighbours: Tensor, influence: Tensor) -> Tensor:
        convolved = self.convolve(_activate(self.narrow(features)), neighbours, influence)
        if self.strided:
            pooled = gather(features, neighbours)
            # amax is faster forward, max backward.
            features = pooled.max(1).values if pooled.requires_grad else pooled.amax(1)
        return _activate(self.widen(_activate(self.norm(convolved))) + self.shortcut(features))


class Backbone(nn.Module):
    """Features of the coarsest points, and of the finest through the decoder."""

    kernel_points: Tensor

    def __init__(
        self, inputs: int, widths: tuple[int, ...], fine_width: int, radius: float, sigma: float
    ) -> None:
        super().__init__()
        self.sigma = sigma
        self.register_buffer("kernel_points", 0.66 * radius * _kernel_points(), persistent=False)
        self.first = KPConv(inputs, widths[0] // 2)
        self.first_norm = CloudNorm(widths[0] // 2)
        self.first_block = Residual(widths[0] // 2, widths[0])
        steps = list(pairwise(widths))
        self.down = nn.ModuleList(Residual(a, a, strided=True) for a, _ in steps)
        self.expand = nn.ModuleList(Residual(a, b) for a, b in steps)
        self.deepen = nn.ModuleList(Residual(b, b) for _, b in steps)
        self.up = nn.ModuleList(
            _unary(a + b, a) if stage else nn.Linear(a + b, fine_width)
            for stage, (a, b) in enumerate(steps)
        )

    def _support(self, pyramid: Pyramid, stage: int, strided: bool) -> tuple[Tensor, Tensor]:
        neighbours = (pyramid.pools if strided else pyramid.neighbours)[stage]
        queries, supports = pyramid.points[stage + strided], pyramid.points[stage]
        kernel_points, sigma = self.kernel_points * 2**stage, self.sigma * 2**stage
        return neighbours, influences(queries, supports, neighbours, kernel_points, sigma)

    def forward(self, features: Tensor, pyramid: Pyramid) -> tuple[Tensor, Tensor]:
        support = self._support(pyramid, 0, strided=False)
        features = _activate(self.first_norm(self.first(features, *support)))
        skips = [self.first_block(features, *support)]
        for stage, down in enumerate(self.down):
            features = down(skips[-1], *self._support(pyramid, stage, strided=True))
            support = self._support(pyramid, stage + 1, strided=False)
            skips.append(self.deepen[stage](self.expand[stage](features, *support), *support))
        features = skips[-1]
        for stage in reversed(range(len(self.up))):
            upsampled = features.index_select(0, pyramid.parents[stage])
            features = self.up[stage](torch.cat([upsampled, skips[stage]], 1))
            if stage:
                features = _activate(features)
        return skips[-1], features
