"""`multiclass_nms`: a one-stage detector's whole post-processing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
import torchvision
from torch import Tensor

from benchmarks.boxes.nms import SuppressionCheck, SuppressionInputs, check_indices, in_shape
from benchmarks.harness.checks import WrongResultError
from benchmarks.harness.implementations import LIBRARIES, ready, widened
from benchmarks.harness.proposals import Boxes, Proposals, classes_of, draw_proposals
from benchmarks.harness.results import OURS
from benchmarks.harness.workload import (
    Case,
    Count,
    Fraction,
    ImageSize,
    Variant,
    Yardstick,
    YardstickRow,
    check_size,
)
from detection_ops import Detections


class Head(YardstickRow, kw_only=True):
    """A score for each box and class, of a batch of images."""

    section = "head"
    position = 3

    images: Count
    image_size: ImageSize
    boxes: Boxes  # for each image
    classes: Count
    score_threshold: Fraction | None = None
    passing: Count | None = None  # in place of that: uniform scores, of which so many an image pass
    iou_threshold: Fraction
    max_detections: Count
    live: Fraction = 0.15  # share of boxes that score well for their object's class
    pre_nms_top_k: Count | None = None
    shape: Literal["clustered", "disjoint"] = "clustered"
    peers: bool = True  # false where the loop would run out of time or memory

    def __post_init__(self) -> None:
        if (self.score_threshold is None) == (self.passing is None):
            raise ValueError("score_threshold: expected either this key or passing")
        if self.passing and self.passing >= self.boxes.count * self.classes:
            raise ValueError("passing: expected fewer than boxes.count * classes")
        check_size(
            {"images": self.images, "boxes.count": self.boxes.count, "classes": self.classes}
        )

    def generate(self, rng: torch.Generator, device: str) -> HeadInputs:
        if self.passing:
            return self._crowded(self.passing, rng, device)
        assert self.score_threshold is not None
        count = self.boxes.count
        boxes, tables = [], []
        for _ in range(self.images):
            proposals = self._proposals(rng)
            live = torch.rand(count, generator=rng) < self.live
            # About one score in a hundred passes 0.001 by chance.
            table = torch.rand(count, self.classes, generator=rng) ** 200 * 0.01
            labels = classes_of(proposals.owners, self.classes)
            table[torch.arange(count), labels] += proposals.scores * live * 0.99
            boxes.append(proposals.boxes)
            tables.append(table)
        scores = torch.stack(tables).to(device)
        return HeadInputs(self, torch.stack(boxes).to(device), scores, self.score_threshold)

    def _crowded(self, passing: int, rng: torch.Generator, device: str) -> HeadInputs:
        boxes, tables = [], []
        for _ in range(self.images):
            boxes.append(self._proposals(rng).boxes.to(device))
            tables.append(torch.rand(self.boxes.count, self.classes, generator=rng).to(device))
        scores = torch.stack(tables)
        cut = scores.flatten().topk(passing * self.images + 1, sorted=False).values.min()
        return HeadInputs(self, torch.stack(boxes), scores, float(cut))

    def _proposals(self, rng: torch.Generator) -> Proposals:
        drawn = draw_proposals(self.boxes, self.image_size, rng)
        boxes, scores = in_shape(self.shape, drawn.boxes, drawn.scores, self.image_size, rng)
        return Proposals(boxes, scores, drawn.owners)

    def case(self, inputs: HeadInputs, variant: Variant, seed: int) -> Case:
        tensors = inputs.boxes, inputs.scores
        settings: dict[str, Any] = {
            "score_threshold": inputs.score_threshold,
            "iou_threshold": self.iou_threshold,
            "max_detections": self.max_detections,
            "pre_nms_top_k": self.pre_nms_top_k,
        }
        builders = ready(
            partial(LIBRARIES[OURS].multiclass_nms, *tensors, **settings),
            partial(loop_over_images, *tensors, **settings),
        )
        return Case(
            "multiclass_nms",
            self.images * self.boxes.count,
            inputs.scores.nbytes,
            HeadCheck(inputs),
            builders if self.peers else {OURS: builders[OURS]},
            yardstick=_batched_nms_of_candidates(inputs) if self.ratio else None,
        )


@dataclass(frozen=True)
class HeadInputs:
    spec: Head
    boxes: Tensor  # [B, N, 4]
    scores: Tensor  # [B, N, C]
    score_threshold: float


def loop_over_images(
    all_boxes: Tensor,
    all_scores: Tensor,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int,
    pre_nms_top_k: int | None,
) -> list[Tensor]:
    """The baseline, as torchvision has no op. Gives each image's boxes, scores, labels and rows."""
    found = []
    for boxes, table in zip(all_boxes, all_scores, strict=True):
        rows, labels = (table > score_threshold).nonzero(as_tuple=True)
        scores = table[rows, labels]
        if pre_nms_top_k is not None and len(scores) > pre_nms_top_k:
            scores, best = scores.topk(pre_nms_top_k)
            rows, labels = rows[best], labels[best]
        boxes = boxes[rows]
        kept = torchvision.ops.batched_nms(widened(boxes), widened(scores), labels, iou_threshold)
        kept = kept[:max_detections]
        found += [boxes[kept], scores[kept], labels[kept], rows[kept]]
    return found


def _batched_nms_of_candidates(inputs: HeadInputs) -> Yardstick:
    """Our NMS of all the scores that pass, which are picked out off the clock."""
    images, rows, labels = (inputs.scores > inputs.score_threshold).nonzero(as_tuple=True)
    candidates = inputs.boxes[images, rows], inputs.scores[images, rows, labels]
    groups = images * inputs.spec.classes + labels
    call = partial(LIBRARIES[OURS].batched_nms, *candidates, groups, inputs.spec.iou_threshold)
    return Yardstick("batched_nms", call)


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
        check_indices(rows, len(table))
        check_indices(labels, spec.classes)
        if not (found_boxes.equal(boxes[rows]) and found_scores.equal(table[rows, labels])):
            raise WrongResultError("the boxes or scores are not those that the indices name")

        scores = table.flatten()
        passing = (scores > self._inputs.score_threshold).nonzero()[:, 0]
        order = passing[scores[passing].argsort(descending=True, stable=True)][: spec.pre_nms_top_k]
        places = torch.full_like(scores, -1, dtype=torch.int64)
        places[order] = torch.arange(len(order), device=order.device)
        kept = places[rows * spec.classes + labels]
        if (kept < 0).any():
            raise WrongResultError("a detection is not among the candidates")
        if len(kept) == spec.max_detections:  # nothing is known of the candidates after the last
            order = order[: int(kept.max()) + 1]
        if len(kept) > spec.max_detections:
            raise WrongResultError(f"there are {len(kept):,} detections")
        candidates = boxes[order // spec.classes], scores[order], order % spec.classes
        SuppressionCheck(SuppressionInputs(*candidates, spec.iou_threshold))([kept], exact)
