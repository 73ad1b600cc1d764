"""What the ONNX forms of the ROI ops share."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from detection_ops._capture.onnx import inexpressible


class Rois(NamedTuple):
    """A row that is skipped holds an empty box in image 0, which is safe in any runtime."""

    images: Tensor  # [K] int64
    corners: Tensor  # [K, 4] float64
    skipped: Tensor  # [K] bool
    filler: Tensor  # [K]: a skipped row's result

    def skipping(self, rows: Tensor) -> Rois:
        images = self.images.masked_fill(rows, 0)
        corners = self.corners.masked_fill(rows[:, None], 0)
        return Rois(images, corners, self.skipped | rows, self.filler)

    def rejecting(self, rows: Tensor) -> Rois:
        filler = self.filler.masked_fill(rows & ~self.skipped, math.nan)
        return self._replace(filler=filler).skipping(rows)

    def filled(self, pooled: Tensor) -> Tensor:
        filler = self.filler.to(pooled.dtype)
        return torch.where(self.skipped[:, None, None, None], filler[:, None, None, None], pooled)


def decoded_rois(boxes: list[Tensor], per_image: bool, maps: Tensor) -> Rois:
    """As the CUDA kernels decode them: zeros for padding, and NaN for a broken row."""
    if per_image:
        boxes = boxes or [maps.new_zeros(0, 4)]
        corners = torch.cat([own.double() for own in boxes])
        images = torch.cat([corners.new_full(own.shape[:1], i) for i, own in enumerate(boxes)])
    else:
        images, corners = boxes[0][:, 0].double(), boxes[0][:, 1:].double()
    sound = (images > -1) & (images < maps.shape[0]) & corners.isfinite().all(1)
    return Rois(images.long(), corners, images == -1, torch.zeros_like(images)).rejecting(~sound)


def fixed_size(op: str, height: int, width: int) -> tuple[int, int]:
    if not (isinstance(height, int) and isinstance(width, int)):
        raise inexpressible(op, "an output_size that varies", "pass a constant")
    return height, width


def laid_out(pooled: Tensor, like: Tensor, channels_last: bool) -> Tensor:
    """ONNX has no layouts, but the rest of the graph was traced with the kernels' strides."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return pooled.to(like.dtype).contiguous(memory_format=layout)
