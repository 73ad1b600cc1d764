"""What the ONNX forms of both deformable ops share."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor
from torch.nn.functional import embedding, grid_sample


def check_size(op: str, name: str, size: int, expected: int) -> None:
    """An export runs no kernel, so no other check. Free sizes pass, or they would become fixed."""
    if isinstance(size, int) and isinstance(expected, int) and size != expected:
        raise ValueError(f"{op}: {name} must be {expected}, got {size}")


def sample(maps: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Samples of [N, C, H, W] maps, times [N, A, B] weights, as [N, C, A, B].

    `locations` are [N, A, B, 2], as (x, y) with 0 and 1 at the maps' outer edges.
    """
    locations, weights = _made_finite(locations, weights)
    return grid_sample(maps, 2 * locations - 1, align_corners=False) * weights[:, None]


def sample_by_gather(
    pixels: Tensor,
    starts: Tensor,
    heights: Tensor,
    widths: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """As `sample`, summed over B to give [N, A, C], where each of B has its own map.

    The maps are runs of `pixels`, [N, S, C], whose starts and sizes are [B] integers.
    """
    images, length, channels = pixels.shape
    locations, weights = _made_finite(locations, weights)
    y, x = locations[..., 1] * heights - 0.5, locations[..., 0] * widths - 0.5
    # A corner off its map reads a pixel of zeros.
    rows = torch.cat([pixels, pixels.new_zeros(images, 1, channels)], 1).flatten(0, 1)
    first = torch.arange(images, device=pixels.device)[:, None, None] * (length + 1)
    output = pixels.new_zeros(images, weights.shape[1], channels)
    for row, column in itertools.product(*((at.floor(), at.floor() + 1) for at in (y, x))):
        inside = (row >= 0) & (row < heights) & (column >= 0) & (column < widths)
        pixel = (starts + row.long() * widths + column.long()).clamp(min=0)
        index = first + pixel.where(inside & (pixel < length), length)
        share = weights * (1 - (y - row).abs()) * (1 - (x - column).abs())
        output = output + (embedding(index, rows) * share[..., None]).sum(2)
    return output


def _made_finite(locations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Runtimes turn a location into an integer unchecked. So its weight carries the NaN."""
    finite = locations.abs() <= torch.finfo(locations.dtype).max
    weights = weights.where(finite[..., 0] & finite[..., 1], torch.nan)
    return locations.where(finite, -1).clamp(-1, 2), weights
