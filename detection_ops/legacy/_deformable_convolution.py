"""Deformable convolution, plain and modulated, on the kernels of `deform_conv2d`.

maskrcnn-benchmark, detectron2 and mmcv all have these functions, with one order of arguments.
Results go into the caller's tensors. As in the originals, the gradients of offsets and masks
overwrite theirs and the others add to theirs. `columns`, `ones` and `im2col_step` are unused.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detection_ops._ops.deform import convolution
from detection_ops._runtime.arguments import float32, is_channels_last
from detection_ops._runtime.naming import stored_as
from detection_ops.legacy._checks import Checks, working_dtype

_Pair = tuple[int, int]


class _Settings(NamedTuple):
    """In the order of the modulated functions. The plain ones put each width first."""

    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    groups: int
    deformable_groups: int

    def transposed(self) -> _Settings:
        swapped = (self[i ^ 1] for i in range(8))
        return _Settings._make([*swapped, self.groups, self.deformable_groups])


@stored_as("detection_ops.legacy._deform_conv")
@torch.no_grad()
def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    *settings: int,
) -> int:
    """`settings`: those of `_Settings`, width first, then im2col_step."""
    checks = Checks("deform_conv_forward")
    conv = _Convolution(checks, _parse(checks, settings, 1).transposed(), input, weight, offset)
    conv.forward(output)
    return 1


@stored_as("detection_ops.legacy._deform_conv")
@torch.no_grad()
def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    *settings: int,
) -> int:
    """`settings`: as for `deform_conv_forward`."""
    checks = Checks("deform_conv_backward_input")
    conv = _Convolution(checks, _parse(checks, settings, 1).transposed(), input, weight, offset)
    checks.floats("grad_input", grad_input, input.shape)
    checks.floats("grad_offset", grad_offset, offset.shape)
    gradients = conv.backward(grad_output, "input", "offset")
    grad_input.add_(gradients["input"])
    grad_offset.copy_(gradients["offset"])
    return 1


@stored_as("detection_ops.legacy._deform_conv")
@torch.no_grad()
def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    *settings: Any,
) -> int:
    """`settings`: those of `_Settings`, width first, then the gradient's scale and im2col_step."""
    checks = Checks("deform_conv_backward_parameters")
    weight = grad_weight  # Its gradient depends only on its shape.
    conv = _Convolution(checks, _parse(checks, settings, 2).transposed(), input, weight, offset)
    scale = float32(checks.op, "scale", settings[-2])
    grad_weight.add_(conv.backward(grad_output, "weight")["weight"], alpha=scale)
    return 1


@stored_as("detection_ops.legacy._deform_conv")
@torch.no_grad()
def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    *settings: int,
) -> None:
    """`settings`: those of `_Settings`, then with_bias."""
    checks = Checks("modulated_deform_conv_forward")
    conv = _Convolution(checks, _parse(checks, settings, 1), input, weight, offset, mask)
    if settings[-1]:
        conv.add_bias("bias", bias)
    conv.forward(output)


@stored_as("detection_ops.legacy._deform_conv")
@torch.no_grad()
def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *settings: int,
) -> None:
    """`settings`: as for `modulated_deform_conv_forward`."""
    checks = Checks("modulated_deform_conv_backward")
    conv = _Convolution(checks, _parse(checks, settings, 1), input, weight, offset, mask)
    with_bias = settings[-1]
    if with_bias:
        conv.add_bias("grad_bias", grad_bias)  # Its gradient depends only on its shape.
    checks.floats("grad_input", grad_input, input.shape)
    checks.floats("grad_weight", grad_weight, weight.shape)
    checks.floats("grad_offset", grad_offset, offset.shape)
    checks.floats("grad_mask", grad_mask, mask.shape)
    gradients = conv.backward(grad_output)
    grad_input.add_(gradients["input"])
    grad_weight.add_(gradients["weight"])
    _write_flat(grad_offset, gradients["offset"])
    _write_flat(grad_mask, gradients["mask"])
    if with_bias:
        grad_bias.add_(gradients["bias"])


def _parse(checks: Checks, settings: tuple[int, ...], extra: int) -> _Settings:
    count = len(_Settings._fields)
    if len(settings) != count + extra:
        raise TypeError(
            f"{checks.op}: expected {count + extra} numbers after the tensors, got {len(settings)}"
        )
    return _Settings._make(settings[:count])


