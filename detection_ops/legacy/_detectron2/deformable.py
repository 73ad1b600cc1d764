"""detectron2's deformable layers on the CPU, where its Python raises before it reaches `_C`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType

from torch import Tensor

from detection_ops._ops.deform.convolution import deform_conv2d
from detection_ops._runtime.arguments import Size, output_size
from detection_ops.legacy._checks import Checks
from detection_ops.legacy._deformable_convolution import at_minus_one
from detection_ops.legacy._import_order import after_import


def convolution_on_the_cpu() -> Iterator[str]:
    after_import("detectron2.layers.deform_conv", _patch)
    yield "deformable convolution on the CPU"


def _patch(module: ModuleType) -> None:
    """The layers look these two up at each call."""
    names = vars(module)
    for name, ours in (("deform_conv", _plain), ("modulated_deform_conv", _modulated)):
        names[name] = _by_device(names[name], ours)


def _by_device(
    on_cuda: Callable[..., Tensor], on_cpu: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    def convolve(input: Tensor, *arguments: object) -> Tensor:
        return (on_cuda if input.is_cuda else on_cpu)(input, *arguments)

    return convolve


def _plain(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 64,
) -> Tensor:
    checks = Checks("deform_conv")
    _check_groups(checks, input, offset, weight, groups, deformable_groups)
    offset = _as_on_cuda(checks, offset, weight, stride=stride, padding=padding, dilation=dilation)
    return deform_conv2d(input, offset, weight, None, stride, padding, dilation)


def _modulated(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    checks = Checks("modulated_deform_conv")
    _check_groups(checks, input, offset, weight, groups, deformable_groups)
    offset = _as_on_cuda(checks, offset, weight, stride=stride, padding=padding, dilation=dilation)
    return deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


def _as_on_cuda(checks: Checks, offset: Tensor, weight: Tensor, **sizes: Size) -> Tensor:
    """`offset`, but with no gradient where `_C` gives it none."""
    if not offset.requires_grad:
        return offset
    pairs = (output_size(checks.op, size, name) for name, size in sizes.items())
    constant = offset.detach()
    return constant.where(at_minus_one(constant, (weight.size(2), weight.size(3)), *pairs), offset)


def _check_groups(
    checks: Checks,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    groups: int,
    deformable_groups: int,
) -> None:
    """`deform_conv2d` infers both counts from the shapes, so it would not notice wrong ones."""
    checks.at_least(1, groups=groups, deformable_groups=deformable_groups)
    checks.floats("weight", weight, (None,) * 4)
    _, channels, height, width = weight.shape
    checks.floats("input", input, (None, groups * channels, None, None))
    checks.floats("offset", offset, (None, 2 * deformable_groups * height * width, None, None))
