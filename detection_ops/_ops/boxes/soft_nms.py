"""Soft-NMS."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor

from detection_ops._capture.onnx import inexpressible, onnx_form
from detection_ops._ops.boxes.example_inputs import three_boxes
from detection_ops._ops.boxes.formats import nms_boxes
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arrays import Array, ndarray, on_arrays
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel

# Exported programs store their places.
_METHODS = ("linear", "gaussian")


@public
def soft_nms(
    boxes: Array,
    scores: Array,
    idxs: Array | None = None,
    *,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 1e-3,
    max_output: int | None = None,
    offset: int = 0,
    fmt: str = "xyxy",
) -> tuple[Array, Array]:
    """Soft-NMS (Bodla et al., 2017): takes the best box, lowers the scores around it, and repeats.

    Args:
        boxes: as for `nms`.
        scores: [N]. Ties go to the lower index.
        idxs: [N] arbitrary ids. If given, a box lowers only the scores in its own group.
        method: "gaussian" multiplies a score by exp(-iou² / sigma). "linear" multiplies it by
            1 - iou where the IoU is above `iou_threshold`.
        sigma: for "gaussian".
        iou_threshold: for "linear".
        score_threshold: a box is dropped once its score is below this, or if it is NaN.
        max_output: stop after this many boxes are chosen.
        offset: as for `nms`.
        fmt: as for `nms`.

    Returns:
        The int64 indices of the boxes in the order chosen, and their scores when chosen.
        NumPy arrays give arrays.
    """
    if isinstance(boxes, ndarray):
        return on_arrays(
            soft_nms,
            {"boxes": boxes, "scores": scores} | ({} if idxs is None else {"idxs": idxs}),
            method=method,
            sigma=sigma,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
            max_output=max_output,
            offset=offset,
            fmt=fmt,
        )
    op = "soft_nms"
    given, box_format = nms_boxes(op, check.tensor(op, "boxes", boxes), fmt)
    chosen: tuple[Tensor, Tensor] = _op(
        given,
        check.tensor(op, "scores", scores),
        None if idxs is None else check.tensor(op, "idxs", idxs),
        check.choice(op, "method", method, _METHODS),
        check.real(op, "sigma", sigma),
        check.real(op, "iou_threshold", iou_threshold),
        check.real(op, "score_threshold", score_threshold),
        check.optional_integer(op, "max_output", max_output),
        check.integer(op, "offset", offset),
        box_format,
    )
    return chosen


@fake_kernel("soft_nms")
def _fake_soft_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    method: int,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
    max_output: int | None,
    offset: int,
    box_format: int = 0,
) -> tuple[Tensor, Tensor]:
    check.same_device("soft_nms", boxes, scores, idxs)
    count = torch.library.get_ctx().new_dynamic_size()
    return boxes.new_empty(count, dtype=torch.int64), scores.new_empty(count)


def _attached(arguments: tuple[Any, ...], placeholder: Tensor) -> tuple[Tensor, Tensor]:
    """The op's results, in the graph, so that asking for the scores' derivative raises."""
    boxes, scores, *settings = arguments
    indices, lowered = _op.without_autograd(boxes.detach(), scores.detach(), *settings)
    return indices, lowered + placeholder.sum()


_op = Op(
    "soft_nms",
    _attached,
    lambda boxes, scores, *_: ((), (boxes, scores)),
    refusal="soft_nms has no derivative: pass boxes.detach() and scores.detach()",
)


@onnx_form("soft_nms")
def _onnx_soft_nms(*_arguments: Any) -> NoReturn:
    raise inexpressible("soft_nms", "Soft-NMS", "use nms, or call it outside the model")


@doctor_example("soft_nms", [0.9, 0.7, 0.2])
def _example(device: str) -> Tensor:
    return soft_nms(*three_boxes(device), method="linear")[1]
