"""Soft-NMS: function and fake kernel."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detection_ops._runtime import arguments as check
from detection_ops._runtime.dispatch import Op

# Exported programs store their places.
_METHODS = ("linear", "gaussian")


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None = None,
    *,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 1e-3,
    max_output: int | None = None,
    offset: int = 0,
) -> tuple[Tensor, Tensor]:
    """Soft-NMS (Bodla et al., 2017): takes the best box, lowers the scores around it, and repeats.

    Args:
        boxes: [N, 4], as for `nms`.
        scores: [N]. Ties go to the lower index.
        idxs: [N] arbitrary ids. If given, a box lowers only the scores in its own group.
        method: "gaussian" multiplies a score by exp(-iou² / sigma). "linear" multiplies it by
            1 - iou where the IoU is above `iou_threshold`.
        sigma: for "gaussian".
        iou_threshold: for "linear".
        score_threshold: a box is dropped once its score is below this, or if it is NaN.
        max_output: stop after this many boxes are chosen.
        offset: as for `nms`.

    Returns:
        The int64 indices of the boxes in the order chosen, and their scores when chosen.
    """
    op = "soft_nms"
    chosen: tuple[Tensor, Tensor] = _op(
        check.tensor(op, "boxes", boxes),
        check.tensor(op, "scores", scores),
        None if idxs is None else check.tensor(op, "idxs", idxs),
        check.choice(op, "method", method, _METHODS),
        check.real(op, "sigma", sigma),
        check.real(op, "iou_threshold", iou_threshold),
        check.real(op, "score_threshold", score_threshold),
        check.optional_integer(op, "max_output", max_output),
        check.integer(op, "offset", offset),
    )
    return chosen


@torch.library.register_fake("detection_ops::soft_nms")
def _fake_soft_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, *_settings: Any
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
