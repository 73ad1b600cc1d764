"""Deformable convolution, plain and modulated."""

# No `from __future__ import annotations`: torch.fx cannot pickle a `forward` typed by strings.

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from detection_ops._capture.func import vmap_over_images
from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import onnx_form
from detection_ops._capture.script import script_form
from detection_ops._ops.deform.derivatives import differentiable_pair
from detection_ops._ops.deform.onnx import check_size, sample
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Size
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.fake_maps import empty_maps
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel
from detection_ops._torchvision import derive_from_torchvisions

_OP = "deform_conv2d"
_CAST_BY_AUTOCAST = torch.float32, torch.float16, torch.bfloat16


@public
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = (1, 1),
    padding: Size = (0, 0),
    dilation: Size = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps are moved (Dai et al., 2017) and scaled (Zhu et al., 2019).

    A tap is a bilinear sample, in which pixels outside the map count as zeros. Both kinds of groups
    follow from the shapes.

    Args:
        input: [N, C, H, W]. Under autocast it is first cast to the low precision.
        offset: [N, 2 * offset_groups * kh * kw, out_h, out_w]: each tap's (dy, dx), in pixels.
        weight: [O, C / groups, kh, kw].
        bias: [O].
        stride: as in `conv2d`: an integer, or (height, width).
        padding: likewise.
        dilation: likewise.
        mask: [N, offset_groups * kh * kw, out_h, out_w]: each tap's factor, used as given.

    Returns:
        [N, O, out_h, out_w], with the dtype and memory format of `input`.
    """
    try:
        check.tensor(_OP, "input", input)
        check.tensor(_OP, "offset", offset)
        check.tensor(_OP, "weight", weight)
        if bias is not None:
            check.tensor(_OP, "bias", bias)
        if mask is not None:
            check.tensor(_OP, "mask", mask)
        geometry = (
            *check.output_size(_OP, stride, "stride"),
            *check.output_size(_OP, padding, "padding"),
            *check.output_size(_OP, dilation, "dilation"),
        )
    except TypeError as error:
        return record_or_raise(
            error, deform_conv2d, input, offset, weight, bias, stride, padding, dilation, mask
        )
    layout = check.is_channels_last(input)
    output: Tensor = forward(_autocast(input), offset, weight, bias, mask, *geometry, layout)
    return output


def _autocast(input: Tensor) -> Tensor:
    """The op converts the weight and bias as it packs them, and never rounds offsets or masks."""
    device = "cuda" if input.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and input.dtype in _CAST_BY_AUTOCAST:
        return input.to(torch.get_autocast_dtype(device))
    return input


@public
class DeformConv2d(nn.Module):
    """`deform_conv2d` with its weight and bias, which start as `nn.Conv2d`'s do.

    Where torchvision is installed, this is a subclass of its class.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        name = "DeformConv2d"
        if not torch.compiler.is_compiling():
            derive_from_torchvisions(DeformConv2d)
        # Skips torchvision's, which would draw weights too, but not a subclass's other bases.
        last: Any = DeformConv2d.__mro__[-3]  # before nn.Module and object
        super(last, self).__init__()
        if check.integer(name, "groups", groups) < 1:
            raise ValueError(f"{name}: groups must be at least 1, got {groups}")
        for side, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if check.integer(name, side, channels) % groups != 0:
                raise ValueError(
                    f"{name}: {side} must be divisible by groups, {groups}, got {channels}"
                )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = check.output_size(name, kernel_size, "kernel_size")
        self.stride = check.output_size(name, stride, "stride")
        self.padding = check.output_size(name, padding, "padding")
        self.dilation = check.output_size(name, dilation, "dilation")
        self.groups = groups
        shape = out_channels, in_channels // groups, *self.kernel_size
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        derive_from_torchvisions(DeformConv2d)

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )

    def extra_repr(self) -> str:
        text = f"{self.in_channels}, {self.out_channels}"
        text += f", kernel_size={self.kernel_size}, stride={self.stride}"
        for name, default in (("padding", (0, 0)), ("dilation", (1, 1)), ("groups", 1)):
            if getattr(self, name) != default:
                text += f", {name}={getattr(self, name)}"
        return text + (", bias=False" if self.bias is None else "")


