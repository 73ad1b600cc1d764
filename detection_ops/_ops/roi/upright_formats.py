"""The upright formats other than xyxy, which the ROI kernels do not read themselves."""

from __future__ import annotations

import torch
from torch import Tensor

from detection_ops._ops.boxes.formats import corners
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Boxes


def as_xyxy(op: str, boxes: Boxes, fmt: str) -> Boxes:
    """In float64, as the kernels' geometry is."""
    tensors, per_image = check.boxes(op, boxes)
    if per_image:
        return [
            corners(_widened(op, f"boxes[{i}]", own, "L", 4, fmt), fmt)
            for i, own in enumerate(tensors)
        ]
    rows = _widened(op, "boxes", tensors[0], "K", 5, fmt)
    return torch.cat([rows[:, :1], corners(rows[:, 1:], fmt)], 1)


def _widened(op: str, name: str, boxes: Tensor, rows: str, columns: int, fmt: str) -> Tensor:
    if boxes.dim() != 2 or boxes.shape[1] != columns:
        raise ValueError(
            f"{op}: {name} must be of shape [{rows}, {columns}] in the format '{fmt}', "
            f"got {list(boxes.shape)}"
        )
    if boxes.is_complex():
        raise ValueError(
            f"{op}: {name} must be of a floating-point or integer dtype, got {boxes.dtype}"
        )
    return boxes.double()
