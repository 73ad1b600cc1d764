"""The steps from a batch's decoded boxes to its best ones. None waits for the GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from detection_ops._models.host import upload
from detection_ops._ops.boxes.multiclass_nms import Detections, multiclass_nms
from detection_ops._ops.boxes.nms import batched_nms

ImageSizes = Sequence[tuple[int, int]]


# Scores are probabilities, so these do what infinities would. An AOTInductor package stores an op's
# arguments as JSON, which has none.
ANY_SCORE = -1.0
ANY_OVERLAP = 2.0


def clipped(boxes: Tensor, image_sizes: ImageSizes | Tensor) -> Tensor:
    """[B, ..., 4] boxes, each within its own image's (height, width)."""
    if isinstance(image_sizes, Tensor):
        heights, widths = image_sizes.unbind(1)
        limits = torch.stack([widths, heights] * 2, 1).to(boxes.dtype)
    else:
        corners = [[width, height] * 2 for height, width in image_sizes]
        limits = upload(corners, boxes.dtype, boxes.device)
    limits = limits.view(-1, *[1] * (boxes.dim() - 2), 4)
    return boxes.clamp(min=0).minimum(limits)


def large_enough(boxes: Tensor, least_side: float) -> Tensor:
    low, high = boxes.chunk(2, -1)
    return (high - low >= least_side).all(-1)


def rows_of(batch: Tensor, rows: Tensor) -> Tensor:
    """The [B, K] `rows` of a [B, N, 4] batch."""
    return batch.gather(1, rows[..., None].expand(-1, -1, 4))


def suppress(
    boxes: Tensor, scores: Tensor, score_threshold: float, iou_threshold: float, limit: int | None
) -> Detections:
    """`multiclass_nms`, with no more padding than there are candidates, however large `limit`."""
    candidates = scores.shape[1] * scores.shape[2]
    return multiclass_nms(
        boxes,
        scores,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=candidates if limit is None else min(limit, candidates),
    )


def counting_background(found: Detections) -> Detections:
    """For scores that left out class 0. The padding stays -1."""
    return found._replace(labels=found.labels + (found.labels >= 0))


def suppress_in_groups(
    boxes: Tensor,
    scores: Tensor,
    wanted: Tensor,
    groups: Tensor,
    group_count: int,
    iou_threshold: float,
    limit: int | None,
) -> Detections:
    """`batched_nms` of each image's `wanted` boxes. They are [B, N, 4], and the others [B, N]."""
    if _is_free_to_read(boxes):
        return _suppress_each_image(boxes, scores, wanted, groups, iou_threshold, limit)
    # The table costs a GPU less than waiting for each image would.
    return suppress_by_table(boxes, scores, wanted, groups, group_count, iou_threshold, limit)


def suppress_by_table(
    boxes: Tensor,
    scores: Tensor,
    wanted: Tensor,
    groups: Tensor,
    group_count: int,
    iou_threshold: float,
    limit: int | None,
) -> Detections:
    """`suppress_in_groups` in fixed shapes, through a table of scores by group."""
    member = groups[..., None] == torch.arange(group_count, device=groups.device)
    table = scores[..., None].where(member & wanted[..., None], -math.inf)
    return suppress(boxes, table, ANY_SCORE, iou_threshold, limit)


def _is_free_to_read(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


def _suppress_each_image(
    boxes: Tensor,
    scores: Tensor,
    wanted: Tensor,
    groups: Tensor,
    iou_threshold: float,
    limit: int | None,
) -> Detections:
    width = scores.shape[1] if limit is None else min(limit, scores.shape[1])
    indices = torch.full((len(scores), width), -1, device=scores.device)
    for image, candidates in enumerate(wanted & (scores > -math.inf)):
        rows = candidates.nonzero()[:, 0]
        picked = boxes[image, rows], scores[image, rows], groups.expand_as(scores)[image, rows]
        kept = batched_nms(*picked, iou_threshold, max_output=width)
        indices[image, : len(kept)] = rows[kept]
    found, rows = indices >= 0, indices.clamp(min=0)
    return Detections(
        rows_of(boxes, rows).where(found[..., None], 0),
        scores.gather(1, rows).where(found, 0),
        groups.expand_as(scores).gather(1, rows).where(found, -1),
        indices,
        found.sum(1),
    )
