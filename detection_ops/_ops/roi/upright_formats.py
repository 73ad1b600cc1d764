"""The upright formats other than xyxy, which the ROI kernels do not read themselves."""

from __future__ import annotations

import torch

from detection_ops._ops.boxes.formats import require_table, xyxy_or_rotated
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Boxes


def as_xyxy(op: str, boxes: Boxes, fmt: str) -> Boxes:
    """In float64, as the kernels' geometry is."""
    tensors, per_image = check.boxes(op, boxes)
    if per_image:
        for i, own in enumerate(tensors):
            require_table(op, f"boxes[{i}]", own, "L", 4, fmt)
        return [xyxy_or_rotated(own.double(), fmt) for own in tensors]
    require_table(op, "boxes", tensors[0], "K", 5, fmt)
    rows = tensors[0].double()
    return torch.cat([rows[:, :1], xyxy_or_rotated(rows[:, 1:], fmt)], 1)
