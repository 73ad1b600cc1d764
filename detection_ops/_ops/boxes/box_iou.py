"""Intersection over union, and the other measures of overlap."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import onnx_form
from detection_ops._capture.script import script_form, to_choice
from detection_ops._ops.boxes.box_iou_rotated import rotated_op
from detection_ops._ops.boxes.example_inputs import three_boxes, three_rotated_boxes
from detection_ops._ops.boxes.formats import (
    FORMATS,
    METRICS,
    ROTATED_FORMATS,
    area,
    field_count,
    iou_like,
    iou_type,
    needs_conversion,
    script_format,
    widened,
    xyxy_or_rotated,
)
from detection_ops._ops.boxes.iou_derivatives import DistancePenalty, Partials
from detection_ops._ops.boxes.onnx import comparable, exceeds
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arrays import Array, ndarray, on_arrays
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.refusals import require_dense
from detection_ops._runtime.registry import fake_kernel


@public
def box_iou(
    boxes1: Array, boxes2: Array, fmt: str = "xyxy", *, metric: str = "iou", paired: bool = False
) -> Array:
    """The intersection over union of every box in `boxes1` with every box in `boxes2`.

    Args:
        boxes1: [..., N, 4], or 5 or 8 numbers for each rotated box. Empty, flipped and non-finite
            boxes have an overlap of 0 with every box.
        boxes2: [..., M, 4], likewise. The leading axes of the two are broadcast.
        fmt: how both are written. Upright: "xyxy", "xywh" or "cxcywh". Rotated, in degrees
            counter-clockwise on screen: "cxcywhr" or "xywhr". In radians clockwise: "cxcywha".
            As corners: "xyxyxyxy".
        metric: "ios" divides the intersection by the smaller area, and "iof" by the first box's.
            "diou" is for upright boxes, and "probiou" for rotated ones.
        paired: compare each row of `boxes1` with the same row of `boxes2` alone.

    Returns:
        [..., N, M], or [..., N] if paired. It is float64 if either input is, and otherwise float32.
        NumPy arrays give an array.
    """
    op = "box_iou"
    if isinstance(boxes1, ndarray):
        arrays = {"boxes1": boxes1, "boxes2": boxes2}
        return on_arrays(box_iou, arrays, fmt=fmt, metric=metric, paired=paired)
    try:
        check.tensor(op, "boxes1", boxes1)
        check.tensor(op, "boxes2", boxes2)
    except TypeError as error:
        return record_or_raise(error, box_iou, boxes1, boxes2, fmt, metric=metric, paired=paired)
    box_format = check.choice(op, "fmt", fmt, FORMATS)
    settings = check.choice(op, "metric", metric, METRICS), check.flag(op, "paired", paired)

    def measure(first: Tensor, second: Tensor) -> Any:
        if fmt in ROTATED_FORMATS:
            return rotated_op(first, second, *settings, box_format)
        return _op(first, second, *settings)

    iou: Tensor
    if boxes1.dim() == boxes2.dim() == 2 and not needs_conversion(fmt):
        iou = measure(boxes1, boxes2)
        return iou

    if boxes1.dim() == 1 and boxes1.shape[0] == field_count(fmt):  # torchvision takes it as one box
        boxes1 = boxes1[None]
    batch = _common_batch(boxes1, boxes2, fmt)
    sets = [
        xyxy_or_rotated(boxes, fmt)
        .expand(*batch, -1, -1)
        .reshape(math.prod(batch), *boxes.shape[-2:])
        for boxes in (boxes1, boxes2)
    ]
    iou = measure(*sets).to(iou_type(boxes1, boxes2))
    return iou.view(*batch, *iou.shape[1:])


def _common_batch(boxes1: Tensor, boxes2: Tensor, fmt: str) -> torch.Size:
    for name, boxes in (("boxes1", boxes1), ("boxes2", boxes2)):
        require_dense("box_iou", name, boxes)
        if boxes.dim() < 2 or boxes.shape[-1] != field_count(fmt) or boxes.is_complex():
            raise ValueError(
                f"box_iou: {name} must be real and of shape [..., N, {field_count(fmt)}] in the "
                f"format '{fmt}', got {boxes.dtype} {list(boxes.shape)}"
            )
    try:
        return torch.Size(torch.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2]))
    except RuntimeError:
        raise ValueError(
            "box_iou: boxes2 must be broadcastable with the leading axes of boxes1, "
            f"{list(boxes1.shape)}, got {list(boxes2.shape)}"
        ) from None


@fake_kernel("box_iou")
def _fake_box_iou(boxes1: Tensor, boxes2: Tensor, metric: int = 0, paired: bool = False) -> Tensor:
    check.same_device("box_iou", boxes1, boxes2)
    return iou_like(boxes1, boxes2, paired)


class _BoxIou(torch.autograd.Function):
    """It saves the boxes alone, and works out each pair's derivative when that is asked for."""

    @staticmethod
    def forward(
        ctx: Any, arguments: tuple[Any, ...], _placeholder: None, boxes1: Tensor, boxes2: Tensor
    ) -> Any:
        metric, paired = _settings(*arguments[2:])
        ctx.metric, ctx.paired = METRICS[metric], paired
        ctx.save_for_backward(boxes1, boxes2)
        ctx.save_for_forward(boxes1, boxes2)
        return _op.without_autograd(boxes1, boxes2, metric, paired)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        boxes1, boxes2 = _as_sets(ctx.paired, *ctx.saved_tensors)
        sides = [side for side in (0, 1) if ctx.needs_input_grad[2 + side]]
        found = Partials(boxes1, boxes2, ctx.metric).vjp(
            grad[..., None, None] if ctx.paired else grad, sides
        )
        if ctx.paired:
            found = {side: gradient.squeeze(-2) for side, gradient in found.items()}
        return None, None, found.get(0), found.get(1)

    @staticmethod
    def jvp(
        ctx: Any, _arguments: None, _placeholder: None, first: Tensor, second: Tensor
    ) -> Tensor:
        boxes1, boxes2, first, second = _as_sets(ctx.paired, *ctx.saved_tensors, first, second)
        change = Partials(boxes1, boxes2, ctx.metric).jvp(first, second)
        return (change[..., 0, 0] if ctx.paired else change).to(iou_type(boxes1, boxes2))


