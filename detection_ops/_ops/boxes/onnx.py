"""What the ONNX forms of the ops on boxes share."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from detection_ops._capture.onnx import inexpressible, node
from detection_ops._ops.boxes.formats import METRICS


def require_expressible(op: str, metric: int, **tensors: Tensor) -> None:
    if METRICS[metric] != "iou":
        raise inexpressible(op, f"metric='{METRICS[metric]}'", "its NMS knows only 'iou'")
    for name, tensor in tensors.items():
        if tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32):
            remedy = f"its NMS is in float32, so pass {name}.float()"
            raise inexpressible(op, f"{name} of {tensor.dtype}", remedy)


def comparable(corners: Tensor, offset: int = 0) -> Tensor:
    """Boxes that overlap nothing become points, since ONNX would turn a flipped one round."""
    if offset:
        corners = torch.cat([corners[..., :2], corners[..., 2:] + offset], -1)
    # With no boxes, ONNX Runtime 1.30 fails to reduce over an axis that is counted from the end.
    axis = corners.dim() - 1
    valid = (corners[..., 2:] > corners[..., :2]).all(axis) & corners.isfinite().all(axis)
    return corners.where(valid[..., None], 0)


def nms_keep_mask(corners: Tensor, scores: Tensor, iou_threshold: float, limit: int) -> Tensor:
    """Which [B, C, N] scores NMS of [B, N, 4] boxes keeps: up to `limit` a class, and no -inf."""
    settings = [
        scores.new_full([1], limit, dtype=torch.int64),
        scores.new_full([1], min(iou_threshold, 1.0)),
        scores.new_full([1], -math.inf),
    ]
    # A node can declare a length that depends on the data only by borrowing one. This one's value
    # is wrong, so nothing may ask for the size of `places`.
    unknown = corners.nonzero().shape[0]
    places = node(
        "NonMaxSuppression", [corners, scores, *settings], dtype=torch.int64, shape=[unknown, 3]
    )
    return node(
        "ScatterND",
        [torch.zeros_like(scores, dtype=torch.bool), places, places.select(1, 0) >= 0],
        dtype=torch.bool,
        shape=scores.shape,
    )
