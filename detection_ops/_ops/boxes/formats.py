"""The ways to write a box as numbers, and to measure the overlap of two."""

from __future__ import annotations

import torch
from torch import Tensor

UPRIGHT_FORMATS = ("xyxy", "xywh", "cxcywh")
ROTATED_FORMATS = ("cxcywhr", "xywhr", "xyxyxyxy", "cxcywha")
# In the order of BoxFormat in csrc/core/box_format.h.
FORMATS = UPRIGHT_FORMATS + ROTATED_FORMATS
# In the order of Metric in csrc/core/boxes/overlap.h.
METRICS = ("iou", "ios", "diou")


def field_count(box_format: str) -> int:
    """How many numbers a box takes."""
    if box_format == "xyxyxyxy":
        return 8
    return 4 if box_format in ("xyxy", "xywh", "cxcywh") else 5


def widened(boxes: Tensor) -> Tensor:
    """The boxes in the type that the kernels compute in."""
    narrow = boxes.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return boxes.to(torch.float32 if narrow else torch.float64)


def corners(boxes: Tensor, box_format: str) -> Tensor:
    """The kernels' conversion to xyxy, in operations that have derivatives."""
    if box_format == "xyxy":
        return boxes
    place, size = widened(boxes).split(2, -1)
    if box_format == "xywh":
        return torch.cat([place, place + size], -1)
    return torch.cat([place - size / 2, place + size / 2], -1)


def area(boxes: Tensor) -> Tensor:
    """Of xyxy boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
