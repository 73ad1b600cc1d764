"""mmcv's ROIAlign, upright and rotated, over our ops."""

from __future__ import annotations

import torch
from torch import Tensor

import detection_ops as ops
from detection_ops._runtime.arguments import flag, float32, is_channels_last
from detection_ops.legacy._checks import Checks
from detection_ops.legacy._roi_align import input_gradient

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
    shape, layout = grad_input.shape, is_channels_last(grad_input)
    sampling = spatial_scale, sampling_ratio, aligned
    grad_input.copy_(input_gradient(grad_output, rois, shape, layout, *sampling))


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
    shape, layout = grad_input.shape, is_channels_last(grad_input)
    sampling = spatial_scale, sampling_ratio, aligned
    grad_input.copy_(input_gradient(grad_output, rois, shape, layout, *sampling, _FORMAT))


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
