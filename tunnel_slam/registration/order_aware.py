"""The order-aware network (Zhang et al., 2019) that LMVR weighs its matches with."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CLUSTERS = 64
DEPTH = 3


class Unit(nn.Module):
    """Context normalisation across the rows, ReLU and a linear layer."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm, self.mix = (
            nn.BatchNorm1d(inputs, track_running_stats=False),
            nn.Linear(inputs, outputs),
        )

    def forward(self, rows: Tensor) -> Tensor:
        return self.mix(functional.relu(self.norm(rows)))


class PointCN(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.change = nn.Sequential(Unit(inputs, outputs), Unit(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs)

    def forward(self, rows: Tensor) -> Tensor:
        return self.shortcut(rows) + self.change(rows)


class ClusterFilter(nn.Module):
    """The clusters have a fixed order, so a linear layer may mix them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before, self.after = Unit(width, width), Unit(width, width)
        self.across = Unit(CLUSTERS, CLUSTERS)

    def forward(self, clusters: Tensor) -> Tensor:
        mixed = self.before(clusters)
        return clusters + self.after(mixed + self.across(mixed.T).T)


class OrderAware(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.before = nn.Sequential(
            nn.Linear(inputs, width), *(PointCN(width, width) for _ in range(DEPTH))
        )
        self.pool, self.unpool = Unit(width, CLUSTERS), Unit(width, CLUSTERS)
        self.filters = nn.Sequential(*(ClusterFilter(width) for _ in range(DEPTH)))
        self.after = nn.Sequential(
            PointCN(2 * width, width), *(PointCN(width, width) for _ in range(DEPTH - 1))
        )
        self.logit = nn.Linear(width, 1)

    def forward(self, matches: Tensor) -> tuple[Tensor, Tensor]:
        """A logit for each match, and the features that it came from."""
        features = self.before(matches)
        clusters = self.filters(self.pool(features).softmax(0).T @ features)
        spread = self.unpool(features).softmax(1) @ clusters
        features = self.after(torch.cat([features, spread], 1))
        return self.logit(features)[:, 0], features
