"""Pairwise intersection over union."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import onnx_form
from detection_ops._capture.script import script_form, to_choice
from detection_ops._ops.boxes.example_inputs import three_boxes
from detection_ops._ops.boxes.formats import UPRIGHT_FORMATS, area, corners, widened
from detection_ops._ops.boxes.onnx import comparable
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arrays import Array, ndarray, on_arrays
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.refusals import require_dense
from detection_ops._runtime.registry import fake_kernel


@public
def box_iou(boxes1: Array, boxes2: Array, fmt: str = "xyxy") -> Array:
    """The intersection over union of every box in `boxes1` with every box in `boxes2`.

    Args:
        boxes1: [..., N, 4]. Empty, flipped and non-finite boxes have an IoU of 0 with every box.
        boxes2: [..., M, 4]. The leading axes of the two are broadcast.
        fmt: how both are written: "xyxy", "xywh" or "cxcywh".

    Returns:
        [..., N, M], in float64 if either input is, and otherwise in float32.
        NumPy arrays give an array.
    """
    if isinstance(boxes1, ndarray):
        return on_arrays(box_iou, {"boxes1": boxes1, "boxes2": boxes2}, fmt=fmt)
    try:
        check.tensor("box_iou", "boxes1", boxes1)
        check.tensor("box_iou", "boxes2", boxes2)
    except TypeError as error:
        return record_or_raise(error, box_iou, boxes1, boxes2, fmt)
    iou: Tensor
    if (
        check.choice("box_iou", "fmt", fmt, UPRIGHT_FORMATS) == 0
        and boxes1.dim() == boxes2.dim() == 2
    ):
        iou = _op(boxes1, boxes2)
        return iou

    if boxes1.shape == (4,):  # torchvision takes it as one box
        boxes1 = boxes1[None]
    batch = _common_batch(boxes1, boxes2)
    sets = [
        corners(boxes, fmt).expand(*batch, -1, 4).reshape(math.prod(batch), *boxes.shape[-2:])
        for boxes in (boxes1, boxes2)
    ]
    iou = _op(*sets).to(_result_type(boxes1, boxes2))
    return iou.view(*batch, *iou.shape[1:])


def _common_batch(boxes1: Tensor, boxes2: Tensor) -> torch.Size:
    for name, boxes in (("boxes1", boxes1), ("boxes2", boxes2)):
        require_dense("box_iou", name, boxes)
        if boxes.dim() < 2 or boxes.shape[-1] != 4 or boxes.is_complex():
            raise ValueError(
                f"box_iou: {name} must be real and of shape [..., N, 4], "
                f"got {boxes.dtype} {list(boxes.shape)}"
            )
    try:
        return torch.Size(torch.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2]))
    except RuntimeError:
        raise ValueError(
            "box_iou: boxes2 must be broadcastable with the leading axes of boxes1, "
            f"{list(boxes1.shape)}, got {list(boxes2.shape)}"
        ) from None


def _result_type(boxes1: Tensor, boxes2: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (boxes1.dtype, boxes2.dtype) else torch.float32


@fake_kernel("box_iou")
def _fake_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    check.same_device("box_iou", boxes1, boxes2)
    shape = (*boxes1.shape[:-1], boxes2.shape[-2])
    return boxes1.new_empty(shape, dtype=_result_type(boxes1, boxes2))


class _Partials:
    """The partial derivatives of each pair's IoU by the corners, as [..., N, M] planes.

    As in torchvision, boxes with an edge in common share its derivative.
    """

    def __init__(self, boxes1: Tensor, boxes2: Tensor) -> None:
        rows, rows_valid = _valid(boxes1.unsqueeze(-2))
        columns, columns_valid = _valid(boxes2.unsqueeze(-3))
        self._corners = list(zip(rows.unbind(-1), columns.unbind(-1), strict=True))
        x1, y1, x2, y2 = self._corners
        width = torch.minimum(*x2) - torch.maximum(*x1)
        height = torch.minimum(*y2) - torch.maximum(*y1)
        areas = area(rows) + area(columns)
        # The other pairs have no derivative. They are selected out, as 0 * inf would be NaN.
        self.meet = (width > 0) & (height > 0) & rows_valid & columns_valid & areas.isfinite()
        width, height = width.where(self.meet, 0), height.where(self.meet, 0)
        areas = areas.where(self.meet, 1)
        intersection = width * height
        union = areas - intersection

        # The IoU falls by this much for each unit of either box's area.
        self.by_area = intersection / union / union
        by_intersection = areas / union / union
        self._by_side = by_intersection * height, by_intersection * width
        # Of each box's own area, by its corners: [..., N, 1, 4] and [..., 1, M, 4].
        self.area_gradients = _area_gradients(rows), _area_gradients(columns)

    def by_edge(self, corner: int) -> tuple[Tensor, Tensor]:
        """The partial derivative by one edge of the intersection, split between the two boxes."""
        row, column = self._corners[corner]
        half = self._by_side[corner % 2] * (0.5 if corner >= 2 else -0.5)
        shift = half * (column - row if corner >= 2 else row - column).sign()
        return half + shift, half - shift


def _valid(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes, and which can overlap at all. A unit square replaces the others."""
    boxes = widened(boxes)
    size = area(boxes)
    valid = (boxes[..., 2:] > boxes[..., :2]).all(-1) & (size > 0) & size.isfinite()
    unit = torch.arange(4, device=boxes.device) // 2
    return boxes.where(valid[..., None], unit), valid


