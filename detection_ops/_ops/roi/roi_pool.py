"""ROIPool."""

# No `from __future__ import annotations`: torch.fx cannot pickle a `forward` typed by strings.

from typing import Any

import torch
from torch import Tensor, nn

from detection_ops._capture.func import vmap_over_channels
from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import float64_constant, inexpressible, node, onnx_form
from detection_ops._capture.script import BroadcastingList2, script_form, to_float
from detection_ops._ops.boxes.formats import widened
from detection_ops._ops.roi.common import box_arguments, boxes_to_save
from detection_ops._ops.roi.example_inputs import one_roi
from detection_ops._ops.roi.onnx import decoded_rois, fixed_size, laid_out
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Boxes, Size
from detection_ops._runtime.dispatch import Op, fast_path_op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.fake_maps import empty_maps
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel
from detection_ops._runtime.torch_private import direct_backward, may_use_fast_path


@public
def roi_pool(input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0) -> Tensor:
    """Takes the maximum of `input` over a grid of bins in each box.

    Scaled corners are rounded to pixels, and both are inside the box: 1.5 to 4.4 covers pixels 2, 3
    and 4. Bins round outwards, so two bins there are {2, 3} and {3, 4}. A bin off the map gives 0.

    Args:
        input: [N, C, H, W] feature maps.
        boxes: [K, 5] rows of (image, x1, y1, x2, y2), or a list with an [L, 4] tensor per image.
            Image -1 marks a padding row, which gives zeros.
        output_size: bins per side, or (height, width).
        spatial_scale: multiplies box coordinates to give `input`'s, such as 1 / 16.

    Returns:
        [K, C, height, width], with the dtype and memory format of `input`.
    """
    try:
        return pool_maxima(input, boxes, output_size, spatial_scale)
    except TypeError as error:
        return record_or_raise(error, roi_pool, input, boxes, output_size, spatial_scale)


@public
class RoIPool(nn.Module):
    """`roi_pool` with its settings bound."""

    def __init__(self, output_size: Size, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


def pool_maxima(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float, contiguous: bool = False
) -> Tensor:
    name = "roi_pool"
    pooled: Tensor = _forward(
        check.tensor(name, "input", input),
        *check.output_size(name, output_size),
        not contiguous and check.is_channels_last(input),
        *check.boxes(name, boxes),
        check.real(name, "spatial_scale", spatial_scale),
        False,  # autograd asks for the argmax when it needs it
    )[0]
    return pooled


@fake_kernel("roi_pool")
def _fake_forward(
    input: Tensor,
    height: int,
    width: int,
    channels_last: bool,
    boxes: list[Tensor],
    per_image: bool,
    spatial_scale: float,
    with_argmax: bool,
) -> tuple[Tensor, Tensor]:
    check.same_device("roi_pool", input, *boxes)
    count = sum(tensor.shape[0] for tensor in boxes)
    row = (input.shape[1], height, width)
    argmax = empty_maps(input, (count if with_argmax else 0, *row), True, torch.int32)
    return empty_maps(input, (count, *row), channels_last), argmax


@fake_kernel("roi_pool_backward")
def _fake_backward(
    grad: Tensor,
    argmax: Tensor,
    batch_size: int,
    height: int,
    width: int,
    channels_last: bool,
    boxes: list[Tensor],
    per_image: bool,
    spatial_scale: float,
) -> Tensor:
    check.same_device("roi_pool_backward", grad, argmax, *boxes)
    return empty_maps(grad, (batch_size, grad.shape[1], height, width), channels_last)


def _at_argmax(maps: Tensor, argmax: Tensor, boxes: list[Tensor], per_image: bool) -> Tensor:
    """Each bin's winning pixel in `maps`, or 0. Only higher and forward derivatives need this."""
    if argmax.numel() == 0 or maps.numel() == 0:
        return maps.new_zeros(argmax.shape)
    if per_image:
        images = torch.cat([argmax.new_full(b.shape[:1], i) for i, b in enumerate(boxes)])
    else:
        images = boxes[0].detach()[:, 0]
    images = images.long().clamp(0, maps.shape[0] - 1)[:, None, None, None]
    channels = torch.arange(maps.shape[1], device=maps.device)[:, None, None]
    pixels = argmax.long().clamp(0, maps.shape[2] * maps.shape[3] - 1)
    return maps.flatten(2)[images, channels, pixels].where(pixels == argmax, 0)


def _save_choices(
    ctx: Any, argmax: Tensor, boxes: list[Tensor], per_image: bool, scale: float
) -> None:
    ctx.per_image, ctx.scale = per_image, scale
    boxes = boxes_to_save(boxes, per_image)
    ctx.save_for_backward(argmax, *boxes)
    ctx.save_for_forward(argmax, *boxes)


def _gather(ctx: Any, maps: Tensor) -> Tensor:
    argmax, *boxes = ctx.saved_tensors
    return _at_argmax(maps, argmax, boxes, ctx.per_image)


def _scatter(ctx: Any, bins: Tensor) -> Any:
    saved = ctx.saved_tensors
    if not ctx.per_image and may_use_fast_path(bins, *saved):
        return _backward_one(bins, *saved, ctx.scale, *ctx.maps)
    argmax, *boxes = saved
    return _backward(bins, argmax, *ctx.maps, boxes, ctx.per_image, ctx.scale)


@direct_backward
class _RoIPoolFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Any, boxes: Tensor | None, input: Tensor) -> Any:
        *settings, with_argmax = arguments
        pooled, argmax = _forward.without_autograd(*settings, True)
        ctx.maps = (input.shape[0], *input.shape[2:], check.is_channels_last(input))
        _save_choices(ctx, argmax, *settings[4:])
        ctx.dtype = input.dtype
        ctx.set_materialize_grads(False)  # or backward would fill an argmax's worth of zeros
        if not with_argmax:
            argmax = empty_maps(argmax, (0, *argmax.shape[1:]), channels_last=True)
        ctx.mark_non_differentiable(argmax)
        return pooled, argmax

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _argmax: None) -> Any:
        return None, None, None if grad is None else _scatter(ctx, grad)

    @staticmethod
    def jvp(ctx: Any, _arguments: None, _boxes: None, tangent: Tensor | None) -> Any:
        if tangent is None:  # only the boxes have one
            argmax = ctx.saved_tensors[0]
            return torch.zeros_like(argmax, dtype=ctx.dtype), None
        return _gather(ctx, tangent), None


