"""Greedy non-maximum suppression."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import onnx_form
from detection_ops._capture.onnx_ordering import (
    descending_order,
    places_of,
    running_count,
    starts_of_runs,
    true_first,
)
from detection_ops._capture.script import script_form, to_choice, to_float
from detection_ops._ops.boxes.example_inputs import three_boxes, three_rotated_boxes
from detection_ops._ops.boxes.formats import (
    NMS_METRICS,
    needs_conversion,
    nms_boxes,
    script_format,
    widened,
    xyxy_or_rotated,
)
from detection_ops._ops.boxes.onnx import comparable, nms_keep_mask, require_expressible
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arrays import Array, ndarray, on_arrays
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel, registered
from detection_ops._runtime.subclasses import with_one_subclass

_op = registered("nms")

_INTEGERS = {torch.int8, torch.int16, torch.int32, torch.int64}
_INTEGERS |= {torch.uint8, torch.uint16, torch.uint32, torch.uint64}


@public
def nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
    fmt: str = "xyxy",
) -> Array:
    """Exact greedy NMS: drops each box whose IoU with a better, kept box exceeds the threshold.

    Args:
        boxes: [N, 4] rows of (x1, y1, x2, y2), or as `fmt` says. Empty, flipped and non-finite
            ones overlap nothing.
        scores: [N]. Ties go to the lower index, and NaN ranks last.
        iou_threshold: an IoU equal to it does not drop a box.
        max_output: stop after this many boxes are kept.
        offset: 1 adds one to every width and height, for corners that name pixels inclusively.
        metric: what the threshold applies to. "ios" is the intersection over the smaller area,
            which also drops a part of an object. "diou" is IoU less a penalty for the distance
            between the centres, which spares close neighbours, and is for upright boxes. "probiou"
            is for rotated ones.
        fmt: how `boxes` are written, as for `box_iou`. Rotated formats take no `offset`.

    Returns:
        The int64 indices of the kept boxes, best first. They are the same on every device.
        NumPy arrays give an array.
    """
    if isinstance(boxes, ndarray):
        settings = {"max_output": max_output, "offset": offset, "metric": metric, "fmt": fmt}
        arrays = {"boxes": boxes, "scores": scores}
        return on_arrays(nms, arrays, iou_threshold=iou_threshold, **settings)
    try:
        return _suppress("nms", boxes, scores, None, iou_threshold, max_output, offset, metric, fmt)
    except TypeError as error:
        options = {"max_output": max_output, "offset": offset, "metric": metric, "fmt": fmt}
        return record_or_raise(error, nms, boxes, scores, iou_threshold, **options)


@public
def batched_nms(
    boxes: Array,
    scores: Array,
    idxs: Array,
    iou_threshold: float,
    *,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
    fmt: str = "xyxy",
) -> Array:
    """`nms` in which only boxes with equal `idxs`, [N] arbitrary ids, suppress each other.

    The result, and `max_output`, run over all groups together.
    """
    if isinstance(boxes, ndarray):
        settings = {"max_output": max_output, "offset": offset, "metric": metric, "fmt": fmt}
        arrays = {"boxes": boxes, "scores": scores, "idxs": idxs}
        return on_arrays(batched_nms, arrays, iou_threshold=iou_threshold, **settings)
    try:
        if not isinstance(idxs, Tensor) and _has_no_boxes(boxes):
            idxs = boxes.new_empty(0)
        groups = check.tensor("batched_nms", "idxs", idxs)
        return _suppress(
            "batched_nms", boxes, scores, groups, iou_threshold, max_output, offset, metric, fmt
        )
    except TypeError as error:
        options = {"max_output": max_output, "offset": offset, "metric": metric, "fmt": fmt}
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
    fmt: str,
) -> Tensor:
    boxes, box_format = nms_boxes(name, boxes, fmt)
    settings = (
        check.real(name, "iou_threshold", iou_threshold),
        check.optional_integer(name, "max_output", max_output),
        check.integer(name, "offset", offset),
        check.choice(name, "metric", metric, NMS_METRICS),
        box_format,
    )
    kept: Tensor
    # Usual calls pay nothing for the unusual ones. A compiler cannot try the op first.
    if isinstance(boxes, Tensor) and isinstance(scores, Tensor) and not is_compiling():
        try:
            kept = _op(boxes, scores, groups, *settings)
            return kept
        except (TypeError, ValueError):
            pass  # if the input is bad, the next call says so
    kept = _op(*_as_torchvision_takes(name, boxes, scores, groups), *settings)
    return kept


def _as_torchvision_takes(name: str, boxes: Tensor, scores: Tensor, groups: Tensor | None) -> Any:
    check.tensor(name, "boxes", boxes)
    if groups is not None and _has_no_boxes(boxes):
        return boxes.reshape(0), boxes.new_empty(0, dtype=torch.float32), boxes.new_empty(0)
    check.tensor(name, "scores", scores)
    boxes, scores, groups = with_one_subclass((boxes, scores, groups))
    if scores.dtype in _INTEGERS:  # it takes them on CUDA
        scores = scores.double()
    if groups is not None and not (groups.is_meta or boxes.is_meta):
        groups = groups.to(boxes.device)
    return boxes, scores, groups


def _has_no_boxes(boxes: Any) -> bool:
    """Then torchvision's `batched_nms` looks at nothing else. A tracer would keep the answer."""
    traced = is_compiling() or torch.jit.is_tracing()
    return isinstance(boxes, Tensor) and not traced and boxes.numel() == 0


