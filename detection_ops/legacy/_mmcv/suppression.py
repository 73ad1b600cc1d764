"""mmcv's kinds of NMS, over our ops. Boxes and scores that require grad are constants."""

from __future__ import annotations

import math
import warnings

import torch
from torch import Tensor

import detection_ops as ops
from detection_ops._runtime.arguments import float32
from detection_ops.legacy._checks import Checks, working_dtype

_SOFT_METHODS = ("naive", "linear", "gaussian")


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(boxes, scores, float32("nms", "iou_threshold", iou_threshold), offset=offset)


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """`order` and `dets_sorted` follow from the scores. With `multi_label`, `dets` has labels."""
    checks = Checks("nms_rotated")
    checks.tensor("dets", dets, (None, 6 if multi_label else 5))
    if multi_label:
        warnings.warn(
            "nms_rotated: labels have no effect, as in mmcv's own kernels. To keep classes apart,"
            " use mmcv.ops.batched_nms with type='nms_rotated'",
            stacklevel=3,
        )
    threshold = float32(checks.op, "iou_threshold", iou_threshold)
    return ops.nms(dets[:, :5], scores, threshold, fmt="cxcywha")


@torch.no_grad()
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Returns the indices in the order chosen, and starts `dets` with their boxes and scores."""
    checks = Checks("softnms")
    checks.tensor("boxes", boxes, (None, 4))
    checks.floats("scores", scores, (len(boxes),))
    checks.floats("dets", dets, (len(boxes), 5))
    checks.require(method in range(len(_SOFT_METHODS)), "method", "0, 1 or 2", method)
    checks.require(min_score >= 0, "min_score", "at least 0", min_score)
    threshold = _just_below(iou_threshold, boxes)
    min_score = float32(checks.op, "min_score", min_score)
    name = _SOFT_METHODS[method]
    if name == "naive":
        checks.require(iou_threshold > 0, "iou_threshold", "above 0", iou_threshold)
        chosen, lowered = _zeroing_nms(boxes, scores, threshold, min_score, offset)
    else:
        chosen, lowered = ops.soft_nms(
            boxes,
            scores,
            method=name,
            sigma=float32(checks.op, "sigma", sigma) if name == "gaussian" else 1.0,
            iou_threshold=max(threshold, 0),  # An IoU of zero lowers nothing.
            score_threshold=min_score,
            offset=offset,
        )
    if len(chosen) == 0 and len(boxes) > 0:
        # mmcv takes the best box before it looks at `min_score`.
        lowered, chosen = scores.max(0, keepdim=True)
    dets[: len(chosen), :4] = boxes[chosen]
    dets[: len(chosen), 4] = lowered
    return chosen


def _zeroing_nms(
    boxes: Tensor, scores: Tensor, threshold: float, min_score: float, offset: int
) -> tuple[Tensor, Tensor]:
    """NMS in which a dropped box gets a score of zero, and so stays if `min_score` is zero too."""
    kept = ops.nms(boxes, scores, threshold, offset=offset)
    lowered = torch.zeros_like(scores).index_copy_(0, kept, scores[kept])
    lowered, order = lowered.sort(descending=True, stable=True)
    passing = lowered >= min_score
    return order[passing], lowered[passing]


@torch.no_grad()
def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """For each box that NMS keeps, its index and then those of the boxes that it drops."""
    checks = Checks("nms_match")
    checks.floats("dets", dets, (None, 5))
    checks.require(iou_threshold > 0, "iou_threshold", "above 0", iou_threshold)
    boxes, scores = dets[:, :4], dets[:, 4]
    merged = ops.merge_boxes(boxes, scores, _just_below(iou_threshold, boxes))
    groups = [[kept] for kept in merged.indices.tolist()]
    owners = merged.owners.tolist()
    for index in scores.argsort(descending=True, stable=True).tolist():
        if index != groups[owners[index]][0]:
            groups[owners[index]].append(index)
    return groups


def _just_below(threshold: float, boxes: Tensor) -> float:
    """Our ops act on an IoU above their threshold, and these two of mmcv's on an equal one too."""
    rounded = torch.tensor(threshold, dtype=torch.float32, device="cpu").to(working_dtype(boxes))
    return rounded.nextafter(rounded.new_tensor(-math.inf)).item()