class _RoIPoolBackwardFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Any, boxes: Tensor | None, grad: Tensor) -> Any:
        ctx.maps = arguments[2:6]
        _save_choices(ctx, arguments[1], *arguments[6:])
        return _backward.without_autograd(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, _gather(ctx, grad)

    @staticmethod
    def jvp(ctx: Any, _arguments: None, _boxes: None, tangent: Tensor) -> Any:
        return _scatter(ctx, tangent)


_forward = Op("roi_pool", _RoIPoolFunction.apply, lambda *given: (given[:1], given[4]))
_backward = Op(
    "roi_pool_backward", _RoIPoolBackwardFunction.apply, lambda *given: (given[:1], given[6])
)
vmap_over_channels("roi_pool")
vmap_over_channels("roi_pool_backward", leading=2)


def _backward_one_public_form(
    grad: Tensor,
    argmax: Tensor,
    boxes: Tensor,
    scale: float,
    images: int,
    height: int,
    width: int,
    layout: bool,
) -> Any:
    return _backward(grad, argmax, images, height, width, layout, [boxes], False, scale)


def _forward_one_public_form(
    input: Tensor, boxes: Tensor, height: int, width: int, scale: float
) -> Any:
    return _forward(input, height, width, False, [boxes], False, scale, True)


fast_path_op("_roi_pool_one", _forward_one_public_form)  # for `_C.roi_pool_forward`
_backward_one = fast_path_op("_roi_pool_one_backward", _backward_one_public_form)


@onnx_form("roi_pool")
def _onnx_roi_pool(
    input: Tensor,
    height: int,
    width: int,
    channels_last: bool,
    boxes: list[Tensor],
    per_image: bool,
    spatial_scale: float,
    with_argmax: bool,
) -> tuple[Tensor, Tensor]:
    """MaxRoiPool's bin edges are floats, which can gain a pixel. So each bin is its own ROI."""
    if with_argmax:
        raise inexpressible("roi_pool", "the argmax", "call detection_ops.roi_pool")
    height, width = fixed_size("roi_pool", height, width)
    rois = decoded_rois(boxes, per_image, input)
    scaled = (rois.corners * float64_constant(spatial_scale, input)).clamp(-(2.0**46), 2.0**46)
    x1, y1, x2, y2 = ((2 * scaled).long() - scaled.long()).unbind(1)  # halves round away from 0
    top, bottom = (edge[:, :, None] for edge in _bin_edges(y1, y2, height, input.shape[2]))
    left, right = (edge[:, None, :] for edge in _bin_edges(x1, x2, width, input.shape[3]))
    columns = [rois.images[:, None, None], left, top, right, bottom]
    windows = torch.stack([column.expand(-1, height, width) for column in columns], -1)
    maxima = _max_roi_pool_node(widened(input), windows.flatten(0, 2))
    pooled = maxima.view(windows.shape[0], height, width, input.shape[1]).permute(0, 3, 1, 2)
    no_argmax = input.new_zeros(0, *pooled.shape[1:], dtype=torch.int32)
    return laid_out(rois.filled(pooled), input, channels_last), no_argmax


def _bin_edges(start: Tensor, end: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    """Each bin's first and last pixel, as [K, bins]. Those off the map stay just off it."""
    extent = (end - start + 1).clamp(min=1)[:, None]
    steps = torch.arange(bins, device=start.device) * extent
    first, last = steps // bins, (steps + extent - 1) // bins
    return (start[:, None] + first).clamp(-1, size), (start[:, None] + last).clamp(-1, size)


def _max_roi_pool_node(maps: Tensor, windows: Tensor) -> Tensor:
    """[K, C] maxima, in rows of (image, left, top, right, bottom) that name pixels inclusively."""
    return node(
        "MaxRoiPool",
        [maps, windows.to(maps.dtype)],
        {"pooled_shape": [1, 1]},
        dtype=maps.dtype,
        shape=[windows.shape[0], maps.shape[1], 1, 1],
    ).flatten(1)


@script_form(roi_pool)
def _script_roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: int | float = 1.0,
) -> Tensor:
    height, width = output_size
    box_list, per_image = box_arguments(boxes)
    layout, scale = check.is_channels_last(input), to_float(spatial_scale)
    return torch.ops.detection_ops.roi_pool(
        input, height, width, layout, box_list, per_image, scale, False
    )[0]


@doctor_example("roi_pool", [4])
def _example(device: str) -> Tensor:
    return roi_pool(*one_roi(device), 1)


@doctor_example("roi_pool backward", [0, 0, 0, 1])
def _backward_example(device: str) -> Tensor:
    maps, rois = one_roi(device)
    return torch.autograd.grad(roi_pool(maps, rois, 1).sum(), maps)[0]