@fake_kernel("nms")
def _fake_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
    offset: int,
    metric: int = 0,
    box_format: int = 0,
) -> Tensor:
    check.same_device("nms" if idxs is None else "batched_nms", boxes, scores, idxs)
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@onnx_form("nms")
def _onnx_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
    offset: int,
    metric: int = 0,
    box_format: int = 0,
) -> Tensor:
    require_expressible("nms" if idxs is None else "batched_nms", metric, box_format, boxes=boxes)
    count = scores.shape[0]
    order = _ranking(scores)
    # Ranks replace the scores, as ONNX does not say where NMS puts ties and NaN.
    ranks = -torch.arange(count, dtype=torch.float32, device=scores.device)[None]
    if idxs is not None:
        # Each group is a class, in which the other groups' boxes take no part.
        ranks = torch.where(_members(idxs)[:, order], ranks, -math.inf)
    ranked = comparable(boxes.float()[order], offset)
    limit = count if max_output is None else max_output
    kept = nms_keep_mask(ranked[None], ranks[None], iou_threshold, limit)[0].any(0)
    if max_output is not None:
        kept = kept & (running_count(kept) <= max_output)
    return order[kept.nonzero()[:, 0]]


def _ranking(scores: Tensor) -> Tensor:
    """Descending score, then ascending index, with NaN after even -inf."""
    scores = widened(scores)
    ordered = _is_number(scores)
    order = descending_order(scores.where(ordered, -math.inf))
    return order[true_first(ordered[order])]


def _is_number(values: Tensor) -> Tensor:
    """Not by IsNaN, after which OpenVINO's Where gives zeros for widened float16."""
    return values <= math.inf  # see `exceeds`


def _members(ids: Tensor) -> Tensor:
    """[G, N]: which boxes are in each group. All NaNs are one group."""
    if not ids.is_floating_point():
        ids = ids.long()
        return torch.eq(ids, _distinct(ids)[:, None])
    ids = widened(ids)
    named = _is_number(ids)
    ids = ids.where(named, 0)
    return torch.cat([(ids == _distinct(ids)[:, None]) & named, ~named[None]])


def _distinct(ids: Tensor) -> Tensor:
    """TensorRT has no Unique."""
    ordered = ids.topk(ids.shape[0]).values
    return ordered[(starts_of_runs(ordered) | (places_of(ids) == 0)).nonzero()[:, 0]]


@script_form(nms)
def _script_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: int | float,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
    fmt: str = "xyxy",
) -> Tensor:
    threshold = to_float(iou_threshold)
    return _script_suppress("nms", boxes, scores, None, threshold, max_output, offset, metric, fmt)


@script_form(batched_nms)
def _script_batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: int | float,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
    fmt: str = "xyxy",
) -> Tensor:
    return _script_suppress(
        "batched_nms", boxes, scores, idxs, to_float(iou_threshold), max_output, offset, metric, fmt
    )


def _script_suppress(
    name: str,
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
    offset: int,
    metric: str,
    fmt: str,
) -> Tensor:
    choice = to_choice(name, "metric", metric, ["iou", "ios", "diou", "probiou"])
    box_format = script_format(name, fmt)
    if needs_conversion(fmt):
        boxes, box_format = boxes if boxes.numel() == 0 else xyxy_or_rotated(boxes, fmt), 0
    return torch.ops.detection_ops.nms(
        boxes, scores, groups, iou_threshold, max_output, offset, choice, box_format
    )


@doctor_example("nms", [1, 2])
def _example(device: str) -> Tensor:
    return nms(*three_boxes(device), 0.5)


@doctor_example("batched_nms", [1, 0, 2])
def _batched_example(device: str) -> Tensor:
    return batched_nms(*three_boxes(device), torch.tensor([0, 1, 0], device=device), 0.5)


@doctor_example("nms, rotated", [1, 2])
def _rotated_example(device: str) -> Tensor:
    return nms(*three_rotated_boxes(device), 0.5, fmt="cxcywhr")
