"""ROIAlign's backward pass on one map, for frameworks that bring their own autograd."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from detection_ops._ops.boxes.formats import FORMATS
from detection_ops._runtime.arguments import float32
from detection_ops._runtime.registry import registered


def input_gradient(
    grad: Tensor,
    rois: Tensor,
    input_shape: Sequence[int],
    channels_last: bool,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    rotated_format: str | None = None,
) -> Tensor:
    op = "roi_align_rotated_backward" if rotated_format else "roi_align_backward"
    images, _, height, width = input_shape
    maps = images, [height], [width], [int(channels_last)]
    sampling = [float32(op, "spatial_scale", spatial_scale)], sampling_ratio, aligned
    box_format = [FORMATS.index(rotated_format)] if rotated_format else []
    gradients: list[Tensor] = registered(op)(
        grad, *maps, [rois], None, False, *sampling, None, 0.0, *box_format
    )
    return gradients[0]
