"""Pasting masks into their boxes."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor

from detection_ops._capture.onnx import inexpressible, onnx_form
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Size
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel


@public
def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: Size,
    *,
    threshold: float | None = None,
    aligned: bool = False,
) -> Tensor:
    """Stretches each mask over its box in an image of zeros, as `paste_masks_in_image` does.

    Args:
        masks: [N, 1, h, w] or [N, h, w].
        boxes: [N, 4] rows of (x1, y1, x2, y2). They may reach outside the image. One that is not
            finite, or that is flipped, pastes nothing.
        image_size: (height, width), or the side of a square.
        threshold: if given, the result is whether each pixel is above it.
        aligned: detectron2's and MMDetection's rule, in place of torchvision's. The corners are
            not snapped to pixels, and the box does not grow.

    Returns:
        [N, 1, height, width] or [N, height, width], in the dtype of `masks` or as booleans.
    """
    op = "paste_masks"
    no_channel = check.tensor(op, "masks", masks).dim() == 3
    images: Tensor = _op(
        masks.unsqueeze(1) if no_channel else masks,
        check.tensor(op, "boxes", boxes),
        *check.output_size(op, image_size, "image_size"),
        None if threshold is None else check.real(op, "threshold", threshold),
        check.flag(op, "aligned", aligned),
    )
    return images.squeeze(1) if no_channel else images


@fake_kernel("paste_masks")
def _fake_paste_masks(
    masks: Tensor,
    boxes: Tensor,
    height: int,
    width: int,
    threshold: float | None,
    aligned: bool = False,
) -> Tensor:
    check.same_device("paste_masks", masks, boxes)
    dtype = masks.dtype if threshold is None else torch.bool
    return masks.new_empty(masks.shape[0], 1, height, width, dtype=dtype)


@fake_kernel("paste_masks_backward")
def _fake_backward(grad: Tensor, boxes: Tensor, height: int, width: int, aligned: bool) -> Tensor:
    check.same_device("paste_masks_backward", grad, boxes)
    return grad.new_empty(grad.shape[0], 1, height, width)


# Pasting is linear in the masks and its backward op is the transpose, so each op is the other's
# derivative. The boxes are constants.


def _save(ctx: Any, boxes: Tensor, mask_size: Any, image_size: Any, aligned: bool) -> None:
    boxes = boxes.detach().clone()  # callers may then move theirs in place
    ctx.save_for_backward(boxes)
    ctx.save_for_forward(boxes)
    ctx.mask_size, ctx.image_size, ctx.aligned = mask_size, image_size, aligned


def _paste(ctx: Any, masks: Tensor) -> Any:
    return _op(masks, *ctx.saved_tensors, *ctx.image_size, None, ctx.aligned)


def _transposed(ctx: Any, images: Tensor) -> Any:
    return _backward(images, *ctx.saved_tensors, *ctx.mask_size, ctx.aligned)


class _PasteMasks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Any, _placeholder: None, masks: Tensor) -> Any:
        images = _op.without_autograd(*arguments)
        # The dispatcher leaves out an argument that has its default.
        _save(ctx, arguments[1], masks.shape[2:], arguments[2:4], any(arguments[5:]))
        return images

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, _transposed(ctx, grad)

    @staticmethod
    def jvp(ctx: Any, _arguments: None, _placeholder: None, tangent: Tensor) -> Any:
        return _paste(ctx, tangent)


class _PasteMasksBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Any, _placeholder: None, grad: Tensor) -> Any:
        gradient = _backward.without_autograd(*arguments)
        _save(ctx, arguments[1], arguments[2:4], grad.shape[2:], arguments[4])
        return gradient

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, _paste(ctx, grad)

    @staticmethod
    def jvp(ctx: Any, _arguments: None, _placeholder: None, tangent: Tensor) -> Any:
        return _transposed(ctx, tangent)


def _differentiable(masks: Tensor, *others: Any) -> tuple[tuple[Tensor, ...], tuple[()]]:
    threshold = others[3]
    return (masks,) if threshold is None else (), ()


_op = Op("paste_masks", _PasteMasks.apply, _differentiable)
_backward = Op("paste_masks_backward", _PasteMasksBackward.apply, lambda grad, *_: ((grad,), ()))


@onnx_form("paste_masks")
def _onnx_paste_masks(*_arguments: Any) -> NoReturn:
    remedy = "export the small masks, and paste them outside the model"
    raise inexpressible("paste_masks", "pasting", remedy)


@doctor_example("paste_masks", [0.25, 0.5, 0.75, 1])
def _example(device: str) -> Tensor:
    masks = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]], device=device)
    return paste_masks(masks, torch.tensor([[0.0, 0, 1, 1]], device=device), 2)