@script_form(deform_conv2d)
def _script_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (0, 0),
    dilation: tuple[int, int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    stride_h, stride_w = stride
    padding_h, padding_w = padding
    dilation_h, dilation_w = dilation
    return torch.ops.detection_ops.deform_conv2d(
        input,
        offset,
        weight,
        bias,
        mask,
        stride_h,
        stride_w,
        padding_h,
        padding_w,
        dilation_h,
        dilation_w,
        check.is_channels_last(input),
    )


@fake_kernel("deform_conv2d")
def _fake_forward(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride_h: int,
    stride_w: int,
    padding_h: int,
    padding_w: int,
    dilation_h: int,
    dilation_w: int,
    channels_last: bool,
) -> Tensor:
    check.same_device(_OP, input, offset, weight, bias, mask)
    return empty_maps(input, (input.shape[0], weight.shape[0], *offset.shape[2:]), channels_last)


@fake_kernel("deform_conv2d_backward")
def _fake_backward(
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride_h: int,
    stride_w: int,
    padding_h: int,
    padding_w: int,
    dilation_h: int,
    dilation_w: int,
    channels_last: bool,
    by_input: bool,
    by_offset: bool,
    by_weight: bool,
    by_bias: bool,
    by_mask: bool,
) -> tuple[Tensor, ...]:
    inputs = input, offset, weight, bias, mask
    check.same_device("deform_conv2d_backward", *inputs, grad)
    wanted = by_input, by_offset, by_weight, by_bias, by_mask
    return tuple(
        empty_maps(x, x.shape, channels_last) if each and x is not None else input.new_empty(0)
        for x, each in zip(inputs, wanted, strict=True)
    )


def _tangent_terms(
    arguments: list[Any],
    of_input: Tensor | None,
    of_offset: Tensor | None,
    of_weight: Tensor | None,
    of_bias: Tensor | None,
    of_mask: Tensor | None,
) -> Iterator[Tensor]:
    """The op is linear in each input but the offsets, and in an offset between two pixels."""
    input, offset, weight, _, mask, *settings = arguments

    def convolve(input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None) -> Any:
        return forward(input, offset, weight, None, mask, *settings)

    if of_input is not None:
        yield convolve(of_input.to(input.dtype), offset, weight, mask)
    if of_weight is not None:
        yield convolve(input, offset, of_weight, mask)
    if of_mask is not None:
        yield convolve(input, offset, weight, of_mask)
    if of_offset is not None:
        offset, of_offset = offset.to(input.dtype), of_offset.to(input.dtype)
        axes = torch.arange(offset.shape[1], device=offset.device)[:, None, None] % 2
        for axis in range(2):
            slope = of_offset[:, axis::2] if mask is None else of_offset[:, axis::2] * mask
            yield convolve(input, offset.where(axes != axis, offset.floor() + 1), weight, slope)
            yield convolve(input, offset.where(axes != axis, offset.floor()), weight, -slope)
    if of_bias is not None:
        zeros = empty_maps(
            input, (input.shape[0], weight.shape[0], *offset.shape[2:]), settings[-1]
        )
        yield zeros.zero_() + of_bias[:, None, None]


forward, backward = differentiable_pair(_OP, (0, 1, 2, 3, 4), (0, 1, 2, 3, 4), _tangent_terms)
vmap_over_images("deform_conv2d", (0, 1, 4))
vmap_over_images("deform_conv2d_backward", ())  # the weight's gradient is a sum over images


@onnx_form("deform_conv2d")
def _onnx_convolution(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride_h: int,
    stride_w: int,
    padding_h: int,
    padding_w: int,
    dilation_h: int,
    dilation_w: int,
    channels_last: bool,
) -> Tensor:
    """GridSample and a pointwise Conv, which more runtimes have than DeformConv."""
    images, channels, height, width = input.shape
    filters, group_channels, kernel_h, kernel_w = weight.shape
    out_h, out_w = offset.shape[2:]
    room_h = height + 2 * padding_h - dilation_h * (kernel_h - 1) - 1
    room_w = width + 2 * padding_w - dilation_w * (kernel_w - 1) - 1
    check_size(_OP, "the height of offset", out_h, room_h // stride_h + 1)
    check_size(_OP, "the width of offset", out_w, room_w // stride_w + 1)
    taps, wide = kernel_h * kernel_w, torch.promote_types(input.dtype, torch.float32)
    offset_groups = offset.shape[1] // (2 * taps)
    # Offset groups join the batch, and a tap's samples lie below those of the tap before.
    batch = images * offset_groups
    dy, dx = offset.to(wide).reshape(batch, taps, 2, out_h, out_w).unbind(2)

    def steps(count: int, step: int) -> Tensor:
        return (torch.arange(count, device=input.device) * step).to(wide)

    tap_y = steps(kernel_h, dilation_h)[:, None].expand(-1, kernel_w).reshape(taps, 1, 1)
    tap_x = steps(kernel_w, dilation_w).expand(kernel_h, -1).reshape(taps, 1, 1)
    y = (tap_y + steps(out_h, stride_h)[:, None] + (0.5 - padding_h) + dy) / height
    x = (tap_x + steps(out_w, stride_w) + (0.5 - padding_w) + dx) / width
    factors = torch.ones_like(x) if mask is None else mask.to(wide)
    samples = sample(
        input.to(wide).reshape(batch, channels // offset_groups, height, width),
        torch.stack([x, y], -1).reshape(batch, taps * out_h, out_w, 2),
        factors.reshape(batch, taps * out_h, out_w),
    )
    output = torch.conv2d(
        samples.reshape(images, channels * taps, out_h, out_w).to(input.dtype),
        weight.reshape(filters, group_channels * taps, 1, 1).to(input.dtype),
        None if bias is None else bias.to(input.dtype),
        groups=channels // group_channels,
    )
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return output.contiguous(memory_format=layout)


def _example_inputs(device: str) -> tuple[Tensor, Tensor, Tensor]:
    """One tap, moved to the centre of a 2 x 2 map."""
    maps = torch.arange(1.0, 5, device=device).view(1, 1, 2, 2).requires_grad_()
    return maps, torch.full((1, 2, 1, 1), 0.5, device=device), torch.ones(1, 1, 1, 1, device=device)


@doctor_example("deform_conv2d", [2.5])
def _example(device: str) -> Tensor:
    return deform_conv2d(*_example_inputs(device), stride=2)


@doctor_example("deform_conv2d backward", [0.25] * 4)
def _backward_example(device: str) -> Tensor:
    inputs = _example_inputs(device)
    return torch.autograd.grad(deform_conv2d(*inputs, stride=2).sum(), inputs[0])[0]