def _settings(metric: int = 0, paired: bool = False) -> tuple[int, bool]:
    """The dispatcher leaves out trailing arguments that have their defaults."""
    return metric, paired


def _as_sets(paired: bool, *boxes: Tensor) -> list[Tensor]:
    """Paired rows are a batch of sets of one."""
    return [rows.unsqueeze(-2) if paired else rows for rows in boxes]


_op = Op("box_iou", _BoxIou.apply, lambda boxes1, boxes2, *_: ((boxes1, boxes2), ()))


@onnx_form("box_iou")
def _onnx_box_iou(boxes1: Tensor, boxes2: Tensor, metric: int = 0, paired: bool = False) -> Tensor:
    name = METRICS[metric]
    if name == "probiou":
        raise ValueError("box_iou: metric='probiou' is for rotated boxes, and fmt is upright")
    rows, columns = comparable(widened(boxes1)), comparable(widened(boxes2))
    if not paired:
        rows, columns = rows.unsqueeze(-2), columns.unsqueeze(-3)
    low = torch.maximum(rows[..., :2], columns[..., :2])
    high = torch.minimum(rows[..., 2:], columns[..., 2:])
    intersection = area(torch.cat([low, torch.maximum(low, high)], -1))
    if name in ("iou", "diou"):
        divisor = area(rows) + area(columns) - intersection
    else:
        divisor = area(rows) if name == "iof" else torch.minimum(area(rows), area(columns))
    ratio = intersection / divisor
    ratio = ratio.where(exceeds(ratio, 0), 0)
    if name == "diou":
        ratio = ratio - DistancePenalty(rows, columns).value
    return ratio.to(iou_type(boxes1, boxes2))


@script_form(box_iou)
def _script_box_iou(
    boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", metric: str = "iou", paired: bool = False
) -> Tensor:
    box_format = script_format("box_iou", fmt)
    choice = to_choice("box_iou", "metric", metric, ["iou", "ios", "diou", "probiou", "iof"])
    boxes1 = boxes1[None] if boxes1.dim() == 1 else boxes1
    batch = list(torch.broadcast_tensors(boxes1[..., :0, :0], boxes2[..., :0, :0])[0].shape[:-2])
    first, second = _one_batch_axis(boxes1, batch, fmt), _one_batch_axis(boxes2, batch, fmt)
    if field_count(fmt) == 4:
        iou = torch.ops.detection_ops.box_iou(first, second, choice, paired)
    else:
        iou = torch.ops.detection_ops.box_iou_rotated(first, second, choice, paired, box_format)
    return iou.to(iou_type(boxes1, boxes2)).view(batch + list(iou.shape[1:]))


def _one_batch_axis(boxes: Tensor, batch: list[int], fmt: str) -> Tensor:
    return (
        xyxy_or_rotated(boxes, fmt)
        .expand(batch + list(boxes.shape[-2:]))
        .unsqueeze(0)
        .flatten(0, -3)
    )


@doctor_example("box_iou", [1, 0.75, 0])
def _example(device: str) -> Tensor:
    boxes, _ = three_boxes(device)
    return box_iou(boxes[:1], boxes)


@doctor_example("box_iou, rotated", [1, 0.75, 0.1429])
def _rotated_example(device: str) -> Tensor:
    boxes, _ = three_rotated_boxes(device)
    return box_iou(boxes[:1], boxes, "cxcywhr")
