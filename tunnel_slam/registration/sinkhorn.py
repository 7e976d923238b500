"""Optimal transport between the points of two patches, with dustbins (Sarlin et al., 2020)."""

import torch
from torch import Tensor
from torch.nn import functional


def assignment(
    scores: Tensor, rows: Tensor, columns: Tensor, dustbin: Tensor, iterations: int
) -> Tensor:
    """Batch x (m + 1) x (n + 1) probabilities; `rows` and `columns` mark the real points."""
    batch, m, n = scores.shape
    bordered = torch.cat([scores, dustbin.expand(batch, m, 1)], 2)
    bordered = torch.cat([bordered, dustbin.expand(batch, 1, n + 1)], 1)
    row_mass = torch.cat([rows, columns.sum(1, keepdim=True)], 1).to(scores.dtype)[:, None]
    column_mass = torch.cat([columns, rows.sum(1, keepdim=True)], 1).to(scores.dtype)[:, None]
    # Once each row peaks at 1, so does each column, in the dustbin row. The scaling form is then
    # as safe as the logarithmic one, and needs one exponential instead of two an iteration.
    bordered = bordered - 1e4 * (column_mass == 0)
    gibbs = (bordered - bordered.detach().amax(2, keepdim=True)).clamp_min(-40).exp()
    transposed = gibbs.transpose(1, 2).contiguous()
    column_scale = (column_mass > 0).to(scores.dtype)
    for _ in range(iterations):
        row_scale = row_mass / (column_scale @ transposed)
        column_scale = column_mass / (row_scale @ gibbs)
    return gibbs * (row_scale.transpose(1, 2) * column_scale)


def slack_assignment(scores: Tensor, rows: Tensor, columns: Tensor, iterations: int) -> Tensor:
    """The same, but the border scores 0 and takes any mass, which suits uneven densities."""
    gibbs = scores.clamp(-30, 30).exp() * (rows[:, :, None] & columns[:, None])
    transposed = gibbs.transpose(1, 2).contiguous()
    column_scale = scores.new_ones(len(scores), 1, scores.shape[2])
    for _ in range(iterations):
        row_scale = 1 / (column_scale @ transposed + 1)
        column_scale = 1 / (row_scale @ gibbs + 1)
    row_scale, column_scale = (
        functional.pad(s, (0, 1), value=1.0) for s in (row_scale, column_scale)
    )
    return functional.pad(gibbs, (0, 1, 0, 1), value=1.0) * (
        row_scale.transpose(1, 2) * column_scale
    )
