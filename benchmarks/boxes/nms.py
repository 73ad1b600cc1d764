"""NMS, batched NMS and Soft-NMS.

torchvision's results will not do as the reference: its `batched_nms` rounds coordinates by shifting
them, and orders ties arbitrarily.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Annotated, Literal

import torch
import torchvision
from torch import Tensor

from benchmarks.harness import onnx_peer, openvino_peer, peers
from benchmarks.harness.checks import WrongResultError, allowance, compare_values
from benchmarks.harness.implementations import LIBRARIES, ready
from benchmarks.harness.proposals import Boxes, classes_of, draw_proposals
from benchmarks.harness.results import ONNX_RUNTIME, OPENVINO, OURS
from benchmarks.harness.workload import (
    NOT_EMPTY,
    Builder,
    Case,
    Count,
    Fraction,
    ImageSize,
    SingleRow,
    Spec,
    Variant,
)

_GIANT_EVERY = 1000  # boxes
_STRIP = 512  # boxes checked at a time
# soft_nms's defaults.
_SIGMA = 0.5
_MIN_SCORE = 1e-3

# Each but the first is the worst case of some way to do NMS.
Shape = Literal["clustered", "identical", "disjoint", "chain", "giants", "class-each"]


class Classes(Spec):
    """Labels for class-wise NMS: a box has its object's class, unless it is confused."""

    count: Count
    confusion: Fraction = 0.5  # share of boxes whose class is random


class Suppression(SingleRow):
    """NMS. With `classes`, or a list of `boxes` (one group each), it is `batched_nms`."""

    section = "nms"
    position = 2

    image_size: ImageSize
    boxes: Boxes | Annotated[tuple[Boxes, ...], NOT_EMPTY]
    iou_threshold: Fraction
    classes: Classes | None = None
    shape: Shape = "clustered"
    soft: Literal["gaussian", "linear"] | None = None  # Soft-NMS in place of NMS
    peers: bool = True  # false where they would run out of time or memory

    def __post_init__(self) -> None:
        if self.classes and isinstance(self.boxes, tuple):
            raise ValueError("classes: a list of boxes already sets the groups")
        if self.shape == "class-each" and (self.classes or isinstance(self.boxes, tuple)):
            raise ValueError("shape: class-each already sets the groups")

    def sort_key(self) -> tuple[int, ...]:
        parts = [self.boxes] if isinstance(self.boxes, Boxes) else self.boxes
        return self.soft is not None, self.shape != "clustered", sum(part.count for part in parts)

    def generate(self, rng: torch.Generator, device: str) -> SuppressionInputs:
        groups = None
        if isinstance(self.boxes, Boxes):
            boxes, scores, owners = draw_proposals(self.boxes, self.image_size, rng)
            if self.classes:
                groups = _labels(self.classes, owners, rng).to(device)
        else:
            parts = [draw_proposals(part, self.image_size, rng) for part in self.boxes]
            boxes = torch.cat([part.boxes for part in parts])
            scores = torch.cat([part.scores for part in parts])
            groups = torch.repeat_interleave(torch.tensor([p.count for p in self.boxes])).to(device)
        boxes, scores = _in_shape(self.shape, boxes, scores, self.image_size)
        if self.shape == "class-each":
            groups = torch.randperm(len(boxes), generator=rng).to(device)
        return SuppressionInputs(boxes.to(device), scores.to(device), groups, self.iou_threshold)

    def case(self, inputs: SuppressionInputs, variant: Variant, seed: int) -> Case:
        case = _soft_case(inputs, self.soft) if self.soft else _greedy_case(inputs)
        return case if self.peers else replace(case, builders={OURS: case.builders[OURS]})


@dataclass(frozen=True)
class SuppressionInputs:
    boxes: Tensor
    scores: Tensor
    groups: Tensor | None
    iou_threshold: float


def _labels(spec: Classes, owners: Tensor, rng: torch.Generator) -> Tensor:
    confused = torch.rand(len(owners), generator=rng) < spec.confusion
    guesses = torch.randint(spec.count, (len(owners),), generator=rng)
    return torch.where(confused, guesses, classes_of(owners, spec.count))


