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
from benchmarks.harness.checks import Deferred, WrongResultError, allowance, compare_values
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
    Spec,
    Variant,
    Yardstick,
    YardstickRow,
)

_GIANT_EVERY = 1000  # boxes
_STRIP = 512  # boxes checked at a time
# soft_nms's defaults.
_SIGMA = 0.5
_MIN_SCORE = 1e-3

# Each but the first is the worst case of some way to do NMS.
Shape = Literal[
    "clustered", "identical", "disjoint", "chain", "giants", "class-each", "spectrogram", "lines"
]
# What makes a shape's boxes about square, along x. A power of two leaves every IoU as it is.
_TO_SQUARES = {"spectrogram": 2.0**15, "lines": 2.0**-15}


class Classes(Spec):
    """Labels for class-wise NMS: a box has its object's class, unless it is confused."""

    count: Count
    confusion: Fraction = 0.5  # share of boxes whose class is random


class Suppression(YardstickRow):
    """NMS. With `classes`, or a list of `boxes` (one group each), it is `batched_nms`."""

    section = "nms"
    position = 2

    image_size: ImageSize
    boxes: Boxes | Annotated[tuple[Boxes, ...], NOT_EMPTY]
    iou_threshold: Fraction
    images: Count = 1  # each draws the list of `boxes` anew, in groups of its own
    classes: Classes | None = None
    shape: Shape = "clustered"
    soft: Literal["gaussian", "linear"] | None = None  # Soft-NMS in place of NMS
    peers: bool = True  # false where they would run out of time or memory

    def __post_init__(self) -> None:
        if self.classes and isinstance(self.boxes, tuple):
            raise ValueError("classes: a list of boxes already sets the groups")
        if self.shape == "class-each" and (self.classes or isinstance(self.boxes, tuple)):
            raise ValueError("shape: class-each already sets the groups")
        if self.images > 1 and not isinstance(self.boxes, tuple):
            raise ValueError("images: expected a list of boxes, with the groups of one image")
        if self.ratio and (self.soft or self.shape not in _TO_SQUARES):
            raise ValueError(f"ratio: only NMS of {' or '.join(_TO_SQUARES)} has a yardstick")

    def sort_key(self) -> tuple[int, ...]:
        parts = [self.boxes] if isinstance(self.boxes, Boxes) else self.boxes
        count = self.images * sum(part.count for part in parts)
        return self.soft is not None, self.shape != "clustered", count

    def generate(self, rng: torch.Generator, device: str) -> SuppressionInputs:
        groups, start = None, rng.clone_state()
        if isinstance(self.boxes, Boxes):
            boxes, scores, owners = draw_proposals(self.boxes, self.image_size, rng)
            if self.classes:
                groups = _labels(self.classes, owners, rng).to(device)
        else:
            parts = [
                draw_proposals(part, self.image_size, rng) for part in self.boxes * self.images
            ]
            boxes = torch.cat([part.boxes for part in parts])
            scores = torch.cat([part.scores for part in parts])
            groups = torch.repeat_interleave(torch.tensor([len(p.boxes) for p in parts])).to(device)
        boxes, scores = in_shape(self.shape, boxes, scores, self.image_size, start)
        if self.shape == "class-each":
            groups = torch.randperm(len(boxes), generator=rng).to(device)
        return SuppressionInputs(boxes.to(device), scores.to(device), groups, self.iou_threshold)

    def case(self, inputs: SuppressionInputs, variant: Variant, seed: int) -> Case:
        case = _soft_case(inputs, self.soft) if self.soft else _greedy_case(inputs)
        if self.shape in _TO_SQUARES and not self.soft:
            scale = inputs.boxes.new_tensor([_TO_SQUARES[self.shape], 1] * 2)
            squares = _call(LIBRARIES[OURS], replace(inputs, boxes=inputs.boxes * scale))
            case = replace(case, yardstick=Yardstick("squares", squares))
        return case if self.peers else replace(case, builders={OURS: case.builders[OURS]})


@dataclass(frozen=True)
class SuppressionInputs:
    boxes: Tensor
    scores: Tensor
    groups: Tensor | None
    iou_threshold: float
    # For the check, where `boxes` only bound the true ones: the overlaps of two lists of rows.
    overlaps: Callable[[Tensor, Tensor], Tensor] | None = None


def _labels(spec: Classes, owners: Tensor, rng: torch.Generator) -> Tensor:
    confused = torch.rand(len(owners), generator=rng) < spec.confusion
    guesses = torch.randint(spec.count, (len(owners),), generator=rng)
    return torch.where(confused, guesses, classes_of(owners, spec.count))


def in_shape(
    shape: Shape, boxes: Tensor, scores: Tensor, image_size: tuple[int, int], rng: torch.Generator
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
    elif shape == "spectrogram":
        boxes, scores = _spectrogram(len(boxes), rng)
    elif shape == "lines":
        boxes, scores = _lines(len(boxes), image_size, rng)
    return boxes, scores


def _spectrogram(count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Twenty calls a second, in seconds by hertz. Hours of them need float64."""
    start, length, low, band = torch.rand(4, count, generator=rng, dtype=torch.float64)
    x, y = start * count / 20, 1000 + 3000 * low
    boxes = torch.stack([x, y, x + 0.05 + 0.1 * length, y + 2100 + 2000 * band], 1)
    return boxes, torch.rand(count, generator=rng)


def _lines(count: int, image_size: tuple[int, int], rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Lines over 80% of the page wide, and about 2^-15 of that high."""
    height, width = image_size
    left, right, top, thickness, scores = torch.rand(5, count, generator=rng)
    y1, y2 = top * height, top * height + (0.6 + 0.6 * thickness) * width / 2**15
    return torch.stack([0.1 * left * width, y1, (1 - 0.1 * right) * width, y2], 1), scores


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
    check = Deferred(partial(SoftSuppressionCheck, inputs, method))
    return Case("soft_nms", len(inputs.boxes), None, check, builders)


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
    survives = first_suppressors(inputs, kept) == len(kept)
    return int((survives != torch.zeros_like(survives).index_fill_(0, kept, True)).sum())


def first_suppressors(inputs: SuppressionInputs, kept: Tensor) -> Tensor:
    """Return the first place in `kept` of a box that suppresses each box, or else its length."""
    boxes, rank = inputs.boxes, _ranks(inputs.scores)
    first = torch.full_like(rank, len(kept))
    if len(kept) == 0:
        return first
    groups = torch.zeros_like(rank) if inputs.groups is None else inputs.groups
    threshold = boxes.new_tensor(inputs.iou_threshold)
    overlaps = inputs.overlaps or (lambda rows, columns: _iou(boxes[rows, None], boxes[columns]))
    # In strips across the axis on which the boxes are thinner, each meets only those near it.
    shares = (boxes[:, 2:] - boxes[:, :2]).mean(0) / (boxes[:, 2:].amax(0) - boxes[:, :2].amin(0))
    axis = int(shares.argmin())
    low, high = boxes[:, axis], boxes[:, axis + 2]
    kept_low, kept_high = low[kept], high[kept]
    for strip in low.argsort().split(_STRIP):
        places = ((kept_high >= low[strip].min()) & (kept_low <= high[strip].max())).nonzero()[:, 0]
        if len(places):
            near = kept[places]
            rivals = (rank[near] < rank[strip, None]) & (groups[near] == groups[strip, None])
            first[strip] = places.where(
                rivals & (overlaps(strip, near) > threshold), len(kept)
            ).amin(1)
    return first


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
