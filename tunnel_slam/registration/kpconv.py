"""The KPConv feature pyramid (Thomas et al., 2019), as the three models on it lay it out."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunnel_slam.registration.model_config import ModelConfig
from tunnel_slam.registration.pyramid import Pyramid, gather

FAR = 1e3  # where padding neighbours lie


def _kernel_points(radius: float) -> Tensor:
    """The centre and 14 points spread over a sphere."""
    corners = torch.tensor(list(product((-1.0, 1.0), repeat=3))) / math.sqrt(3)
    return 0.66 * radius * torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3), corners])


@dataclass(frozen=True)
class Support:
    """The neighbourhoods that the layers of one stage convolve over."""

    queries: Tensor
    points: Tensor
    neighbours: Tensor
    radius: float
    sigma: float

    def influence(self, kernel_points: Tensor, counted: Tensor) -> Tensor:
        """Queries x kernel points x neighbours: each weight, over the number of `counted` ones."""
        offsets = (gather(self.points, self.neighbours, FAR) - self.queries[:, None]).flatten(0, 1)
        squares = torch.addmm(kernel_points.square().sum(1), offsets, kernel_points.T, alpha=-2)
        squares += (offsets.square() @ offsets.new_ones(3))[:, None]
        weights = squares.clamp_min_(0).sqrt_().neg_().add_(self.sigma).clamp_min_(0)
        scale = self.sigma * counted.sum(1).clamp_min(1)[:, None, None]
        return weights.view(*self.neighbours.shape, -1).div_(scale).transpose(1, 2)

    @cached_property
    def shared_influence(self) -> Tensor:
        kernel_points = _kernel_points(self.radius).to(self.points.device)
        return self.influence(kernel_points, self.neighbours < len(self.points))


class KPConv(nn.Module):
    """In a published model each layer has its own kernel points, turned and jittered."""

    kernel_points: Tensor | None

    def __init__(self, config: ModelConfig, stage: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mix = nn.Linear(15 * inputs, outputs)
        if config.general:  # with all outer kernel points alike, a turn changes little at first
            weights = self.mix.weight.data.view(outputs, 15, inputs)
            weights[:, 2:] = weights[:, 1:2]
            weights[:, 0] *= 8
        own = None
        if config.published:
            radius, turn = config.radius * 2**stage, 2 * math.pi * float(torch.rand(()))
            cos, sin = math.cos(turn), math.sin(turn)
            own = _kernel_points(radius) + 0.01 * radius * torch.randn(15, 3)
            own = own @ torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        self.register_buffer("kernel_points", own)

    def forward(self, features: Tensor, support: Support) -> Tensor:
        around = gather(features, support.neighbours)
        influence = (
            support.shared_influence
            if self.kernel_points is None
            else support.influence(self.kernel_points, around.sum(2) > 0)
        )
        return self.mix(torch.bmm(influence, around).flatten(1))


class PointWise(nn.Module):
    """In place of a first KPConv, where the input already describes each point's surroundings."""

    def __init__(self, config: ModelConfig, stage: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            nn.Linear(inputs, 2 * outputs), nn.ReLU(), nn.Linear(2 * outputs, outputs)
        )

    def forward(self, features: Tensor, support: Support) -> Tensor:
        return self.mix(features)


class CloudNorm(nn.GroupNorm):
    """Normalisation over all points given: by groups or, for CoFiNet, of each channel alone."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        by_channel = config.method == "cofinet"
        groups = width if by_channel else 32 if config.published else 4
        super().__init__(groups, width, affine=not by_channel)

    def forward(self, input: Tensor) -> Tensor:  # noqa: A002
        channels_last = input.view(1, len(input), 1, -1).permute(0, 3, 1, 2)
        return super().forward(channels_last).permute(0, 2, 3, 1).reshape(input.shape)


def _activate(features: Tensor) -> Tensor:
    return functional.leaky_relu(features, 0.1)


def _unary(config: ModelConfig, inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), CloudNorm(config, outputs))


class Residual(nn.Module):
    def __init__(self, config: ModelConfig, stage: int, inputs: int, outputs: int) -> None:
        super().__init__()
        middle = outputs // 4
        self.narrow = _unary(config, inputs, middle)
        self.convolve = KPConv(config, stage, middle, middle)
        self.norm = CloudNorm(config, middle)
        self.widen = _unary(config, middle, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else _unary(config, inputs, outputs)

    def forward(self, features: Tensor, support: Support) -> Tensor:
        convolved = self.convolve(_activate(self.narrow(features)), support)
        if support.queries is not support.points:  # strided
            pooled = gather(features, support.neighbours)
            # amax is faster forward, max backward.
            features = pooled.max(1).values if pooled.requires_grad else pooled.amax(1)
        return _activate(self.widen(_activate(self.norm(convolved))) + self.shortcut(features))


class Backbone(nn.Module):
    """`deep` stages have a third block. The decoder starts from features of `top_width`."""

    def __init__(self, config: ModelConfig, deep: bool, top_width: int, outputs: int = 0) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        first = widths[0] if config.general else widths[0] // 2
        self.first = (PointWise if config.general else KPConv)(config, 0, config.inputs, first)
        self.first_norm = CloudNorm(config, first)
        self.first_block = Residual(config, 0, first, widths[0])
        steps = list(enumerate(pairwise(widths)))
        self.down = nn.ModuleList(Residual(config, s, a, a) for s, (a, _) in steps)
        self.expand = nn.ModuleList(Residual(config, s + 1, a, b) for s, (a, b) in steps)
        self.deepen = nn.ModuleList(Residual(config, s + 1, b, b) for s, (_, b) in steps if deep)
        (fine, above), *rising = pairwise([*widths[config.fine_stage : -1], top_width])
        self.up = nn.ModuleList(
            [
                nn.Linear(fine + above, outputs or config.fine_width),
                *(_unary(config, a + b, a) for a, b in rising),
            ]
        )

    def _support(self, pyramid: Pyramid, stage: int, strided: bool) -> Support:
        return Support(
            pyramid.points[stage + strided],
            pyramid.points[stage],
            (pyramid.pools if strided else pyramid.neighbours)[stage],
            self.config.radius * 2**stage,
            self.config.sigma * 2**stage,
        )

    def encode(self, features: Tensor, pyramid: Pyramid) -> list[Tensor]:
        """The features of every stage."""
        support = self._support(pyramid, 0, strided=False)
        features = _activate(self.first_norm(self.first(features, support)))
        stages = [self.first_block(features, support)]
        for stage, down in enumerate(self.down):
            features = down(stages[-1], self._support(pyramid, stage, strided=True))
            support = self._support(pyramid, stage + 1, strided=False)
            features = self.expand[stage](features, support)
            stages.append(self.deepen[stage](features, support) if self.deepen else features)
        return stages

    def decode(self, top: Tensor, stages: list[Tensor], pyramid: Pyramid) -> Tensor:
        """The features of the fine points, from those of the coarsest."""
        for step in reversed(range(len(self.up))):
            stage = step + self.config.fine_stage
            upsampled = top.index_select(0, pyramid.parents[stage][:, 0])
            top = self.up[step](torch.cat([upsampled, stages[stage]], 1))
            if step:
                top = _activate(top)
        return top
