"""Rotated ROIAlign by `grid_sample`, as torchvision has none to check against."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from benchmarks.roi.pooling import Pooling, PoolingInputs


def roi_align_rotated(inputs: PoolingInputs) -> Tensor:
    """Pool cxcywhr boxes from one float64 map, differentiably."""
    (features,) = inputs.features
    images = zip(features, inputs.boxes, strict=True)
    return torch.cat([_pool(inputs.spec, maps, boxes) for maps, boxes in images if len(boxes)])


def _pool(spec: Pooling, maps: Tensor, boxes: Tensor) -> Tensor:
    # One call for all the boxes, as the backward pass of each call fills a whole map.
    lattices = [_lattice(spec, *box) for box in boxes.tolist()]
    points = torch.cat([lattice.view(-1, 2) for lattice in lattices]).to(maps.device)
    size = points.new_tensor([maps.shape[2], maps.shape[1]])
    grid = (2 * points + 1) / size - 1
    values = torch.nn.functional.grid_sample(
        maps[None], grid[None, None], padding_mode="border", align_corners=False
    )[0, :, 0]
    values = values * ((points >= -1) & (points <= size)).all(1)
    shapes = [lattice.shape[:-1] for lattice in lattices]
    by_box = zip(values.split([shape.numel() for shape in shapes], 1), shapes, strict=True)
    return torch.stack([own.unflatten(1, shape).mean((2, 4)) for own, shape in by_box])


def _lattice(
    spec: Pooling, x: float, y: float, width: float, height: float, degrees: float
) -> Tensor:
    """Return (x, y) on the map, by bin's row, sample's row, bin's column and sample's column."""
    (stride,) = spec.strides

    def offsets(side: float, bins: int) -> Tensor:
        side = side / stride if spec.aligned else max(side / stride, 1)
        count = bins * (spec.sampling_ratio if spec.sampling_ratio > 0 else math.ceil(side / bins))
        return ((torch.arange(count, dtype=torch.float64) + 0.5) / count - 0.5).view(
            bins, -1
        ) * side

    down, across = offsets(height, spec.bins[0])[..., None, None], offsets(width, spec.bins[1])
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    xs = x / stride + across * cos + down * sin
    ys = y / stride - across * sin + down * cos
    return torch.stack([xs, ys], -1) - (0.5 if spec.aligned else 0)
