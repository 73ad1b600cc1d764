"""`torch.ops.detectron2`, over our rotated ops. TorchScript calls these, so they are real ops."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from detection_ops._ops.boxes.box_iou import box_iou
from detection_ops._ops.boxes.nms import nms
from detection_ops._ops.roi.roi_align_rotated import roi_align_rotated
from detection_ops._runtime.arguments import float32, is_channels_last
from detection_ops.legacy._checks import Checks
from detection_ops.legacy._roi_align import input_gradient

_FORMAT = "cxcywhr"

# Holds the registrations, which last as long as it does.
_library = torch.library.Library("detectron2", "FRAGMENT")


def register_ops() -> Iterator[str]:
    """A binary that the process has loaded already keeps its own."""
    if hasattr(torch.ops.detectron2, "nms_rotated"):
        return
    for op in (nms_rotated, box_iou_rotated, roi_align_rotated_forward, roi_align_rotated_backward):
        _library.define(torch.library.infer_schema(op, mutates_args=(), op_name=op.__name__))
        # Our ops then supply the devices, the fake kernels and the derivatives.
        _library.impl(op.__name__, op, "CompositeImplicitAutograd")
    yield "torch.ops.detectron2"


def nms_rotated(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return nms(dets, scores, iou_threshold, fmt=_FORMAT)


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return box_iou(boxes1, boxes2, _FORMAT)


def roi_align_rotated_forward(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
) -> Tensor:
    scale = float32("roi_align_rotated_forward", "spatial_scale", spatial_scale)
    size = pooled_height, pooled_width
    return roi_align_rotated(input, rois, size, scale, sampling_ratio, fmt=_FORMAT)


def roi_align_rotated_backward(
    grad: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    batch_size: int,
    channels: int,
    height: int,
    width: int,
    sampling_ratio: int,
) -> Tensor:
    checks = Checks("roi_align_rotated_backward")
    checks.floats("grad", grad, (None, channels, pooled_height, pooled_width))
    maps = (batch_size, channels, height, width), is_channels_last(grad)
    return input_gradient(
        grad, rois, *maps, spatial_scale, sampling_ratio, aligned=True, rotated_format=_FORMAT
    )
