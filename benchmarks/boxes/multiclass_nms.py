"""`multiclass_nms`: a one-stage detector's whole post-processing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torchvision
from torch import Tensor

from benchmarks.boxes.nms import SuppressionCheck, SuppressionInputs, check_indices
from benchmarks.harness.checks import WrongResultError
from benchmarks.harness.implementations import LIBRARIES, ready
from benchmarks.harness.proposals import Boxes, classes_of, draw_proposals
from benchmarks.harness.results import OURS
from benchmarks.harness.workload import (
    Case,
    Count,
    Fraction,
    ImageSize,
    SingleRow,
    Variant,
    check_size,
)
from detection_ops import Detections


class Head(SingleRow):
    """A score for each box and class, of a batch of images."""

    section = "head"
    position = 3

    images: Count
    image_size: ImageSize
    boxes: Boxes  # for each image
    classes: Count
    score_threshold: Fraction
    iou_threshold: Fraction
    max_detections: Count
    live: Fraction = 0.15  # share of boxes that score well for their object's class

    def __post_init__(self) -> None:
        check_size(
            {"images": self.images, "boxes.count": self.boxes.count, "classes": self.classes}
        )

    def generate(self, rng: torch.Generator, device: str) -> HeadInputs:
        count = self.boxes.count
        boxes, tables = [], []
        for _ in range(self.images):
            proposals = draw_proposals(self.boxes, self.image_size, rng)
            live = torch.rand(count, generator=rng) < self.live
            # About one score in a hundred passes 0.001 by chance.
            table = torch.rand(count, self.classes, generator=rng) ** 200 * 0.01
            labels = classes_of(proposals.owners, self.classes)
            table[torch.arange(count), labels] += proposals.scores * live * 0.99
            boxes.append(proposals.boxes)
            tables.append(table)
        return HeadInputs(self, torch.stack(boxes).to(device), torch.stack(tables).to(device))

    def case(self, inputs: HeadInputs, variant: Variant, seed: int) -> Case:
        ours = partial(
            LIBRARIES[OURS].multiclass_nms,
            inputs.boxes,
            inputs.scores,
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
            max_detections=self.max_detections,
        )
        builders = ready(ours, partial(_loop_over_images, inputs))
        items = self.images * self.boxes.count
        return Case("multiclass_nms", items, inputs.scores.nbytes, HeadCheck(inputs), builders)


@dataclass(frozen=True)
class HeadInputs:
    spec: Head
    boxes: Tensor  # [B, N, 4]
    scores: Tensor  # [B, N, C]


def _loop_over_images(inputs: HeadInputs) -> list[Tensor]:
    """The baseline, as torchvision has no op. Gives each image's boxes, scores, labels and rows."""
    spec = inputs.spec
    found = []
    for boxes, scores in zip(inputs.boxes, inputs.scores, strict=True):
        rows, labels = (scores > spec.score_threshold).nonzero(as_tuple=True)
        boxes, scores = boxes[rows], scores[rows, labels]
        kept = torchvision.ops.batched_nms(boxes, scores, labels, spec.iou_threshold)
        kept = kept[: spec.max_detections]
        found += [boxes[kept], scores[kept], labels[kept], rows[kept]]
    return found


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
        order = scores.argsort(descending=True, stable=True)
        kept = order.argsort()[rows * spec.classes + labels]
        order = order[: int((scores > spec.score_threshold).sum())]
        if len(kept) == spec.max_detections:  # nothing is known of the candidates after the last
            order = order[: int(kept.max()) + 1]
        if len(kept) > spec.max_detections:
            raise WrongResultError(f"there are {len(kept):,} detections")
        candidates = boxes[order // spec.classes], scores[order], order % spec.classes
        SuppressionCheck(SuppressionInputs(*candidates, spec.iou_threshold))([kept], exact)
