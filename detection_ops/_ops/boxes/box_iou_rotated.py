"""The op behind `box_iou` for rotated boxes, and its fused backward pass."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor

from detection_ops._capture.onnx import onnx_form
from detection_ops._ops.boxes.formats import iou_like, iou_type
from detection_ops._ops.boxes.onnx import rotated_refusal
from detection_ops._runtime import arguments as check
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.registry import fake_kernel


@fake_kernel("box_iou_rotated")
def _fake_forward(
    boxes1: Tensor, boxes2: Tensor, metric: int, paired: bool, box_format: int
) -> Tensor:
    check.same_device("box_iou", boxes1, boxes2)
    return iou_like(boxes1, boxes2, paired)


@fake_kernel("box_iou_rotated_backward")
def _fake_backward(
    grad: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    metric: int,
    paired: bool,
    box_format: int,
    by_second: bool,
) -> Tensor:
    check.same_device("box_iou_rotated_backward", grad, boxes1, boxes2)
    boxes = boxes2 if by_second else boxes1
    return boxes.new_empty(boxes.shape, dtype=None if boxes.is_floating_point() else torch.float64)


class _RotatedIou(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arguments: tuple[Any, ...], _placeholder: None, boxes1: Tensor, boxes2: Tensor
    ) -> Any:
        ctx.settings = arguments[2:]
        ctx.save_for_backward(boxes1, boxes2)
        ctx.save_for_forward(boxes1, boxes2)
        return rotated_op.without_autograd(boxes1, boxes2, *ctx.settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        boxes = ctx.saved_tensors
        first, second = (
            _backward_op(grad, *boxes, *ctx.settings, by_second) if wanted else None
            for by_second, wanted in zip((False, True), ctx.needs_input_grad[2:], strict=True)
        )
        return None, None, first, second

    @staticmethod
    def jvp(
        ctx: Any, _arguments: None, _placeholder: None, first: Tensor, second: Tensor
    ) -> Tensor:
        """The paired backward pass of ones is each pair's row of the Jacobian."""
        metric, paired, box_format = ctx.settings
        boxes1, boxes2 = ctx.saved_tensors
        dtype = iou_type(boxes1, boxes2)
        if not paired:
            boxes1, boxes2 = torch.broadcast_tensors(boxes1.unsqueeze(-2), boxes2.unsqueeze(-3))
            first, second = first.unsqueeze(-2), second.unsqueeze(-3)
        pairs = [boxes.flatten(0, -2).double() for boxes in (boxes1, boxes2)]
        ones = pairs[0].new_ones(pairs[0].shape[0])
        by_first, by_second = (
            _backward_op(ones, *pairs, metric, True, box_format, side).view(boxes1.shape)
            for side in (False, True)
        )
        change: Tensor = (by_first * first + by_second * second).sum(-1)
        return change.to(dtype)


def _attached(arguments: tuple[Any, ...], placeholder: Tensor) -> Any:
    """The gradient, in the graph, so that asking for its derivative raises."""
    tensors = [tensor.detach() for tensor in arguments[:3]]
    return _backward_op.without_autograd(*tensors, *arguments[3:]) - placeholder.sum()


rotated_op = Op(
    "box_iou_rotated", _RotatedIou.apply, lambda boxes1, boxes2, *_: ((boxes1, boxes2), ())
)
_backward_op = Op(
    "box_iou_rotated_backward",
    _attached,
    lambda *arguments: ((), arguments[:3]),
    refusal="box_iou has no second derivative for rotated boxes",
)


@onnx_form("box_iou_rotated")
def _onnx_forward(
    boxes1: Tensor, boxes2: Tensor, metric: int, paired: bool, box_format: int
) -> NoReturn:
    raise rotated_refusal("box_iou", box_format)