class _Convolution:
    """Checked arguments, in the form that the ops take."""

    def __init__(
        self,
        checks: Checks,
        settings: _Settings,
        input: Tensor,
        weight: Tensor,
        offset: Tensor,
        mask: Tensor | None = None,
    ) -> None:
        self._checks = checks
        self._shape = images, _, height, width = _output_shape(checks, settings, input, weight)
        taps = settings.deformable_groups * settings.kernel_h * settings.kernel_w
        if mask is None:
            checks.floats("offset", offset, (images, 2 * taps, height, width))
        else:
            offset = _read_flat(checks, "offset", offset, (images, 2 * taps, height, width))
            mask = _read_flat(checks, "mask", mask, (images, taps, height, width))
        self._dtype = working_dtype(input, weight)
        self._offset = offset = offset.to(self._dtype)
        given = {"input": input, "offset": offset, "weight": weight, "bias": None, "mask": mask}
        # In the ops' order. Results are rounded once, as they go into the caller's tensors.
        self._tensors = {
            name: None if tensor is None else tensor.to(self._dtype)
            for name, tensor in given.items()
        }
        self._geometry = [(settings[i], settings[i + 1]) for i in range(0, 8, 2)]
        self._settings = (*settings[2:8], is_channels_last(input))

    def add_bias(self, name: str, bias: Tensor) -> None:
        self._checks.floats(name, bias, self._shape[1:2])
        self._tensors["bias"] = bias.to(self._dtype)

    def forward(self, output: Tensor) -> None:
        self._checks.floats("output", output, self._shape)
        output.copy_(convolution.forward(*self._tensors.values(), *self._settings))

    def backward(self, grad_output: Tensor, *names: str) -> dict[str, Tensor]:
        """The gradients of the named tensors, or else of all that there are."""
        self._checks.floats("grad_output", grad_output, self._shape)
        wanted = [
            n for n, x in self._tensors.items() if x is not None and (n in names or not names)
        ]
        gradients = convolution.backward(
            grad_output.to(self._dtype),
            *self._tensors.values(),
            *self._settings,
            *(name in wanted for name in self._tensors),
        )
        named = {n: x for n, x in zip(self._tensors, gradients, strict=True) if n in wanted}
        if "offset" in named:
            named["offset"].masked_fill_(at_minus_one(self._offset, *self._geometry), 0)
        return named


def at_minus_one(
    offset: Tensor, kernel: _Pair, stride: _Pair, padding: _Pair, dilation: _Pair
) -> Tensor:
    """Which offsets put their sample at exactly -1, where the originals give them no gradient.

    The op gives them the slope towards the map. A layer starts with zero offsets, so its whole top
    and left padding is there.
    """
    arange = partial(torch.arange, dtype=working_dtype(offset), device=offset.device)
    pairs = offset.unflatten(1, (-1, *kernel, 2))  # [N, G, kernel_h, kernel_w, 2, H, W]
    rows, columns = (
        arange(taps)[:, None] * spacing + arange(pixels) * step - pad
        for taps, spacing, pixels, step, pad in zip(
            kernel, dilation, offset.shape[2:], stride, padding, strict=True
        )
    )
    dy, dx = pairs.unbind(4)
    found = dy + rows[:, None, :, None] == -1, dx + columns[:, None] == -1
    return torch.stack(found, 4).flatten(1, 4)


def _output_shape(
    checks: Checks, settings: _Settings, input: Tensor, weight: Tensor
) -> tuple[int, int, int, int]:
    s = settings
    for name, value in s._asdict().items():
        checks.at_least(0 if name.startswith("pad") else 1, **{name: value})
    checks.floats("input", input, (None,) * 4)
    images, channels, height, width = input.shape
    checks.require(min(input.shape[1:]) > 0, "input", "a map with pixels", list(input.shape))
    for name, count in (("groups", s.groups), ("deformable_groups", s.deformable_groups)):
        checks.require(channels % count == 0, name, f"a divisor of the {channels} channels", count)
    checks.floats("weight", weight, (None, channels // s.groups, s.kernel_h, s.kernel_w))
    filters = len(weight)
    holds = filters > 0 and filters % s.groups == 0
    checks.require(holds, "weight", f"a multiple of {s.groups} filters", filters)
    height = (height + 2 * s.pad_h - s.dilation_h * (s.kernel_h - 1) - 1) // s.stride_h + 1
    width = (width + 2 * s.pad_w - s.dilation_w * (s.kernel_w - 1) - 1) // s.stride_w + 1
    checks.require(min(height, width) > 0, "input", "as large as the kernel", list(input.shape))
    return images, filters, height, width


def _read_flat(checks: Checks, name: str, maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The start of each image's values, as `shape`. GLIP's weights were trained on this reading."""
    checks.floats(name, maps, (*shape[:2], None, None))
    size = math.prod(shape[1:])
    expected = f"at least as large as the output, {list(shape[2:])}"
    checks.require(math.prod(maps.shape[1:]) >= size, name, expected, list(maps.shape[2:]))
    return maps.flatten(1)[:, :size].reshape(shape)


def _write_flat(maps: Tensor, values: Tensor) -> None:
    """The inverse of `_read_flat`. The rest of `maps` stays as it is."""
    flat = maps.flatten(1)  # a copy, in some layouts
    flat[:, : math.prod(values.shape[1:])] = values.flatten(1)
    maps.copy_(flat.view(maps.shape))
