"""The ROI ops in ONNX. Each function takes the arguments of its op's schema."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from detection_ops._capture.onnx import nodes
from detection_ops._ops.boxes.formats import widened


def roi_align(
    features: list[Tensor],
    height: int,
    width: int,
    channels_last: bool,
    boxes: list[Tensor],
    levels: Tensor | None,
    per_image: bool,
    spatial_scales: list[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float | None,
    canonical_level: float,
) -> Tensor:
    size = _fixed_size("roi_align", height, width)
    rois = _decoded(boxes, per_image, features[0])
    if levels is not None:
        rois = rois.rejecting((levels < 0) | (levels >= len(features)))
        levels = levels.clamp(0, len(features) - 1)
    elif canonical_scale is not None:
        levels = _levels_by_area(rois.corners, spatial_scales, canonical_scale, canonical_level)
    if aligned and sampling_ratio <= 0:
        # A flipped box has no samples, and ONNX Runtime would count fewer than none.
        flipped = (rois.corners[:, 2:] < rois.corners[:, :2]).any(1)
        rois = rois.skipping(flipped)

    def pool(level: int, rows: Tensor | slice) -> Tensor:
        corners = rois.corners[rows] * _float64(spatial_scales[level], rois.corners)
        maps = widened(features[level])
        return nodes.roi_align(maps, rois.images[rows], corners, size, sampling_ratio, aligned)

    if levels is None or len(features) == 1:
        pooled = pool(0, slice(None))
    else:
        rows = [(levels == level).nonzero()[:, 0] for level in range(len(features))]
        by_level = torch.cat([pool(level, chosen) for level, chosen in enumerate(rows)])
        _, order = nodes.top_k(-levels.long(), levels.shape[0])
        pooled = by_level[order.argsort()]
    return _laid_out(rois.filled(pooled), features[0], channels_last)


def roi_pool(
    input: Tensor,
    height: int,
    width: int,
    channels_last: bool,
    boxes: list[Tensor],
    per_image: bool,
    spatial_scale: float,
    with_argmax: bool,
) -> tuple[Tensor, Tensor]:
    """MaxRoiPool's bin edges are floats, which can gain a pixel. So each bin is its own ROI."""
    if with_argmax:
        raise nodes.inexpressible("roi_pool", "the argmax", "call detection_ops.roi_pool")
    height, width = _fixed_size("roi_pool", height, width)
    rois = _decoded(boxes, per_image, input)
    scaled = (rois.corners * _float64(spatial_scale, input)).clamp(-(2.0**46), 2.0**46)
    x1, y1, x2, y2 = ((2 * scaled).long() - scaled.long()).unbind(1)  # halves round away from 0
    top, bottom = (edge[:, :, None] for edge in _bin_edges(y1, y2, height, input.shape[2]))
    left, right = (edge[:, None, :] for edge in _bin_edges(x1, x2, width, input.shape[3]))
    columns = [rois.images[:, None, None], left, top, right, bottom]
    windows = torch.stack([column.expand(-1, height, width) for column in columns], -1)
    maxima = nodes.window_maxima(widened(input), windows.flatten(0, 2))
    pooled = maxima.view(windows.shape[0], height, width, input.shape[1]).permute(0, 3, 1, 2)
    no_argmax = input.new_zeros(0, *pooled.shape[1:], dtype=torch.int32)
    return _laid_out(rois.filled(pooled), input, channels_last), no_argmax


def paste_masks(*_arguments: Any) -> NoReturn:
    remedy = "export the small masks, and paste them outside the model"
    raise nodes.inexpressible("paste_masks", "pasting", remedy)


class _Rois(NamedTuple):
    """A row that is skipped holds an empty box in image 0, which is safe in any runtime."""

    images: Tensor  # [K] int64
    corners: Tensor  # [K, 4] float64
    skipped: Tensor  # [K] bool
    filler: Tensor  # [K]: a skipped row's result

    def skipping(self, rows: Tensor) -> _Rois:
        images = self.images.masked_fill(rows, 0)
        corners = self.corners.masked_fill(rows[:, None], 0)
        return _Rois(images, corners, self.skipped | rows, self.filler)

    def rejecting(self, rows: Tensor) -> _Rois:
        filler = self.filler.masked_fill(rows & ~self.skipped, math.nan)
        return self._replace(filler=filler).skipping(rows)

    def filled(self, pooled: Tensor) -> Tensor:
        filler = self.filler.to(pooled.dtype)
        return torch.where(self.skipped[:, None, None, None], filler[:, None, None, None], pooled)


def _decoded(boxes: list[Tensor], per_image: bool, maps: Tensor) -> _Rois:
    """As the CUDA kernels decode them: zeros for padding, and NaN for a broken row."""
    if per_image:
        boxes = boxes or [maps.new_zeros(0, 4)]
        corners = torch.cat([own.double() for own in boxes])
        images = torch.cat([corners.new_full(own.shape[:1], i) for i, own in enumerate(boxes)])
    else:
        images, corners = boxes[0][:, 0].double(), boxes[0][:, 1:].double()
    sound = (images > -1) & (images < maps.shape[0]) & corners.isfinite().all(1)
    return _Rois(images.long(), corners, images == -1, torch.zeros_like(images)).rejecting(~sound)


def _levels_by_area(
    corners: Tensor, scales: list[float], canonical_scale: float, canonical_level: float
) -> Tensor:
    """As RoiDecoder in csrc/core/roi/roi.h."""
    area = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
    finest, coarsest = (math.trunc(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    levels = torch.zeros_like(area, dtype=torch.int64)
    for level in range(finest + 1, min(finest + len(scales), coarsest + 1)):
        side = canonical_scale * 2 ** (level - canonical_level - 1e-6)
        levels = levels + (area >= _float64(side * side, area))
    return levels


def _bin_edges(start: Tensor, end: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    """Each bin's first and last pixel, as [K, bins]. Those off the map stay just off it."""
    extent = (end - start + 1).clamp(min=1)[:, None]
    steps = torch.arange(bins, device=start.device) * extent
    first, last = steps // bins, (steps + extent - 1) // bins
    return (start[:, None] + first).clamp(-1, size), (start[:, None] + last).clamp(-1, size)


def _fixed_size(op: str, height: int, width: int) -> tuple[int, int]:
    if not (isinstance(height, int) and isinstance(width, int)):
        raise nodes.inexpressible(op, "an output_size that varies", "pass a constant")
    return height, width


def _float64(value: float, like: Tensor) -> Tensor:
    """The exporter rounds a Python float to float32, but leaves an integer and a power of two."""
    fraction, exponent = math.frexp(value)
    digits = like.new_full((), int(fraction * 2**53), dtype=torch.int64)
    return digits.double() * 2.0 ** (exponent - 53)


def _laid_out(pooled: Tensor, like: Tensor, channels_last: bool) -> Tensor:
    """ONNX has no layouts, but the rest of the graph was traced with the kernels' strides."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return pooled.to(like.dtype).contiguous(memory_format=layout)
