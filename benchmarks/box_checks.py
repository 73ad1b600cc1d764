"""The checks of the ops on boxes alone. See checks.py."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torchvision
from torch import Tensor

from benchmarks import loops, reference
from benchmarks.harness.checks import WrongResultError, allowance, compare_values
from benchmarks.workloads import HeadInputs, IouInputs, SuppressionInputs
from detection_ops import Detections


class SuppressionCheck:
    """Proves that a result is the greedy selection, box by box."""

    def __init__(self, inputs: SuppressionInputs) -> None:
        self._inputs = inputs

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        (kept,) = results
        count = len(self._inputs.boxes)
        _check_indices(kept, count)
        if exact and (reference.ranks(self._inputs.scores)[kept].diff() <= 0).any():
            raise WrongResultError("the kept boxes are repeated or out of order")
        wrong = reference.misjudged_boxes(self._inputs, kept)
        if wrong > allowance(count, exact):
            raise WrongResultError(f"{wrong:,} of {count:,} boxes are wrongly kept or dropped")


class SoftSuppressionCheck:
    """Compares each box's final score with that of the plain loop."""

    def __init__(self, inputs: SuppressionInputs) -> None:
        self._zeros = torch.zeros_like(inputs.scores)
        self._expected = self._zeros.index_copy(0, *loops.soft_nms(inputs))

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        kept, scores = results
        _check_indices(kept, len(self._zeros))
        if (scores.diff() > 0).any():
            raise WrongResultError("the scores are out of order")
        compare_values(self._zeros.index_add(0, kept, scores), self._expected, exact)


class HeadCheck:
    """Proves that each image's detections are the start of its greedy selection."""

    def __init__(self, inputs: HeadInputs) -> None:
        self._inputs = inputs

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        if isinstance(results, Detections):
            counts = results.counts.tolist()
            results = [part[i, :count] for i, count in enumerate(counts) for part in results[:4]]
        for image in range(len(self._inputs.scores)):
            self._check_image(image, results[4 * image : 4 * image + 4], exact)

    def _check_image(self, image: int, found: Sequence[Tensor], exact: bool) -> None:
        spec, boxes, table = (
            self._inputs.spec,
            self._inputs.boxes[image],
            self._inputs.scores[image],
        )
        found_boxes, found_scores, labels, rows = found
        _check_indices(rows, len(table))
        _check_indices(labels, spec.classes)
        if not (found_boxes.equal(boxes[rows]) and found_scores.equal(table[rows, labels])):
            raise WrongResultError("the boxes or scores are not those that the indices name")

        scores = table.flatten()
        order = scores.argsort(descending=True, stable=True)
        kept = order.argsort()[rows * spec.classes + labels]
        order = order[: int((scores > spec.score_threshold).sum())]
        if len(kept) == spec.max_detections:  # nothing is known of the candidates after the last
            order = order[: int(kept.max()) + 1]
        if len(kept) > spec.max_detections:
            raise WrongResultError(f"there are {len(kept):,} detections")
        candidates = boxes[order // spec.classes], scores[order], order % spec.classes
        SuppressionCheck(SuppressionInputs(*candidates, spec.iou_threshold))([kept], exact)


class IouCheck:
    """Compares every pair with float64 values."""

    def __init__(self, inputs: IouInputs) -> None:
        self._inputs = inputs

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        (iou,) = results
        rows, columns = self._inputs.rows.double(), self._inputs.columns.double()
        if iou.shape != (len(rows), len(columns)):
            raise WrongResultError(f"the shape is {list(iou.shape)}")
        compare_values(iou, torchvision.ops.box_iou(rows, columns).nan_to_num(), exact)


def _check_indices(indices: Tensor, count: int) -> None:
    vector = indices.dtype == torch.int64 and indices.dim() == 1
    if not vector or ((indices < 0) | (indices >= count)).any():
        raise WrongResultError("the result is not a list of box indices")
