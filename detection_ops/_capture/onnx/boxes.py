"""The ops on boxes in ONNX. Each function takes the arguments of its op's schema."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from detection_ops._capture.onnx import nodes
from detection_ops._ops.boxes import formats as _box_formats
from detection_ops._ops.boxes.nms import METRICS


def nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
    offset: int,
    metric: int = 0,
) -> Tensor:
    _require_expressible("nms" if idxs is None else "batched_nms", metric, boxes=boxes)
    count = scores.shape[0]
    order = _ranking(scores)
    # Ranks replace the scores, as ONNX does not say where NMS puts ties and NaN.
    ranks = -torch.arange(count, dtype=torch.float32, device=scores.device)[None]
    if idxs is not None:
        # Each group is a class, in which the other groups' boxes take no part.
        ranks = torch.where(_members(idxs)[:, order], ranks, -math.inf)
    corners = _comparable(boxes.float()[order], offset)
    limit = count if max_output is None else max_output
    kept = nodes.nms_keep_mask(corners[None], ranks[None], iou_threshold, limit)[0].any(0)
    if max_output is not None:
        kept = kept & (kept.long().cumsum(0) <= max_output)
    return order[kept.nonzero()[:, 0]]


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int,
    pre_nms_top_k: int | None,
    class_agnostic: bool,
    multi_label: bool,
    box_format: int,
    metric: int,
) -> tuple[Tensor, ...]:
    """Each step sets the scores that it rules out to -inf, so every shape is fixed."""
    _require_expressible("multiclass_nms", metric, boxes=boxes, scores=scores)
    corners = _box_formats.corners(boxes.float(), _box_formats.FORMATS[box_format])
    live = _candidates(scores.float(), score_threshold, multi_label, pre_nms_top_k)
    kept = _keep_mask(_comparable(corners), live, class_agnostic, iou_threshold, max_detections)
    best, places = _best_of_each_image(live.where(kept, -math.inf), max_detections)

    found = best > -math.inf
    rows = places // scores.shape[2]
    labels = places - rows * scores.shape[2]
    # The padding picks out a row of zeros.
    table = functional.pad(corners.flatten(1, -2), (0, 0, 0, 1))
    picks = (places if boxes.dim() == 4 else rows).where(found, table.shape[1] - 1)
    return (
        table.gather(1, picks[..., None].expand(-1, -1, 4)).to(boxes.dtype),
        best.where(found, 0).to(scores.dtype),
        labels.where(found, -1),
        rows.where(found, -1),
        found.sum(1),
    )


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    wide = torch.float64 in (boxes1.dtype, boxes2.dtype)
    rows = _comparable(_box_formats.widened(boxes1)).unsqueeze(-2)
    columns = _comparable(_box_formats.widened(boxes2)).unsqueeze(-3)
    low = torch.maximum(rows[..., :2], columns[..., :2])
    high = torch.minimum(rows[..., 2:], columns[..., 2:])
    intersection = _box_formats.area(torch.cat([low, torch.maximum(low, high)], -1))
    iou = intersection / (_box_formats.area(rows) + _box_formats.area(columns) - intersection)
    return iou.where(iou > 0, 0).to(torch.float64 if wide else torch.float32)


def soft_nms(*_arguments: Any) -> NoReturn:
    raise nodes.inexpressible("soft_nms", "Soft-NMS", "use nms, or call it outside the model")


def _require_expressible(op: str, metric: int, **tensors: Tensor) -> None:
    if METRICS[metric] != "iou":
        raise nodes.inexpressible(op, f"metric='{METRICS[metric]}'", "its NMS knows only 'iou'")
    for name, tensor in tensors.items():
        if tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32):
            remedy = f"its NMS is in float32, so pass {name}.float()"
            raise nodes.inexpressible(op, f"{name} of {tensor.dtype}", remedy)


def _ranking(scores: Tensor) -> Tensor:
    """Descending score, then ascending index, with NaN after even -inf."""
    count, unordered = scores.shape[0], scores.isnan()
    _, order = nodes.top_k(_box_formats.widened(scores).masked_fill(unordered, -math.inf), count)
    return order[nodes.top_k((~unordered).float()[order], count)[1]]


def _members(ids: Tensor) -> Tensor:
    """[G, N]: which boxes are in each group. All NaNs are one group."""
    if not ids.is_floating_point():
        ids = ids.long()
        return torch.eq(ids, ids.unique()[:, None])
    ids, unnamed = ids.double(), ids.isnan()
    return torch.cat([ids == ids.masked_fill(unnamed, 0).unique()[:, None], unnamed[None]])


def _comparable(corners: Tensor, offset: int = 0) -> Tensor:
    """Boxes that overlap nothing become points, since ONNX would turn a flipped one round."""
    if offset:
        corners = torch.cat([corners[..., :2], corners[..., 2:] + offset], -1)
    # With no boxes, ONNX Runtime 1.30 fails to reduce over an axis that is counted from the end.
    axis = corners.dim() - 1
    valid = (corners[..., 2:] > corners[..., :2]).all(axis) & corners.isfinite().all(axis)
    return corners.where(valid[..., None], 0)


def _candidates(scores: Tensor, threshold: float, multi_label: bool, top_k: int | None) -> Tensor:
    scores = scores.where(scores > threshold, -math.inf)
    if not multi_label:
        labels = torch.arange(scores.shape[2], device=scores.device)
        scores = scores.where(labels == scores.argmax(2, keepdim=True), -math.inf)
    if top_k is not None:
        flat = scores.flatten(1)
        best, places = nodes.top_k(flat, torch.sym_min(top_k, flat.shape[1]))
        scores = torch.full_like(flat, -math.inf).scatter(1, places, best).view(scores.shape)
    return scores


def _keep_mask(
    corners: Tensor, scores: Tensor, class_agnostic: bool, iou_threshold: float, limit: int
) -> Tensor:
    """Which of [B, N, C] scores are kept. ONNX's classes share their boxes, and never compete."""
    if class_agnostic:
        if corners.dim() == 3:
            corners = corners[:, :, None].expand(*scores.shape, 4)
        kept = nodes.nms_keep_mask(
            corners.flatten(1, 2), scores.flatten(1)[:, None], iou_threshold, limit
        )
        return kept.view(scores.shape)
    by_class = scores.transpose(1, 2)
    if corners.dim() == 3:
        return nodes.nms_keep_mask(corners, by_class, iou_threshold, limit).transpose(1, 2)
    corners = corners.transpose(1, 2).flatten(0, 1)
    kept = nodes.nms_keep_mask(corners, by_class.flatten(0, 1)[:, None], iou_threshold, limit)
    return kept.view(by_class.shape).transpose(1, 2)


def _best_of_each_image(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Exactly `count`, however few scores there are."""
    return nodes.top_k(functional.pad(scores.flatten(1), (0, count), value=-math.inf), count)
