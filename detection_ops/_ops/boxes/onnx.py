"""What the ONNX forms of the ops on boxes share."""

from __future__ import annotations

import math
import struct

import torch
from torch import Tensor

from detection_ops._capture.onnx import inexpressible, node
from detection_ops._ops.boxes.formats import FORMATS, METRICS, ROTATED_FORMATS


def rotated_refusal(op: str, box_format: int) -> Exception:
    what = f"rotated boxes ('{FORMATS[box_format]}')"
    return inexpressible(op, what, "call it outside the model")


def require_expressible(op: str, metric: int, box_format: int, **tensors: Tensor) -> None:
    if FORMATS[box_format] in ROTATED_FORMATS:
        raise rotated_refusal(op, box_format)
    if METRICS[metric] != "iou":
        raise inexpressible(op, f"metric='{METRICS[metric]}'", "its NMS knows only 'iou'")
    for name, tensor in tensors.items():
        if tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32):
            remedy = f"its NMS is in float32, so pass {name}.float()"
            raise inexpressible(op, f"{name} of {tensor.dtype}", remedy)


def exceeds(values: Tensor, bound: float) -> Tensor:
    """False for NaN. On some CPUs, OpenVINO's Greater and GreaterOrEqual are true for it."""
    return -values < -bound


def comparable(corners: Tensor, offset: int = 0) -> Tensor:
    """Boxes that overlap nothing become points, since ONNX would turn a flipped one round."""
    if offset:
        corners = torch.cat([corners[..., :2], corners[..., 2:] + offset], -1)
    # With no boxes, ONNX Runtime 1.30 fails to reduce over an axis that is counted from the end.
    axis = corners.dim() - 1
    valid = (corners[..., 2:] > corners[..., :2]).all(axis) & corners.isfinite().all(axis)
    return corners.where(valid[..., None], 0)


def _just_above(threshold: float) -> float:
    """The next float32, as OpenVINO drops a box whose IoU equals the threshold: at 0, every box."""
    (bits,) = struct.unpack("I", struct.pack("f", abs(threshold)))
    (above,) = struct.unpack("f", struct.pack("I", bits + 1))
    return float(max(above, torch.finfo(torch.float32).tiny))


def nms_keep_mask(corners: Tensor, scores: Tensor, iou_threshold: float, limit: int) -> Tensor:
    """Which [B, C, N] scores NMS of [B, N, 4] boxes keeps: up to `limit` a class, and no -inf."""
    if iou_threshold >= 1:
        return scores > -math.inf  # callers apply the limit again
    settings = [
        scores.new_full([1], limit, dtype=torch.int64),
        scores.new_full([1], _just_above(iou_threshold)),
        scores.new_full([1], -math.inf),
    ]
    # A node can declare a length that depends on the data only by borrowing one. This one's value
    # is wrong, so nothing may ask for the size of `places`.
    unknown = corners.nonzero().shape[0]
    places = node(
        "NonMaxSuppression", [corners, scores, *settings], dtype=torch.int64, shape=[unknown, 3]
    )
    # In floats, as TensorRT does not scatter booleans.
    ones = (places.select(1, 0) >= 0).float()
    marks = [torch.zeros_like(scores), places, ones]
    return node("ScatterND", marks, dtype=scores.dtype, shape=scores.shape) > 0
