"""A detector's post-processing for a batch."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from detection_ops._capture.onnx import onnx_form, top_k
from detection_ops._ops.boxes.example_inputs import three_boxes
from detection_ops._ops.boxes.formats import FORMATS, METRICS, corners
from detection_ops._ops.boxes.onnx import comparable, nms_keep_mask, require_expressible
from detection_ops._runtime import arguments as check
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel
from detection_ops._runtime.torch_private import register_named_tuple


@public
class Detections(NamedTuple):
    """The detections of B images, best first, padded to D each."""

    boxes: Tensor  # [B, D, 4] as xyxy, padded with zeros
    scores: Tensor  # [B, D], padded with zeros
    labels: Tensor  # [B, D] int64 classes, padded with -1
    indices: Tensor  # [B, D] int64 rows of the input, padded with -1
    counts: Tensor  # [B] int64: how many of each image's D are detections


# Pickles and exported programs store its name, and load it only if it is registered.
torch.serialization.add_safe_globals([Detections])
register_named_tuple(Detections)


@public
def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int,
    pre_nms_top_k: int | None = None,
    class_agnostic: bool = False,
    multi_label: bool = True,
    box_format: str = "xyxy",
    metric: str = "iou",
) -> Detections:
    """Turns dense boxes and scores into each image's best detections, without waiting for the GPU.

    A candidate is a box with one of its classes. Those that pass the score cut go through exact
    greedy NMS, class by class. Ties go to the lower box, then the lower class.

    Args:
        boxes: [B, N, 4], or [B, N, C, 4] for a box per class. Any view will do.
        scores: [B, N, C], without a background class. Any view will do.
        score_threshold: a candidate's score must be above it.
        iou_threshold: as for `nms`.
        max_detections: the most to return for an image, and the length of the results.
        pre_nms_top_k: only this many of an image's best candidates go through NMS.
        class_agnostic: boxes of different classes suppress each other too.
        multi_label: if false, a box is a candidate for its best class alone.
        box_format: how `boxes` are written: "xyxy", "xywh" or "cxcywh".
        metric: as for `nms`.
    """
    op = "multiclass_nms"
    return Detections(
        *_op(
            check.tensor(op, "boxes", boxes),
            check.tensor(op, "scores", scores),
            check.real(op, "score_threshold", score_threshold),
            check.real(op, "iou_threshold", iou_threshold),
            check.integer(op, "max_detections", max_detections),
            check.optional_integer(op, "pre_nms_top_k", pre_nms_top_k),
            check.flag(op, "class_agnostic", class_agnostic),
            check.flag(op, "multi_label", multi_label),
            check.choice(op, "box_format", box_format, FORMATS),
            check.choice(op, "metric", metric, METRICS),
        )
    )


@fake_kernel("multiclass_nms")
def _fake_multiclass_nms(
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
    check.same_device("multiclass_nms", boxes, scores)
    shape = (boxes.shape[0], max_detections)
    return (
        boxes.new_empty(*shape, 4, dtype=None if boxes.is_floating_point() else torch.float64),
        scores.new_empty(shape),
        boxes.new_empty(shape, dtype=torch.int64),
        boxes.new_empty(shape, dtype=torch.int64),
        boxes.new_empty(shape[0], dtype=torch.int64),
    )


def _gathered(
    arguments: tuple[Any, ...], _placeholder: None, boxes: Tensor, scores: Tensor
) -> tuple[Tensor, ...]:
    """The op's results, with the boxes and scores picked out again where autograd can see it."""
    found = Detections(*_op.without_autograd(boxes.detach(), scores.detach(), *arguments[2:]))
    *_, box_format, _metric = arguments
    # The padding's index and label, -1, pick out a row and a class of zeros.
    per_class = boxes.dim() == 4
    boxes = functional.pad(boxes, (0, 0, 0, 1, 0, 1) if per_class else (0, 0, 0, 1))
    scores = functional.pad(scores, (0, 1, 0, 1))
    image = torch.arange(boxes.shape[0], device=boxes.device)[:, None]
    where = image, found.indices, found.labels
    picked = corners(boxes[where if per_class else where[:2]], FORMATS[box_format])
    return picked.to(found.boxes.dtype), scores[where], *found[2:]


_op = Op("multiclass_nms", _gathered, lambda boxes, scores, *_: ((boxes, scores), ()))


@onnx_form("multiclass_nms")
def _onnx_multiclass_nms(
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
    require_expressible("multiclass_nms", metric, boxes=boxes, scores=scores)
    xyxy = corners(boxes.float(), FORMATS[box_format])
    live = _candidates(scores.float(), score_threshold, multi_label, pre_nms_top_k)
    kept = _keep_mask(comparable(xyxy), live, class_agnostic, iou_threshold, max_detections)
    best, places = _best_of_each_image(live.where(kept, -math.inf), max_detections)

    found = best > -math.inf
    rows = places // scores.shape[2]
    labels = places - rows * scores.shape[2]
    # The padding picks out a row of zeros.
    table = functional.pad(xyxy.flatten(1, -2), (0, 0, 0, 1))
    picks = (places if boxes.dim() == 4 else rows).where(found, table.shape[1] - 1)
    return (
        table.gather(1, picks[..., None].expand(-1, -1, 4)).to(boxes.dtype),
        best.where(found, 0).to(scores.dtype),
        labels.where(found, -1),
        rows.where(found, -1),
        found.sum(1),
    )


def _candidates(scores: Tensor, threshold: float, multi_label: bool, limit: int | None) -> Tensor:
    scores = scores.where(scores > threshold, -math.inf)
    if not multi_label:
        labels = torch.arange(scores.shape[2], device=scores.device)
        scores = scores.where(labels == scores.argmax(2, keepdim=True), -math.inf)
    if limit is not None:
        flat = scores.flatten(1)
        best, places = top_k(flat, torch.sym_min(limit, flat.shape[1]))
        scores = torch.full_like(flat, -math.inf).scatter(1, places, best).view(scores.shape)
    return scores


def _keep_mask(
    xyxy: Tensor, scores: Tensor, class_agnostic: bool, iou_threshold: float, limit: int
) -> Tensor:
    """Which of [B, N, C] scores are kept. ONNX's classes share their boxes, and never compete."""
    if class_agnostic:
        if xyxy.dim() == 3:
            xyxy = xyxy[:, :, None].expand(*scores.shape, 4)
        kept = nms_keep_mask(xyxy.flatten(1, 2), scores.flatten(1)[:, None], iou_threshold, limit)
        return kept.view(scores.shape)
    by_class = scores.transpose(1, 2)
    if xyxy.dim() == 3:
        return nms_keep_mask(xyxy, by_class, iou_threshold, limit).transpose(1, 2)
    xyxy = xyxy.transpose(1, 2).flatten(0, 1)
    kept = nms_keep_mask(xyxy, by_class.flatten(0, 1)[:, None], iou_threshold, limit)
    return kept.view(by_class.shape).transpose(1, 2)


def _best_of_each_image(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Exactly `count`, however few scores there are."""
    return top_k(functional.pad(scores.flatten(1), (0, count), value=-math.inf), count)


@doctor_example("multiclass_nms", [0.9, 0.7])
def _example(device: str) -> Tensor:
    boxes, scores = three_boxes(device)
    return multiclass_nms(
        boxes[None], scores[None, :, None], score_threshold=0, iou_threshold=0.5, max_detections=2
    ).scores
