"""The bilinear sampler of both deformable ops, for their ONNX forms."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


def sample(maps: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Samples of [N, C, H, W] maps, times [N, A, B] weights, as [N, C, A, B].

    `locations` are [N, A, B, 2], as (x, y) with 0 and 1 at the maps' outer edges.
    """
    # Runtimes turn a location into an integer unchecked, and fold `x - x` and `x * 0` to zero.
    finite = locations.abs() <= torch.finfo(locations.dtype).max
    grid = 2 * locations.where(finite, -1).clamp(-1, 2) - 1
    weights = weights.where(finite[..., 0] & finite[..., 1], torch.nan)
    return grid_sample(maps, grid, align_corners=False) * weights[:, None]
