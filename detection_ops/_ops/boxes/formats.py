"""The ways to write a box as numbers, and to measure the overlap of two."""

from __future__ import annotations

import torch
from torch import Tensor

from detection_ops._capture.script import to_choice
from detection_ops._runtime import arguments as check
from detection_ops._runtime.refusals import require_dense

UPRIGHT_FORMATS = ("xyxy", "xywh", "cxcywh")
ROTATED_FORMATS = ("cxcywhr", "xywhr", "xyxyxyxy", "cxcywha")
# In the order of BoxFormat in csrc/core/box_format.h.
FORMATS = UPRIGHT_FORMATS + ROTATED_FORMATS
# In the order of Metric in csrc/core/boxes/metric.h.
METRICS = ("iou", "ios", "diou", "probiou", "iof")
NMS_METRICS = METRICS[:4]
MERGE_METRICS = METRICS[:3]


def script_format(op: str, fmt: str) -> int:
    """The place in FORMATS, which TorchScript cannot read."""
    formats = ["xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy", "cxcywha"]
    return to_choice(op, "fmt", fmt, formats)


def field_count(box_format: str) -> int:
    """How many numbers a box takes."""
    if box_format == "xyxyxyxy":
        return 8
    return 4 if box_format in ("xyxy", "xywh", "cxcywh") else 5


def widened(boxes: Tensor) -> Tensor:
    """The boxes in the type that the kernels compute in."""
    narrow = boxes.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return boxes.to(torch.float32 if narrow else torch.float64)


def needs_conversion(fmt: str) -> bool:
    """Most kernels read only xyxy and the rotated formats."""
    return fmt in ("xywh", "cxcywh")


def xyxy_or_rotated(boxes: Tensor, fmt: str) -> Tensor:
    """The kernels' conversion of upright boxes to xyxy, with derivatives."""
    if not needs_conversion(fmt):
        return boxes
    place, size = widened(boxes).split(2, -1)
    if fmt == "xywh":
        return torch.cat([place, place + size], -1)
    return torch.cat([place - size / 2, place + size / 2], -1)


def require_table(op: str, name: str, boxes: Tensor, rows: str, columns: int, fmt: str) -> None:
    """The op's own checks, for boxes that are converted before it sees them."""
    require_dense(op, name, boxes)
    if boxes.dim() != 2 or boxes.shape[1] != columns:
        raise ValueError(
            f"{op}: {name} must be of shape [{rows}, {columns}] in the format '{fmt}', "
            f"got {list(boxes.shape)}"
        )
    if boxes.is_complex():
        raise ValueError(
            f"{op}: {name} must be of a floating-point or integer dtype, got {boxes.dtype}"
        )


def nms_boxes(op: str, boxes: Tensor, fmt: str) -> tuple[Tensor, int]:
    """The `boxes` and `box_format` that the ops of NMS take."""
    box_format = check.choice(op, "fmt", fmt, FORMATS)
    if not needs_conversion(fmt):
        return boxes, box_format
    if check.tensor(op, "boxes", boxes).dim() == 1 and boxes.numel() == 0:
        return boxes, 0
    require_table(op, "boxes", boxes, "N", 4, fmt)
    return xyxy_or_rotated(boxes, fmt), 0


def iou_like(boxes1: Tensor, boxes2: Tensor, paired: bool) -> Tensor:
    """An empty result of `box_iou`."""
    shape = boxes1.shape[:-1] if paired else (*boxes1.shape[:-1], boxes2.shape[-2])
    return boxes1.new_empty(shape, dtype=iou_type(boxes1, boxes2))


def iou_type(boxes1: Tensor, boxes2: Tensor) -> torch.dtype:
    """That of `box_iou`'s result."""
    wide = boxes1.dtype == torch.float64 or boxes2.dtype == torch.float64
    return torch.float64 if wide else torch.float32


def area(boxes: Tensor) -> Tensor:
    """Of xyxy boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
