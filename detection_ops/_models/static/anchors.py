"""Anchors made on the device, once for the whole batch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator

from detection_ops._ops.boxes.formats import widened


def cells_of(model: Any) -> Tensor:
    """The anchors of each level's first position in turn: [A, 4] corners, or SSD's [A, 2] sides."""
    return torch.cat(_cells_by_level(generator_of(model)))


def all_anchors(model: Any, cells: Tensor, images: Tensor, maps: list[Tensor]) -> list[Tensor]:
    """[N, 4] for each level, by row, then column, then place in the cell."""
    generator = generator_of(model)
    counts = [cell.shape[0] for cell in _cells_by_level(generator)]
    if len(counts) != len(maps):
        raise ValueError(
            f"StaticDetector: the anchor generator has {len(counts)} levels, "
            f"but the backbone gives {len(maps)} maps"
        )
    by_level = widened(cells).split(counts)
    if isinstance(generator, DefaultBoxGenerator):
        return _default_boxes(generator, by_level, images, maps)
    return _tiled(by_level, images, maps)


def require_a_row_for_each(anchors: Tensor, deltas: Tensor) -> None:
    if anchors.shape[0] != deltas.shape[1]:
        raise ValueError(
            f"StaticDetector: the anchor generator gives {anchors.shape[0]} anchors, "
            f"but the head predicts {deltas.shape[1]} boxes"
        )


def generator_of(model: Any) -> Any:
    return getattr(model, "rpn", model).anchor_generator


def _cells_by_level(generator: Any) -> Any:
    is_ssd = isinstance(generator, DefaultBoxGenerator)
    return generator._wh_pairs if is_ssd else generator.cell_anchors


def _tiled(cells: tuple[Tensor, ...], images: Tensor, maps: list[Tensor]) -> list[Tensor]:
    height, width = images.shape[2:]
    steps = torch.arange(max(height, width), dtype=cells[0].dtype, device=images.device)
    zeros = torch.zeros_like(steps)
    across = torch.stack([steps, zeros] * 2, 1)[:, None]
    down = torch.stack([zeros, steps] * 2, 1)[:, None, None]
    anchors = []
    for cell, level in zip(cells, maps, strict=True):
        rows, columns = level.shape[2:]
        first_row = cell + across[:columns] * (width // columns)
        anchors.append((first_row + down[:rows] * (height // rows)).view(-1, 4))
    return anchors


def _default_boxes(
    generator: Any, cells: tuple[Tensor, ...], images: Tensor, maps: list[Tensor]
) -> list[Tensor]:
    """SSD's, whose centres and sides are fractions of the image."""
    height, width = images.shape[2:]
    steps = torch.arange(max(height, width), dtype=torch.float32, device=images.device) + 0.5
    extent = torch.stack([cells[0].new_full((), side) for side in (width, height)] * 2)
    anchors = []
    for index, (sides, level) in enumerate(zip(cells, maps, strict=True)):
        rows, columns = down, across = level.shape[2:]
        if generator.steps is not None:
            down, across = height / generator.steps[index], width / generator.steps[index]
        # By tensors, as CUDA multiplies by a number's reciprocal. Stock divides on the CPU.
        y, x = steps[:rows] / steps.new_full((), down), steps[:columns] / steps.new_full((), across)
        y, x = torch.meshgrid(y, x, indexing="ij")
        centres = torch.stack([x, y], -1)[:, :, None]
        halves = (sides.clamp(0, 1) if generator.clip else sides) / 2
        anchors.append(torch.cat([centres - halves, centres + halves], -1).view(-1, 4) * extent)
    return anchors