def _in_shape(
    shape: Shape, boxes: Tensor, scores: Tensor, image_size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    index = torch.arange(len(boxes))
    square = torch.tensor([0.0, 0, 10, 10])
    if shape == "identical":
        boxes = square.repeat(len(boxes), 1)
    elif shape == "disjoint":
        side = math.isqrt(len(boxes))
        boxes = square + 12 * torch.stack([index % side, index // side], 1).repeat(1, 2)
    elif shape == "chain":  # a box's IoU is 2/3 with the next, and 3/7 with the one after
        boxes = square + index[:, None] * torch.tensor([2, 0, 2, 0])
        scores = torch.linspace(1, 0, len(boxes))
    elif shape == "giants":
        whole = torch.tensor([0.0, 0, *image_size[::-1]])
        boxes = torch.where(index[:, None] % _GIANT_EVERY == 0, 0.7 * whole + 0.3 * boxes, boxes)
    return boxes, scores


def _greedy_case(inputs: SuppressionInputs) -> Case:
    builders: dict[str, Builder] = {
        name: partial(_call, ops, inputs) for name, ops in LIBRARIES.items()
    }
    if inputs.groups is None and inputs.boxes.is_cpu:
        builders |= peers.if_installed(
            {ONNX_RUNTIME: partial(_onnx_call, inputs), OPENVINO: partial(_openvino_call, inputs)}
        )
    # NMS is compute-bound, so its share of the copy bandwidth would mean nothing.
    return Case("nms", len(inputs.boxes), None, SuppressionCheck(inputs), builders)


def _soft_case(inputs: SuppressionInputs, method: str) -> Case:
    tensors = inputs.boxes, inputs.scores, inputs.groups
    ours = partial(
        LIBRARIES[OURS].soft_nms, *tensors, method=method, iou_threshold=inputs.iou_threshold
    )
    builders = ready(ours, partial(_soft_nms_loop, inputs, method))
    return Case("soft_nms", len(inputs.boxes), None, SoftSuppressionCheck(inputs, method), builders)


def _call(ops: ModuleType, inputs: SuppressionInputs) -> Callable[[], Tensor]:
    boxes, scores, groups = inputs.boxes, inputs.scores, inputs.groups
    if groups is None:
        return lambda: ops.nms(boxes, scores, inputs.iou_threshold)
    return lambda: ops.batched_nms(boxes, scores, groups, inputs.iou_threshold)


def _onnx_call(inputs: SuppressionInputs) -> Callable[[], Tensor]:
    """Suppress one group of boxes. ONNX wants yxyx, but IoU is the same with the axes swapped."""
    limit, threshold = torch.tensor([len(inputs.boxes)]), torch.tensor([inputs.iou_threshold])
    run = onnx_peer.node_call(
        "NonMaxSuppression", [inputs.boxes[None], inputs.scores[None, None], limit, threshold]
    )
    return lambda: run()[:, 2]  # rows of (image, class, box)


def _openvino_call(inputs: SuppressionInputs) -> Callable[[], Tensor]:
    """Suppress one group of boxes. OpenVINO wants yxyx, which gives the same IoU."""
    ops = openvino_peer.opset()
    limit = torch.tensor(len(inputs.boxes))
    thresholds = torch.tensor([inputs.iou_threshold, -torch.inf])  # of IoU, and of scores
    settings = [ops.constant(value.numpy()) for value in (limit, *thresholds)]
    run = openvino_peer.node_call(
        lambda *nodes: ops.non_max_suppression(*nodes, *settings, sort_result_descending=False),
        [inputs.boxes[None], inputs.scores[None, None]],
    )
    return lambda: run()[:, 2]  # rows of (image, class, box)


def _soft_nms_loop(inputs: SuppressionInputs, method: str) -> tuple[Tensor, Tensor]:
    """The baseline, as torchvision has no op: Bodla's loop, a group at a time to keep it short."""
    groups = torch.zeros_like(inputs.scores) if inputs.groups is None else inputs.groups
    chosen = [groups.new_empty(0, dtype=torch.int64)]
    chosen_scores = [inputs.scores[:0]]
    for group in groups.unique():
        (rows,) = ((groups == group) & (inputs.scores >= _MIN_SCORE)).nonzero(as_tuple=True)
        boxes, scores = inputs.boxes[rows], inputs.scores[rows]
        while len(rows):
            best = scores.argmax(0, keepdim=True)
            chosen.append(rows[best])
            chosen_scores.append(scores[best])
            iou = torchvision.ops.box_iou(boxes[best], boxes)[0].nan_to_num()
            if method == "gaussian":
                scores = scores * torch.exp(-iou * iou / _SIGMA)
            else:
                scores = scores * torch.where(iou > inputs.iou_threshold, 1 - iou, 1)
            (left,) = (scores.index_fill_(0, best, -1) >= _MIN_SCORE).nonzero(as_tuple=True)
            rows, boxes, scores = rows[left], boxes[left], scores[left]
    scores, order = torch.cat(chosen_scores).sort(descending=True)
    return torch.cat(chosen)[order], scores


class SuppressionCheck:
    """Proves that a result is the greedy selection, box by box."""

    def __init__(self, inputs: SuppressionInputs) -> None:
        self._inputs = inputs

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        (kept,) = results
        count = len(self._inputs.boxes)
        check_indices(kept, count)
        if exact and (_ranks(self._inputs.scores)[kept].diff() <= 0).any():
            raise WrongResultError("the kept boxes are repeated or out of order")
        wrong = misjudged_boxes(self._inputs, kept)
        if wrong > allowance(count, exact):
            raise WrongResultError(f"{wrong:,} of {count:,} boxes are wrongly kept or dropped")


class SoftSuppressionCheck:
    """Compares each box's final score with that of the plain loop."""

    def __init__(self, inputs: SuppressionInputs, method: str) -> None:
        self._zeros = torch.zeros_like(inputs.scores)
        self._expected = self._zeros.index_copy(0, *_soft_nms_loop(inputs, method))

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        kept, scores = results
        check_indices(kept, len(self._zeros))
        if (scores.diff() > 0).any():
            raise WrongResultError("the scores are out of order")
        compare_values(self._zeros.index_add(0, kept, scores), self._expected, exact)


def check_indices(indices: Tensor, count: int) -> None:
    vector = indices.dtype == torch.int64 and indices.dim() == 1
    if not vector or ((indices < 0) | (indices >= count)).any():
        raise WrongResultError("the result is not a list of box indices")


def misjudged_boxes(inputs: SuppressionInputs, kept: Tensor) -> int:
    """Count the boxes that `kept` wrongly holds or wrongly lacks.

    Greedy NMS is the only selection in which a box is dropped exactly when a kept box of its group
    outranks and overlaps it. Testing that needs no sequential pass.
    """
    boxes, rank = inputs.boxes, _ranks(inputs.scores)
    if len(boxes) == 0:
        return 0
    groups = torch.zeros_like(rank) if inputs.groups is None else inputs.groups
    threshold = boxes.new_tensor(inputs.iou_threshold)
    survives = torch.empty_like(rank, dtype=torch.bool)
    left, right = boxes[kept, 0], boxes[kept, 2]
    # In vertical strips, each box meets only the kept boxes near it.
    for strip in boxes[:, 0].argsort().split(_STRIP):
        near = kept[(right >= boxes[strip, 0].min()) & (left <= boxes[strip, 2].max())]
        suppressors = (rank[near] < rank[strip, None]) & (groups[near] == groups[strip, None])
        survives[strip] = ~(suppressors & (_iou(boxes[strip, None], boxes[near]) > threshold)).any(
            1
        )
    return int((survives != torch.zeros_like(survives).index_fill_(0, kept, True)).sum())


def _ranks(scores: Tensor) -> Tensor:
    """Return each box's place by descending score, then ascending index."""
    return scores.argsort(descending=True, stable=True).argsort()


def _iou(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    intersection = width.clamp(min=0) * height.clamp(min=0)
    return intersection / (_area(a) + _area(b) - intersection)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
