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
    masks: Tensor, boxes: Tensor, image_size: Size, *, threshold: float | None = None
) -> Tensor:
    """Stretches each mask over its box in an image of zeros, as `paste_masks_in_image` does.

    Args:
        masks: [N, 1, h, w] or [N, h, w].
        boxes: [N, 4] rows of (x1, y1, x2, y2). They may reach outside the image. One that is not
            finite, or whose corners' pixels are flipped, pastes nothing.
        image_size: (height, width), or the side of a square.
        threshold: if given, the result is whether each pixel is above it.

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
    )
    return images.squeeze(1) if no_channel else images


@fake_kernel("paste_masks")
def _fake_paste_masks(
    masks: Tensor, boxes: Tensor, height: int, width: int, threshold: float | None
) -> Tensor:
    check.same_device("paste_masks", masks, boxes)
    dtype = masks.dtype if threshold is None else torch.bool
    return masks.new_empty(masks.shape[0], 1, height, width, dtype=dtype)


def _transposed(grad: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """The gradient of [N, 1, height, width] masks.

    Pasting is `down.mT @ mask @ across`. The op itself gives those weights: a mask with one row of
    ones, in a box one pixel wide, comes out as that row's weight for each pixel.
    """
    count, _, image_height, image_width = grad.shape
    dtype = torch.promote_types(grad.dtype, torch.float32)
    is_y = torch.arange(4, device=boxes.device) % 2 == 1

    def lines(cells: int, kept: Tensor) -> tuple[Tensor, Tensor]:
        ones = torch.eye(cells, dtype=dtype, device=grad.device).repeat(count, 1)
        return ones, boxes.where(kept, 0).repeat_interleave(cells, 0)

    rows, thin_boxes = lines(height, is_y)
    down = _op(rows[:, None, :, None].expand(-1, -1, -1, width), thin_boxes, image_height, 1, None)
    columns, flat_boxes = lines(width, ~is_y)
    across = _op(columns[:, None, None], flat_boxes, 1, image_width, None)
    down = down.view(count, 1, height, image_height)
    across = across.view(count, 1, width, image_width)
    with torch.autocast(grad.device.type, enabled=False):
        gradient: Tensor = down @ grad.to(dtype) @ across.mT
    return gradient.to(grad.dtype)


class _PasteMasks(torch.autograd.Function):
    """It is linear in the masks. Corners snap to pixels, so the boxes have no derivative."""

    @staticmethod
    def forward(ctx: Any, arguments: Any, _placeholder: None, masks: Tensor) -> Any:
        images = _op.without_autograd(*arguments)
        boxes = arguments[1].detach().clone()  # callers may then move theirs in place
        ctx.save_for_backward(boxes)
        ctx.save_for_forward(boxes)
        ctx.mask_size, ctx.settings = masks.shape[2:], arguments[2:]
        return images

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _transposed(grad, *ctx.saved_tensors, *ctx.mask_size)

    @staticmethod
    def jvp(ctx: Any, _arguments: None, _placeholder: None, tangent: Tensor) -> Any:
        return _op(tangent, *ctx.saved_tensors, *ctx.settings)


def _differentiable(
    masks: Tensor, _boxes: Tensor, _height: int, _width: int, threshold: float | None
) -> tuple[tuple[Tensor, ...], tuple[()]]:
    return (masks,) if threshold is None else (), ()


_op = Op("paste_masks", _PasteMasks.apply, _differentiable)


@onnx_form("paste_masks")
def _onnx_paste_masks(*_arguments: Any) -> NoReturn:
    remedy = "export the small masks, and paste them outside the model"
    raise inexpressible("paste_masks", "pasting", remedy)


@doctor_example("paste_masks", [0.25, 0.5, 0.75, 1])
def _example(device: str) -> Tensor:
    masks = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]], device=device)
    return paste_masks(masks, torch.tensor([[0.0, 0, 1, 1]], device=device), 2)
