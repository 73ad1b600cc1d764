"""A detector's post-processing for a batch."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from detection_ops._capture.onnx import onnx_form
from detection_ops._capture.onnx_ordering import places_of, top_k, top_k_mask, true_first
from detection_ops._ops.boxes.example_inputs import three_boxes
from detection_ops._ops.boxes.formats import FORMATS, NMS_METRICS, field_count, xyxy_or_rotated
from detection_ops._ops.boxes.onnx import comparable, exceeds, nms_keep_mask, require_expressible
from detection_ops._runtime import arguments as check
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel
from detection_ops._runtime.torch_private import register_named_tuple


@public
class Detections(NamedTuple):
    """The detections of B images, best first, padded to D each."""

    boxes: Tensor  # [B, D, 4] as xyxy, or rotated ones as they came. Padded with zeros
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
        box_format: how `boxes` are written, as for `box_iou`. Rotated ones have 5 or 8 numbers.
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
            check.choice(op, "metric", metric, NMS_METRICS),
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
    fields = field_count(FORMATS[box_format])
    return (
        boxes.new_empty(*shape, fields, dtype=None if boxes.is_floating_point() else torch.float64),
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
    picked = xyxy_or_rotated(boxes[where if per_class else where[:2]], FORMATS[box_format])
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
    """After the rows with no candidate go, each step sets the scores that it rules out to -inf."""
    require_expressible("multiclass_nms", metric, box_format, boxes=boxes, scores=scores)
    rows = _rows_that_may_pass(scores.float(), score_threshold)
    xyxy = xyxy_or_rotated(_take_rows(boxes, rows).float(), FORMATS[box_format])
    live = _candidates(
        _take_rows(scores, rows).float(), score_threshold, multi_label, pre_nms_top_k
    )
    kept = _keep_mask(comparable(xyxy), live, class_agnostic, iou_threshold, max_detections)
    live = live.where(kept, -math.inf)
    if multi_label:
        best, places = _best_of_each_image(live, max_detections)
        slots = places // scores.shape[2]
        labels = places - slots * scores.shape[2]
    else:
        # Each row's one label. Not by ReduceMax, which in OpenVINO makes -inf finite.
        labels = places_of(live).where(kept, 0).sum(2)
        live = live.gather(2, labels[..., None])
        best, slots = _best_of_each_image(live, max_detections)
        labels = functional.pad(labels, (0, max_detections)).gather(1, slots)

    found = best > -math.inf
    slots, labels = slots.where(found, 0), labels.where(found, 0)
    # The extra row is for an input with none.
    table = functional.pad(xyxy.flatten(1, -2), (0, 0, 0, 1))
    picks = slots * scores.shape[2] + labels if boxes.dim() == 4 else slots
    return (
        _take_rows(table, picks).where(found[..., None], 0).to(boxes.dtype),
        best.where(found, 0).to(scores.dtype),
        labels.where(found, -1),
        functional.pad(rows, (0, 1)).gather(1, slots).where(found, -1),
        found.sum(1),
    )


def _rows_that_may_pass(scores: Tensor, threshold: float) -> Tensor:
    """[B, K] rows, which others fill up. One is spare, so that no runtime meets K = 0."""
    # A runtime's maximum may be lost to a NaN, which the sum shows.
    may_pass = (scores.amax(2) > threshold) | scores.sum(2).isnan()
    if isinstance(scores.shape[0], int) and scores.shape[0] == 1:  # one image needs no filling
        return _indices_of(may_pass[0] | (places_of(may_pass) == 0))[None]
    most = may_pass.long().sum(1).amax(0)
    return true_first(may_pass).index_select(1, _indices_of(places_of(may_pass) <= most))


def _indices_of(flags: Tensor) -> Tensor:
    indices = flags.nonzero()[:, 0]
    # Without a bound on K, the exporter works out one for K * C that overflows.
    torch.sym_constrain_range(indices.shape[0], max=2**24)
    return indices


def _take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """[B, K, ...] from [B, N, ...]. OpenVINO cannot load a GatherElements of a slice."""
    return table[torch.arange(table.shape[0], device=table.device)[:, None], rows]


def _candidates(scores: Tensor, threshold: float, multi_label: bool, limit: int | None) -> Tensor:
    scores = scores.where(exceeds(scores, threshold), -math.inf)
    if not multi_label:
        # Not ArgMax, which in OpenVINO is a TopK.
        labels = places_of(scores)
        first = labels.where(scores == scores.amax(2, keepdim=True), scores.shape[2])
        scores = scores.where(labels == first.amin(2, keepdim=True), -math.inf)
    if limit == 0:
        return torch.full_like(scores, -math.inf)
    if limit is not None:
        best = top_k_mask(_padded(scores, limit), limit)[:, :-limit]
        scores = scores.where(best.view(scores.shape), -math.inf)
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
    padded = _padded(scores, count)
    places = top_k(padded, count)
    return padded.gather(1, places), places


def _padded(scores: Tensor, count: int) -> Tensor:
    """Each image's scores in a row of at least `count`, however few there are."""
    return functional.pad(scores.flatten(1), (0, count), value=-math.inf)


@doctor_example("multiclass_nms", [0.9, 0.7])
def _example(device: str) -> Tensor:
    boxes, scores = three_boxes(device)
    return multiclass_nms(
        boxes[None], scores[None, :, None], score_threshold=0, iou_threshold=0.5, max_detections=2
    ).scores
