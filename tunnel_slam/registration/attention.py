"""Geometric self-attention and cross-attention between superpoints (Qin et al., 2022)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS = 4
ANGLE_UNIT = math.radians(15)
ANGLE_NEIGHBOURS = 3


def angles_between(first: Tensor, second: Tensor) -> Tensor:
    cosines = (first * second).sum(-1) + 0.0  # + 0.0 clears a negative zero
    return torch.atan2(torch.linalg.cross(first, second).norm(dim=-1), cosines)


class ScalarEmbedding(nn.Module):
    """A linear layer on a sinusoidal code. It depends on one scalar, so it is tabulated."""

    def __init__(self, width: int, table_steps: int) -> None:
        super().__init__()
        self.table_steps = table_steps  # a unit of the sinusoid's argument
        self.project = nn.Linear(width, width)

    def forward(self, values: Tensor) -> Tensor:
        width, device = self.project.in_features, values.device
        cells = (values * self.table_steps).round().long()
        grid = torch.arange(int(cells.max()) + 1, device=device) / self.table_steps
        phases = grid[:, None] * 10000 ** (-torch.arange(0, width, 2, device=device) / width)
        table = self.project(torch.stack([phases.sin(), phases.cos()], -1).flatten(1))
        return table.index_select(0, cells.flatten()).view(*values.shape, width)


class StructureEmbedding(nn.Module):
    """n x n x width: the distance of each pair of nodes and its angles with the nearest nodes."""

    def __init__(self, width: int, distance_unit: float, table_steps: int) -> None:
        super().__init__()
        self.distance_unit = distance_unit
        self.distance = ScalarEmbedding(width, table_steps)
        self.angle = ScalarEmbedding(width, table_steps)

    def forward(self, nodes: Tensor) -> Tensor:
        offsets = nodes[None] - nodes[:, None]
        distances = offsets.norm(dim=-1)
        count = min(ANGLE_NEIGHBOURS + 1, len(nodes))
        nearest = distances.topk(count, largest=False).indices[:, min(1, count - 1) :]
        anchors = (nodes[nearest] - nodes[:, None]).transpose(0, 1)[:, :, None]
        by_angle = self.angle(angles_between(anchors, offsets[None]) / ANGLE_UNIT).amax(0)
        return self.distance(distances / self.distance_unit) + by_angle


class AttentionLayer(nn.Module):
    def __init__(self, width: int, geometric: bool) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.structure = nn.Linear(width, width, bias=False) if geometric else None
        self.merge = nn.Linear(width, width)
        self.expand, self.squeeze = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, features: Tensor, other: Tensor, structure: Tensor | None = None) -> Tensor:
        query, key, value = (
            layer(rows).view(len(rows), HEADS, -1).transpose(0, 1)
            for layer, rows in ((self.query, features), (self.key, other), (self.value, other))
        )
        logits = query @ key.transpose(1, 2)
        if self.structure is not None and structure is not None:
            # q . (W r) = (W^T q) . r, which spares projecting all n x n embeddings.
            folded = query @ self.structure.weight.view(HEADS, query.shape[2], -1)
            logits = logits + (structure @ folded.permute(1, 2, 0)).permute(2, 0, 1)
        attended = (logits / math.sqrt(query.shape[2])).softmax(-1) @ value
        return self.merge(attended.transpose(0, 1).flatten(1))

    def update(self, features: Tensor, message: Tensor) -> Tensor:
        features = self.attention_norm(features + message)
        return self.output_norm(features + self.squeeze(functional.relu(self.expand(features))))

    def forward(self, features: Tensor, other: Tensor, structure: Tensor | None = None) -> Tensor:
        return self.update(features, self.attend(features, other, structure))
