"""Deformable position-sensitive ROI pooling (Dai et al., 2017), in PyTorch operations.

A bin is a weighted sum of pixels, and all the channels of a class share its weights. That is an
`embedding_bag`, which needs no memory for each sample of each channel.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from detection_ops._runtime.arguments import float32
from detection_ops._runtime.naming import stored_as
from detection_ops.legacy._checks import Checks, working_dtype

_LEAST_ROI_SIDE = 0.1


class _Settings(NamedTuple):
    no_trans: bool
    spatial_scale: float
    output_dim: int
    group_size: int
    pooled_size: int
    part_size: int
    sample_per_part: int
    trans_std: float


@stored_as("detection_ops.legacy._deform_pool")
@torch.no_grad()
def deform_psroi_pooling_forward(
    input: Tensor, rois: Tensor, trans: Tensor, output: Tensor, count: Tensor, *settings: Any
) -> None:
    """Writes each bin's mean to `output`, and how many of its samples are on the map to `count`.

    `settings` are those of `_Settings`.
    """
    checks = Checks("deform_psroi_pooling_forward")
    s = _checked(checks, input, rois, trans, settings, output=output, count=count)
    means, samples = _pool(input, rois, trans, s)
    output.copy_(means)
    count.copy_(samples.repeat_interleave(s.output_dim // samples.shape[1], 1))


@stored_as("detection_ops.legacy._deform_pool")
@torch.no_grad()
def deform_psroi_pooling_backward(
    grad_output: Tensor,
    input: Tensor,
    rois: Tensor,
    trans: Tensor,
    unused_count: Tensor,
    grad_input: Tensor,
    grad_trans: Tensor,
    *settings: Any,
) -> None:
    """Adds to `grad_input` and, unless `no_trans`, to `grad_trans`."""
    checks = Checks("deform_psroi_pooling_backward")
    s = _checked(checks, input, rois, trans, settings, grad_output=grad_output)
    checks.floats("grad_input", grad_input, input.shape)
    input = input.detach().requires_grad_()
    sources, destinations = [input], [grad_input]
    if not s.no_trans:
        checks.floats("grad_trans", grad_trans, trans.shape)
        trans = trans.detach().requires_grad_()
        sources.append(trans)
        destinations.append(grad_trans)
    with torch.enable_grad():
        means, _ = _pool(input, rois.detach(), trans, s)
    gradients = torch.autograd.grad(means, sources, grad_output.to(means.dtype))
    for destination, gradient in zip(destinations, gradients, strict=True):
        destination.add_(gradient)


def _checked(
    checks: Checks,
    input: Tensor,
    rois: Tensor,
    trans: Tensor,
    settings: tuple[Any, ...],
    **pooled: Tensor,
) -> _Settings:
    s = _Settings(*settings)
    sizes = ("output_dim", "group_size", "pooled_size", "part_size", "sample_per_part")
    checks.at_least(1, **{name: getattr(s, name) for name in sizes})
    checks.floats("input", input, (None,) * 4)
    channels = s.output_dim * s.group_size**2
    holds = input.numel() > 0 and input.shape[1] >= channels
    checks.require(holds, "input", f"maps of at least {channels} channels", list(input.shape))
    checks.tensor("rois", rois, (None, 5))
    if not s.no_trans:
        checks.floats("trans", trans, (len(rois), None, s.part_size, s.part_size))
        classes, odd = divmod(trans.shape[1], 2)
        holds = classes > 0 and not odd and s.output_dim % classes == 0
        expected = f"two channels a class, for classes that divide output_dim, {s.output_dim}"
        checks.require(holds, "trans", expected, list(trans.shape))
    for name, tensor in pooled.items():
        checks.floats(name, tensor, (len(rois), s.output_dim, s.pooled_size, s.pooled_size))
    # CUDA cannot raise without waiting, so there such a row is NaN.
    if rois.is_cpu and ((rois[:, 0] <= -2) | (rois[:, 0] >= len(input))).any():
        raise IndexError(f"{checks.op}: rois must name images from -1 to {len(input) - 1}")
    return s._replace(
        spatial_scale=float32(checks.op, "spatial_scale", s.spatial_scale),
        trans_std=float32(checks.op, "trans_std", s.trans_std),
    )


def _pool(input: Tensor, rois: Tensor, trans: Tensor, s: _Settings) -> tuple[Tensor, Tensor]:
    """Returns the [K, output_dim, P, P] means, and [K, classes, P, P] counts of their samples."""
    images, _, height, width = input.shape
    xs, ys = _sample_positions(rois, trans, s).unbind(2)
    columns, column_weights, column_count = _taps(xs, width)
    rows, row_weights, row_count = _taps(ys, height)
    classes = xs.shape[1]

    image = rois[:, 0].double().trunc().view(-1, 1, 1, 1)
    in_batch = (image >= 0) & (image < images)
    count = row_count * column_count * in_batch
    share = in_batch / count.clamp(min=1).double()
    weights = (row_weights * share[..., None])[..., :, None] * column_weights[..., None, :]

    # The table has a row for each pixel of each plane: (image, class, group row, group column).
    maps = input[:, : s.output_dim * s.group_size**2].to(working_dtype(input))
    maps = maps.unflatten(1, (classes, -1, s.group_size**2))
    table = maps.movedim(2, -1).flatten(0, -2).contiguous()
    group = _cell_of_each_bin(s.group_size, s, input.device)
    plane = image.where(in_batch, 0).long() * classes
    plane = plane + torch.arange(classes, device=input.device).view(-1, 1, 1)
    plane = (plane * s.group_size + group[:, None]) * s.group_size + group
    pixels = (plane[..., None] * height + rows)[..., :, None] * width + columns[..., None, :]

    bags, weights = (t.flatten(0, 3).flatten(1) for t in (pixels, weights.to(table.dtype)))
    means = embedding_bag(bags, table, per_sample_weights=weights, mode="sum")
    means = means.view(*count.shape, table.shape[1])
    defined = in_batch & (xs + ys).isfinite().all(-1)
    means = means.masked_fill(count[..., None] == 0, 0)
    means = means.masked_fill((~defined & (image != -1))[..., None], math.nan)
    return means.movedim(-1, 2).flatten(1, 2), count


def _sample_positions(rois: Tensor, trans: Tensor, s: _Settings) -> Tensor:
    """[K, classes, 2, P, P, samples]: the x, then the y, of each bin's samples along that axis."""
    corners = rois[:, 1:].double()
    corners = (corners.abs() + 0.5).floor().copysign(corners)  # C's round
    corners = corners.view(-1, 1, 4, 1, 1, 1)
    start = corners[:, :, :2] * s.spatial_scale - 0.5
    end = (corners[:, :, 2:] + 1) * s.spatial_scale - 0.5
    side = (end - start).clamp(min=_LEAST_ROI_SIDE)

    bins = torch.arange(s.pooled_size, device=rois.device)
    bins = torch.stack(torch.meshgrid(bins, bins, indexing="xy"))[..., None]
    bin_size = side / s.pooled_size
    first = start + bins * bin_size
    if not s.no_trans:
        part = _cell_of_each_bin(s.part_size, s, rois.device)
        shift = trans.double().unflatten(1, (-1, 2))[..., part[:, None], part, None]
        # A non-finite side would make a gradient of zero NaN.
        first = first + shift * s.trans_std * side.nan_to_num(0, 0, 0)
    samples = torch.arange(s.sample_per_part, device=rois.device)
    return first + samples * (bin_size / s.sample_per_part)


def _cell_of_each_bin(cells: int, s: _Settings, device: torch.device) -> Tensor:
    return torch.arange(s.pooled_size, device=device) * cells // s.pooled_size


def _taps(positions: Tensor, extent: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: two pixels and weights for each sample, and the count of those on the map."""
    on_map = (positions >= -0.5) & (positions <= extent - 0.5)
    positions = positions.where(on_map, 0).clamp(0, extent - 1)
    low, high = positions.detach().floor(), positions.detach().ceil()
    fraction = positions - low
    weights = torch.cat([(1 - fraction) * on_map, fraction * on_map], -1)
    return torch.cat([low, high], -1).long(), weights, on_map.sum(-1)
