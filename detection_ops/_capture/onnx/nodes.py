"""The ONNX operators that PyTorch has no operation for. They run only in an export."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor


def inexpressible(op: str, what: str, remedy: str) -> NotImplementedError:
    return NotImplementedError(f"{op}: ONNX cannot express {what}: {remedy}")


def _node(name: str, inputs: list[Tensor], *attributes: dict[str, Any], **result: Any) -> Tensor:
    # PyTorch puts the placeholder result on the CPU, wherever the inputs are.
    return torch.onnx.ops.symbolic(name, inputs, *attributes, **result).to(inputs[0].device)


def roi_align(
    maps: Tensor,
    images: Tensor,
    corners: Tensor,
    size: tuple[int, int],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """`corners` are in the pixels of `maps`."""
    attributes: dict[str, Any] = {
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
        "output_height": size[0],
        "output_width": size[1],
        "sampling_ratio": max(sampling_ratio, 0),
    }
    return _node(
        "RoiAlign",
        [maps, corners.to(maps.dtype), images],
        attributes,
        dtype=maps.dtype,
        shape=[images.shape[0], maps.shape[1], *size],
    )


def window_maxima(maps: Tensor, windows: Tensor) -> Tensor:
    """[K, C] maxima, in rows of (image, left, top, right, bottom) that name pixels inclusively."""
    return _node(
        "MaxRoiPool",
        [maps, windows.to(maps.dtype)],
        {"pooled_shape": [1, 1]},
        dtype=maps.dtype,
        shape=[windows.shape[0], maps.shape[1], 1, 1],
    ).flatten(1)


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
    places = _node(
        "NonMaxSuppression", [corners, scores, *settings], dtype=torch.int64, shape=[unknown, 3]
    )
    return _node(
        "ScatterND",
        [torch.zeros_like(scores, dtype=torch.bool), places, places.select(1, 0) >= 0],
        dtype=torch.bool,
        shape=scores.shape,
    )


def top_k(values: Tensor, count: int | torch.SymInt) -> tuple[Tensor, Tensor]:
    """The largest along the last axis, and their places. TopK gives a tie to the lower place."""
    return values.topk(count)
