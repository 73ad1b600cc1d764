"""Multi-scale deformable attention."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from detection_ops._capture.func import vmap_over_images
from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import onnx_form
from detection_ops._ops.deform.derivatives import differentiable_pair
from detection_ops._ops.deform.onnx import check_size, sample, sample_by_gather
from detection_ops._runtime import arguments as check
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel

_OP = "ms_deform_attn"


@public
def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor | Sequence[Sequence[int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    *,
    points_per_level: Sequence[int] | None = None,
) -> Tensor:
    """Multi-scale deformable attention (Zhu et al., 2021): weighted sums of bilinear samples.

    Args:
        value: [B, S, M, D], for M heads of D channels. S runs over the L levels, row by row.
        spatial_shapes: each level's (height, width), as a list or an [L, 2] integer tensor. A
            tensor on the GPU is not waited for.
        sampling_locations: [B, Q, M, L, P, 2], as (x, y) with 0 and 1 at a level's outer edges.
            Pixels outside it count as zeros.
        attention_weights: [B, Q, M, L, P], used as given.
        points_per_level: how many points each level has, if they differ. The axes L and P are then
            one, with level 0's points first.

    Returns:
        [B, Q, M * D], in the dtype of `value`.
    """
    try:
        check.tensor(_OP, "value", value)
        check.tensor(_OP, "sampling_locations", sampling_locations)
        check.tensor(_OP, "attention_weights", attention_weights)
        if isinstance(spatial_shapes, Tensor):
            on_host = value.is_cpu and spatial_shapes.is_cuda
            table, sizes = spatial_shapes.cpu() if on_host else spatial_shapes, []
        else:
            table, sizes = None, _level_sizes(spatial_shapes)
        points = None if points_per_level is None else _point_counts(points_per_level)
    except TypeError as error:
        inputs = value, spatial_shapes, sampling_locations, attention_weights
        return record_or_raise(error, ms_deform_attn, *inputs, points_per_level=points_per_level)
    output: Tensor = forward(value, table, sizes, sampling_locations, attention_weights, points)
    return output


def _level_sizes(shapes: Any) -> list[int]:
    expected = "a tensor or a list of (height, width)"
    if not isinstance(shapes, (list, tuple)):
        raise check.wrong_type(_OP, "spatial_shapes", expected, shapes)
    sizes: list[Any] = []
    for shape in shapes:
        if not isinstance(shape, (list, tuple)):
            raise check.wrong_type(_OP, "each of spatial_shapes", "a (height, width) pair", shape)
        if len(shape) != 2:
            raise ValueError(f"{_OP}: spatial_shapes must be {expected}, got {shapes}")
        sizes += shape
    return _integers("each size in spatial_shapes", sizes)


def _point_counts(counts: Any) -> list[int]:
    if not isinstance(counts, (list, tuple)):
        raise check.wrong_type(_OP, "points_per_level", "a list of integers", counts)
    return _integers("each of points_per_level", counts)


def _integers(name: str, values: Sequence[Any]) -> list[int]:
    return [check.integer(_OP, name, value) for value in values]


def _check_devices(op: str, value: Tensor, table: Tensor | None, *others: Tensor) -> None:
    check.same_device(op, value, *others, None if table is None or table.is_cpu else table)


@fake_kernel("ms_deform_attn")
def _fake_forward(
    value: Tensor,
    spatial_shapes: Tensor | None,
    level_sizes: list[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: list[int] | None,
) -> Tensor:
    _check_devices(_OP, value, spatial_shapes, sampling_locations, attention_weights)
    batch, _, heads, channels = value.shape
    return value.new_empty(batch, sampling_locations.shape[1], heads * channels)


@fake_kernel("ms_deform_attn_backward")
def _fake_backward(
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Tensor | None,
    level_sizes: list[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: list[int] | None,
    by_value: bool,
    by_locations: bool,
    by_weights: bool,
) -> tuple[Tensor, ...]:
    points = sampling_locations, attention_weights
    _check_devices("ms_deform_attn_backward", value, spatial_shapes, grad, *points)
    inputs = zip((value, *points), (by_value, by_locations, by_weights), strict=True)
    return tuple(x.new_empty(x.shape if wanted else (value.shape[0], 0)) for x, wanted in inputs)


def _for_each_point(levels: Tensor, points_per_level: list[int]) -> Tensor:
    """Repeats each level's row. Unlike `repeat_interleave`, this copies nothing to the device."""
    return torch.cat([levels[i].expand(count, -1) for i, count in enumerate(points_per_level)])


