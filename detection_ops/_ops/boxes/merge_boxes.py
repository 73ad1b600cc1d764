"""Merging overlapping boxes, for tiled inference and ensembles."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from detection_ops._capture.onnx import inexpressible, onnx_form
from detection_ops._ops.boxes.example_inputs import three_boxes
from detection_ops._ops.boxes.formats import MERGE_METRICS
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arrays import Array, ndarray, on_arrays
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel
from detection_ops._runtime.torch_private import register_named_tuple

# Exported programs store their places.
_METHODS = ("union", "weighted")


@public
class Merged(NamedTuple):
    """K merged boxes, best first, from N. The fields are NumPy arrays if the inputs were."""

    boxes: Tensor  # [K, 4]
    scores: Tensor  # [K]: each group's best
    indices: Tensor  # [K] int64: the boxes that NMS keeps
    owners: Tensor  # [N] int64: the row of the result that each box went to


# Pickles and exported programs store its name, and load it only if it is registered.
torch.serialization.add_safe_globals([Merged])
register_named_tuple(Merged)


@public
def merge_boxes(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    idxs: Array | None = None,
    *,
    metric: str = "iou",
    method: str = "union",
) -> Merged:
    """Greedy NMS in which each suppressed box is merged into the best kept box that suppresses it.

    Args:
        boxes: [N, 4] rows of (x1, y1, x2, y2), as for `nms`.
        scores: [N].
        iou_threshold: as for `nms`.
        idxs: [N] arbitrary ids, such as classes. If given, only boxes with equal ones merge.
        metric: as for `nms`. "ios" joins an object to its fragments.
        method: "union" gives a group's bounding box, for tiled inference. "weighted" gives its mean
            weighted by score, for ensembles.
    """
    if isinstance(boxes, ndarray):
        arrays = {"boxes": boxes, "scores": scores} | ({} if idxs is None else {"idxs": idxs})
        settings = {"iou_threshold": iou_threshold, "metric": metric, "method": method}
        return on_arrays(merge_boxes, arrays, **settings)
    op = "merge_boxes"
    return Merged(
        *_op(
            check.tensor(op, "boxes", boxes),
            check.tensor(op, "scores", scores),
            None if idxs is None else check.tensor(op, "idxs", idxs),
            check.real(op, "iou_threshold", iou_threshold),
            check.choice(op, "metric", metric, MERGE_METRICS),
            check.choice(op, "method", method, _METHODS),
        )
    )


@fake_kernel("merge_boxes")
def _fake_merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    metric: int,
    method: int,
) -> tuple[Tensor, ...]:
    check.same_device("merge_boxes", boxes, scores, idxs)
    count = torch.library.get_ctx().new_dynamic_size()
    return (
        boxes.new_empty(count, 4, dtype=None if boxes.is_floating_point() else torch.float64),
        scores.new_empty(count),
        boxes.new_empty(count, dtype=torch.int64),
        boxes.new_empty(boxes.shape[0], dtype=torch.int64),
    )


def _attached(arguments: tuple[Any, ...], placeholder: Tensor) -> tuple[Tensor, ...]:
    """The op's results, in the graph, so that asking for a derivative raises."""
    boxes, scores, *settings = arguments
    merged, best, *integers = _op.without_autograd(boxes.detach(), scores.detach(), *settings)
    zero = placeholder.sum()
    return merged - zero, best - zero, *integers


_op = Op(
    "merge_boxes",
    _attached,
    lambda boxes, scores, *_: ((), (boxes, scores)),
    refusal="merge_boxes has no derivative: pass boxes.detach() and scores.detach()",
)


@onnx_form("merge_boxes")
def _onnx_merge_boxes(*_arguments: Any) -> NoReturn:
    raise inexpressible("merge_boxes", "merging", "use nms, or call it outside the model")


@doctor_example("merge_boxes", [0, 0, 4, 4, 8, 8, 9, 9])
def _example(device: str) -> Tensor:
    return merge_boxes(*three_boxes(device), 0.5).boxes
