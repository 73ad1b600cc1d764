"""mmcv's ROIAlign, upright and rotated, over our ops."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import detection_ops as ops
from detection_ops._ops.boxes.formats import FORMATS
from detection_ops._runtime.arguments import flag, float32, is_channels_last
from detection_ops._runtime.registry import registered
from detection_ops.legacy._checks import Checks

_AVERAGE = 1
_FORMAT = "cxcywha"


@torch.no_grad()
def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    checks = Checks("roi_align_forward")
    _require_average(checks, pool_mode)
    size = aligned_height, aligned_width
    _check(checks, rois, 5, size, input=input, output=output)
    scale = float32(checks.op, "spatial_scale", spatial_scale)
    output.copy_(ops.roi_align(input, rois, size, scale, sampling_ratio, aligned))


@torch.no_grad()
def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    checks = Checks("roi_align_backward")
    _require_average(checks, pool_mode)
    size = aligned_height, aligned_width
    _check(checks, rois, 5, size, grad_input=grad_input, grad_output=grad_output)
    _backward(checks.op, grad_output, rois, grad_input, spatial_scale, sampling_ratio, aligned)


@torch.no_grad()
def roi_align_rotated_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    checks = Checks("roi_align_rotated_forward")
    size = pooled_height, pooled_width
    _check(checks, rois, 6, size, input=input, output=output)
    rois = _clockwise(checks, rois, clockwise)
    scale = float32(checks.op, "spatial_scale", spatial_scale)
    pooled = ops.roi_align_rotated(input, rois, size, scale, sampling_ratio, aligned, fmt=_FORMAT)
    output.copy_(pooled)


@torch.no_grad()
def roi_align_rotated_backward(
    grad_output: Tensor,
    rois: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    checks = Checks("roi_align_rotated_backward")
    size = pooled_height, pooled_width
    _check(checks, rois, 6, size, grad_input=grad_input, grad_output=grad_output)
    rois = _clockwise(checks, rois, clockwise)
    sampling = spatial_scale, sampling_ratio, aligned
    _backward(checks.op, grad_output, rois, grad_input, *sampling, FORMATS.index(_FORMAT))


def _require_average(checks: Checks, pool_mode: int) -> None:
    if pool_mode != _AVERAGE:
        raise NotImplementedError(f"{checks.op}: detection_ops supplies only pool_mode='avg'")


def _check(
    checks: Checks, rois: Tensor, columns: int, size: tuple[int, int], **tensors: Tensor
) -> None:
    """`tensors` are the feature maps and then the pooled ones, or their gradients."""
    (maps_name, maps), (pooled_name, pooled) = tensors.items()
    checks.floats(maps_name, maps, (None,) * 4)
    checks.tensor("rois", rois, (None, columns))
    checks.floats(pooled_name, pooled, (len(rois), maps.shape[1], *size))


def _clockwise(checks: Checks, rois: Tensor, already: bool) -> Tensor:
    if flag(checks.op, "clockwise", already):
        return rois
    mirrored = rois.clone()
    mirrored[:, 5].neg_()
    return mirrored


def _backward(
    op: str,
    grad_output: Tensor,
    rois: Tensor,
    grad_input: Tensor,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    *box_format: Any,
) -> None:
    """`op` is the name of both mmcv's function and our op."""
    images, _, height, width = grad_input.shape
    maps = images, [height], [width], [int(is_channels_last(grad_input))]
    sampling = [float32(op, "spatial_scale", spatial_scale)], sampling_ratio, aligned
    [gradient] = registered(op)(
        grad_output, *maps, [rois], None, False, *sampling, None, 0.0, *box_format
    )
    grad_input.copy_(gradient)
