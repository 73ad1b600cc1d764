"""Replacements for `maskrcnn_benchmark.layers`' ROI and NMS layers, in that project's conventions.

Results are contiguous, since callers use `.view`, and scales are rounded to float32.
"""

from __future__ import annotations

from torch import Tensor, nn

from detection_ops._ops.roi.roi_align import pool_pyramid as _pool_pyramid
from detection_ops._ops.roi.roi_pool import pool_maxima as _pool_maxima
from detection_ops._runtime import arguments as _check
from detection_ops._runtime.arguments import Size as _Size
from detection_ops._runtime.registry import registered as _registered

__all__ = ["ROIAlign", "ROIPool", "nms", "roi_align", "roi_pool"]

_nms = _registered("nms")


def nms(dets: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """NMS with one added to every width and height. Returns kept indices in ascending order."""
    threshold = _check.float32("nms", "threshold", threshold)
    boxes = _check.without_scores("nms", dets)
    kept: Tensor = _nms(boxes, _check.tensor("nms", "scores", scores), None, threshold, None, 1)
    return kept.sort().values


def roi_align(
    input: Tensor, rois: Tensor, output_size: _Size, spatial_scale: float, sampling_ratio: int
) -> Tensor:
    """`detection_ops.roi_align` with `aligned=False`."""
    name = "roi_align"
    features = [_check.tensor(name, "input", input)]
    scales = [_check.float32(name, "spatial_scale", spatial_scale)]
    return _pool_pyramid(
        name, features, rois, output_size, scales, sampling_ratio, aligned=False, contiguous=True
    )


def roi_pool(input: Tensor, rois: Tensor, output_size: _Size, spatial_scale: float) -> Tensor:
    """`detection_ops.roi_pool`."""
    scale = _check.float32("roi_pool", "spatial_scale", spatial_scale)
    return _pool_maxima(input, rois, output_size, scale, contiguous=True)


class ROIAlign(nn.Module):
    def __init__(self, output_size: _Size, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}"
        )


class ROIPool(nn.Module):
    def __init__(self, output_size: _Size, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"
