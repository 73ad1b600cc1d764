"""Non-maximum suppression: functions and fake kernel."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detection_ops._capture.fx import record_or_raise
from detection_ops._runtime import arguments as check

# In the order of Metric in csrc/core/boxes/overlap.h.
METRICS = ("iou", "ios", "diou")

_op = torch.ops.detection_ops.nms.default


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
) -> Tensor:
    """Exact greedy NMS: drops each box whose IoU with a better, kept box exceeds the threshold.

    Args:
        boxes: [N, 4] rows of (x1, y1, x2, y2). Empty, flipped and non-finite ones overlap nothing.
        scores: [N]. Ties go to the lower index, and NaN ranks last.
        iou_threshold: an IoU equal to it does not drop a box.
        max_output: stop after this many boxes are kept.
        offset: 1 adds one to every width and height, for corners that name pixels inclusively.
        metric: what the threshold applies to. "ios" is the intersection over the smaller area,
            which also drops a part of an object. "diou" is IoU less a penalty for the distance
            between the centres, which spares close neighbours.

    Returns:
        The int64 indices of the kept boxes, best first. They are the same on every device.
    """
    try:
        return _suppress("nms", boxes, scores, None, iou_threshold, max_output, offset, metric)
    except TypeError as error:
        options = {"max_output": max_output, "offset": offset, "metric": metric}
        return record_or_raise(error, nms, boxes, scores, iou_threshold, **options)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    *,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
) -> Tensor:
    """`nms` in which only boxes with equal `idxs`, [N] arbitrary ids, suppress each other.

    The result, and `max_output`, run over all groups together.
    """
    try:
        groups = check.tensor("batched_nms", "idxs", idxs)
        return _suppress(
            "batched_nms", boxes, scores, groups, iou_threshold, max_output, offset, metric
        )
    except TypeError as error:
        options = {"max_output": max_output, "offset": offset, "metric": metric}
        return record_or_raise(error, batched_nms, boxes, scores, idxs, iou_threshold, **options)


def _suppress(
    name: str,
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
    offset: int,
    metric: str,
) -> Tensor:
    kept: Tensor = _op(
        check.tensor(name, "boxes", boxes),
        check.tensor(name, "scores", scores),
        groups,
        check.real(name, "iou_threshold", iou_threshold),
        check.optional_integer(name, "max_output", max_output),
        check.integer(name, "offset", offset),
        check.choice(name, "metric", metric, METRICS),
    )
    return kept


@torch.library.register_fake("detection_ops::nms")
def _fake_nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, *settings: Any) -> Tensor:
    check.same_device("nms" if idxs is None else "batched_nms", boxes, scores, idxs)
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
