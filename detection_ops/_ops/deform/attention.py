"""Multi-scale deformable attention."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from detection_ops._capture.func import vmap_over_images
from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import inexpressible, onnx_form
from detection_ops._ops.deform.derivatives import differentiable_pair
from detection_ops._ops.deform.onnx import sample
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
    sizes = []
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
) -> list[Tensor]:
    points = sampling_locations, attention_weights
    _check_devices("ms_deform_attn_backward", value, spatial_shapes, grad, *points)
    inputs = zip((value, *points), (by_value, by_locations, by_weights), strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, wanted in inputs if wanted]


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
        # The (width, height) of each point's level.
        shapes = torch.tensor(sizes).view(-1, 2) if table is None else table
        shapes = shapes.flip(1).to(value).clamp(min=1)[:, None]
        if points is not None:
            shapes = torch.cat([shapes[level].expand(n, 2) for level, n in enumerate(points)])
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
    if spatial_shapes is not None:
        raise inexpressible(_OP, "spatial_shapes in a tensor", "pass a list of (height, width)")
    batch, _, heads, channels = value.shape
    queries, wide = locations.shape[1], torch.promote_types(value.dtype, torch.float32)
    if points_per_level is None:
        points_per_level = [weights.shape[4]] * weights.shape[3]
        locations, weights = locations.flatten(3, 4), weights.flatten(3, 4)
    # Heads join the batch.
    pixels = value.to(wide).permute(0, 2, 3, 1).flatten(0, 1)
    locations, weights = (x.to(wide).transpose(1, 2).flatten(0, 1) for x in (locations, weights))
    output, pixel, point = pixels.new_zeros(batch * heads, channels, queries), 0, 0
    for level, count in enumerate(points_per_level):
        height, width = level_sizes[2 * level : 2 * level + 2]
        maps = pixels.narrow(2, pixel, height * width).unflatten(2, (height, width))
        if 0 not in [size for size in (height, width, count) if isinstance(size, int)]:
            own = [tensor.narrow(2, point, count) for tensor in (locations, weights)]
            output = output + sample(maps, *own).sum(3)
        pixel, point = pixel + height * width, point + count
    output = output.reshape(batch, heads * channels, queries).transpose(1, 2)
    return output.to(value.dtype).contiguous()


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
