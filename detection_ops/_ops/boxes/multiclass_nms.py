"""A detector's post-processing for a batch: function, fake kernel and autograd."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from detection_ops._ops.boxes.formats import FORMATS, corners
from detection_ops._ops.boxes.nms import METRICS
from detection_ops._runtime import arguments as check
from detection_ops._runtime.dispatch import Op


class Detections(NamedTuple):
    """The detections of B images, best first, padded to D each."""

    boxes: Tensor  # [B, D, 4] as xyxy, padded with zeros
    scores: Tensor  # [B, D], padded with zeros
    labels: Tensor  # [B, D] int64 classes, padded with -1
    indices: Tensor  # [B, D] int64 rows of the input, padded with -1
    counts: Tensor  # [B] int64: how many of each image's D are detections


# Pickles and exported programs store this name, and load it only if it is registered.
Detections.__module__ = "detection_ops"
torch.serialization.add_safe_globals([Detections])
with contextlib.suppress(ImportError):  # the name is private, and only exporting needs it
    from torch.utils._pytree import _register_namedtuple

    _register_namedtuple(Detections, serialized_type_name="detection_ops.Detections")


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


@torch.library.register_fake("detection_ops::multiclass_nms")
def _fake_multiclass_nms(
    boxes: Tensor, scores: Tensor, _cut: float, _iou: float, max_detections: int, *_settings: Any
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