def _tangent_terms(
    arguments: list[Any],
    of_value: Tensor | None,
    of_locations: Tensor | None,
    of_weights: Tensor | None,
) -> Iterator[Tensor]:
    """The op is linear in the value and the weights, and in a location between two pixels."""
    value, table, sizes, locations, weights, points = arguments

    def attend(value: Tensor, locations: Tensor, weights: Tensor) -> Any:
        return forward(value, table, sizes, locations, weights, points)

    if of_value is not None:
        yield attend(of_value.to(value.dtype), locations, weights)
    if of_weights is not None:
        yield attend(value, locations, of_weights)
    if of_locations is not None:
        levels = torch.tensor(sizes).view(-1, 2) if table is None else table
        shapes = levels.to(value).flip(1).clamp(min=1)  # as (width, height)
        shapes = shapes[:, None] if points is None else _for_each_point(shapes, points)
        locations = locations.to(value.dtype)
        low = (locations * shapes - 0.5).floor()
        for axis, along in enumerate(torch.eye(2, device=value.device).bool()):
            slope = weights * (of_locations * shapes)[..., axis].to(value.dtype)
            yield attend(value, torch.where(along, (low + 1.5) / shapes, locations), slope)
            yield attend(value, torch.where(along, (low + 0.5) / shapes, locations), -slope)


forward, backward = differentiable_pair(_OP, (0, 3, 4), (0, 1, 3, 4), _tangent_terms)
vmap_over_images("ms_deform_attn", (0, 3, 4))
vmap_over_images("ms_deform_attn_backward", (0, 1, 4, 5))


@onnx_form("ms_deform_attn")
def _onnx_attention(
    value: Tensor,
    spatial_shapes: Tensor | None,
    level_sizes: list[int],
    locations: Tensor,
    weights: Tensor,
    points_per_level: list[int] | None,
) -> Tensor:
    batch, _, heads, channels = value.shape
    queries, wide = locations.shape[1], torch.promote_types(value.dtype, torch.float32)
    if points_per_level is None:
        points_per_level = [int(weights.shape[4])] * int(weights.shape[3])
        locations, weights = locations.flatten(3, 4), weights.flatten(3, 4)
    levels = len(level_sizes) // 2 if spatial_shapes is None else spatial_shapes.shape[0]
    check_size(_OP, "the number of levels in spatial_shapes", levels, len(points_per_level))
    check_size(_OP, "the sum of points_per_level", sum(points_per_level), weights.shape[3])
    # Heads join the batch.
    inputs = [x.to(wide).transpose(1, 2).flatten(0, 1) for x in (value, locations, weights)]
    if spatial_shapes is None:
        output = _onnx_by_level(level_sizes, points_per_level, *inputs)
    else:
        shapes = spatial_shapes.to(value.device, torch.int64)
        output = _onnx_by_gather(shapes, points_per_level, *inputs)
    output = output.reshape(batch, heads, queries, channels).transpose(1, 2)
    return output.reshape(batch, queries, heads * channels).to(value.dtype).contiguous()


def _onnx_by_level(
    sizes: list[int], points_per_level: list[int], value: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    pixels, pixel, point = value.transpose(1, 2), 0, 0
    output = value.new_zeros(*pixels.shape[:2], weights.shape[1])
    for level, count in enumerate(points_per_level):
        height, width = sizes[2 * level : 2 * level + 2]
        if all(not isinstance(size, int) or size > 0 for size in (height, width, count)):
            maps = pixels.narrow(2, pixel, height * width).unflatten(2, (height, width))
            own = [tensor.narrow(2, point, count) for tensor in (locations, weights)]
            output = output + sample(maps, *own).sum(3)
        pixel, point = pixel + height * width, point + count
    check_size(_OP, "the total area of spatial_shapes", pixel, value.shape[1])
    return output.transpose(1, 2)


def _onnx_by_gather(
    shapes: Tensor, points_per_level: list[int], value: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """The exporter cannot split `value` into maps whose shapes are data."""
    areas = shapes[:, :1] * shapes[:, 1:]
    levels = _for_each_point(torch.cat([areas.cumsum(0) - areas, shapes], 1), points_per_level)
    starts, heights, widths = levels.unbind(1)
    output = sample_by_gather(value, starts, heights, widths, locations, weights)
    return output.where((areas.sum() == value.shape[1]) & (shapes.min() >= 0), torch.nan)


def _example_inputs(device: str) -> tuple[Tensor, list[tuple[int, int]], Tensor, Tensor]:
    """One sample, at the centre of a 2 x 2 level."""
    value = torch.arange(1.0, 5, device=device).view(1, 4, 1, 1).requires_grad_()
    locations = torch.full((1, 1, 1, 1, 1, 2), 0.5, device=device)
    return value, [(2, 2)], locations, torch.ones(1, 1, 1, 1, 1, device=device)


@doctor_example("ms_deform_attn", [2.5])
def _example(device: str) -> Tensor:
    return ms_deform_attn(*_example_inputs(device))


@doctor_example("ms_deform_attn backward", [0.25] * 4)
def _backward_example(device: str) -> Tensor:
    inputs = _example_inputs(device)
    return torch.autograd.grad(ms_deform_attn(*inputs).sum(), inputs[0])[0]