def _area_gradients(boxes: Tensor) -> Tensor:
    height_and_width = (boxes[..., 2:] - boxes[..., :2]).flip(-1)
    return torch.cat([-height_and_width, height_and_width], -1)


class _BoxIou(torch.autograd.Function):
    """It saves the boxes alone, and works out each pair's derivative when that is asked for."""

    @staticmethod
    def forward(
        ctx: Any, _arguments: Any, _placeholder: None, boxes1: Tensor, boxes2: Tensor
    ) -> Any:
        ctx.save_for_backward(boxes1, boxes2)
        ctx.save_for_forward(boxes1, boxes2)
        return _op.without_autograd(boxes1, boxes2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        partials = _Partials(*ctx.saved_tensors)
        grad = grad.where(partials.meet, 0)
        # Each side that is wanted, with the axis that it sums over.
        axes = {side: -1 - side for side in (0, 1) if ctx.needs_input_grad[2 + side]}
        edges = [
            {side: (grad * parts[side]).sum(axis) for side, axis in axes.items()}
            for parts in map(partials.by_edge, range(4))
        ]
        by_area = grad * partials.by_area
        gradients = {
            side: torch.stack([edge[side] for edge in edges], -1)
            - by_area.sum(axis)[..., None] * partials.area_gradients[side].squeeze(axis - 1)
            for side, axis in axes.items()
        }
        return None, None, gradients.get(0), gradients.get(1)

    @staticmethod
    def jvp(
        ctx: Any, _arguments: None, _placeholder: None, first: Tensor, second: Tensor
    ) -> Tensor:
        partials = _Partials(*ctx.saved_tensors)
        first, second = first.unsqueeze(-2), second.unsqueeze(-3)
        of_first, of_second = partials.area_gradients
        change = -partials.by_area * ((of_first * first).sum(-1) + (of_second * second).sum(-1))
        for corner in range(4):
            of_first, of_second = partials.by_edge(corner)
            change = change + of_first * first[..., corner] + of_second * second[..., corner]
        return change.where(partials.meet, 0).to(_result_type(*ctx.saved_tensors))


_op = Op("box_iou", _BoxIou.apply, lambda *boxes: (boxes, ()))


@onnx_form("box_iou")
def _onnx_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    wide = torch.float64 in (boxes1.dtype, boxes2.dtype)
    rows = comparable(widened(boxes1)).unsqueeze(-2)
    columns = comparable(widened(boxes2)).unsqueeze(-3)
    low = torch.maximum(rows[..., :2], columns[..., :2])
    high = torch.minimum(rows[..., 2:], columns[..., 2:])
    intersection = area(torch.cat([low, torch.maximum(low, high)], -1))
    iou = intersection / (area(rows) + area(columns) - intersection)
    return iou.where(iou > 0, 0).to(torch.float64 if wide else torch.float32)


@script_form(box_iou)
def _script_box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    to_choice("box_iou", "fmt", fmt, ["xyxy", "xywh", "cxcywh"])
    boxes1 = boxes1[None] if boxes1.dim() == 1 else boxes1
    wide = boxes1.dtype == torch.float64 or boxes2.dtype == torch.float64
    batch = list(torch.broadcast_tensors(boxes1[..., :0, :0], boxes2[..., :0, :0])[0].shape[:-2])
    first, second = _one_batch_axis(boxes1, batch, fmt), _one_batch_axis(boxes2, batch, fmt)
    iou = torch.ops.detection_ops.box_iou(first, second)
    return iou.to(torch.float64 if wide else torch.float32).view(batch + list(iou.shape[1:]))


def _one_batch_axis(boxes: Tensor, batch: list[int], fmt: str) -> Tensor:
    return corners(boxes, fmt).expand(batch + list(boxes.shape[-2:])).unsqueeze(0).flatten(0, -3)


@doctor_example("box_iou", [1, 0.75, 0])
def _example(device: str) -> Tensor:
    boxes, _ = three_boxes(device)
    return box_iou(boxes[:1], boxes)
