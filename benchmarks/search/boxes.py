"""Shapes of the ops on boxes alone."""

from __future__ import annotations

from functools import partial
from random import Random
from typing import Any, Literal

import torch
from msgspec import structs
from torch import Tensor

from benchmarks.boxes.multiclass_nms import loop_over_images
from benchmarks.harness.implementations import LIBRARIES, widened
from benchmarks.harness.measure import Call
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.harness.workload import Count, Fraction, Positive
from benchmarks.search.shape import GROWTH, Shape, draw_canvas, log_uniform, one_of, size
from benchmarks.search.work import Work

Layout = Literal["dense", "transposed"]  # the second is a view of a YOLO head's output

_THRESHOLDS = (0.3, 0.45, 0.5, 0.7, 0.9)
_SCORE_THRESHOLD = 0.05
_LARGEST_HALF = 2048  # past this coordinate, boxes stay float32 beside half-precision scores
# Up to this many boxes, torchvision's `batched_nms` is one NMS. Beyond, it is one for each class.
_MOST_SHIFTED = {"cuda": 25_000, "cpu": 1000}


class _Boxes(Shape, kw_only=True):
    x_unit: Positive  # what a pixel measures
    y_unit: Positive
    half_boxes: bool  # whether they too have a half-precision `dtype`
    layout: Layout

    @classmethod
    def _draw(cls, random: Random, **fields: Any) -> Shape:
        canvas = draw_canvas(random, (200, 100_000), (4, 600), longest=300)
        normalised = float(f"{1 / canvas['width']:.3g}"), float(f"{1 / canvas['height']:.3g}")
        unrelated = log_uniform(random, 1e-3, 1e3), log_uniform(random, 1e-3, 1e3)
        x_unit, y_unit = random.choice([(1.0, 1.0), (1.0, 1.0), normalised, unrelated])
        fits = max(canvas["width"], canvas["height"]) <= _LARGEST_HALF and max(x_unit, y_unit) <= 1
        return cls(
            **canvas,
            x_unit=x_unit,
            y_unit=y_unit,
            half_boxes=fits and canvas["dtype"].endswith("16"),
            layout=one_of(random, Layout),
            **fields,
        )

    def _boxes(self, count: int, rng: torch.Generator, images: int = 1) -> Tensor:
        """Return [images, count, 4]."""
        boxes = self.draw_boxes(count, rng, images).view(images, count, 4)
        boxes = boxes * boxes.new_tensor([self.x_unit, self.y_unit] * 2)
        return self._laid_out(boxes.to(self.torch_dtype) if self.half_boxes else boxes)

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return tensor.mT.contiguous().mT if self.layout == "transposed" else tensor

    def _uniform(self, rng: torch.Generator, *sizes: int) -> Tensor:
        return torch.rand(sizes, generator=rng, device=rng.device, dtype=self.wide_dtype)


def _classes(random: Random) -> int:
    return size(random, 1, 1203, 1, 20, 80, 365, 1203)


def _nms_work(count: int, classes: int, device: str) -> Work:
    groups = 1 if count <= _MOST_SHIFTED[device] else min(classes, count)
    pairs = count**2 / 2 / groups
    return Work(200 * count, pairs + groups * count / 8, 5 * count, 25 * groups)


class Nms(_Boxes, kw_only=True, tag="nms"):
    iou_threshold: Fraction

    @classmethod
    def draw(cls, random: Random) -> Shape:
        count = size(random, 10, 1_000_000)
        return cls._draw(random, count=count, iou_threshold=random.choice(_THRESHOLDS))

    def work(self, device: str) -> Work:
        return _nms_work(self.count, 1, device)

    def _settings(self, rng: torch.Generator) -> tuple[Any, ...]:
        return (self.iou_threshold,)

    def calls(self, rng: torch.Generator) -> dict[str, Call]:
        boxes = self._boxes(self.count, rng)[0]
        scores, settings = self._uniform(rng, self.count).to(self.torch_dtype), self._settings(rng)
        ours, theirs = (getattr(LIBRARIES[name], self.op) for name in (OURS, BASELINE))
        return {
            OURS: lambda: ours(boxes, scores, *settings),
            BASELINE: lambda: theirs(widened(boxes), widened(scores), *settings),
        }


class BatchedNms(Nms, kw_only=True, tag="batched_nms"):
    classes: Count

    @classmethod
    def draw(cls, random: Random) -> Shape:
        count, threshold = size(random, 10, 1_000_000), random.choice(_THRESHOLDS)
        return cls._draw(random, count=count, iou_threshold=threshold, classes=_classes(random))

    def work(self, device: str) -> Work:
        return _nms_work(self.count, self.classes, device)

    def _settings(self, rng: torch.Generator) -> tuple[Any, ...]:
        labels = torch.randint(self.classes, (self.count,), generator=rng, device=rng.device)
        return labels, self.iou_threshold


class MulticlassNms(_Boxes, kw_only=True, tag="multiclass_nms"):
    """`count` and `passing` are for each image."""

    images: Count
    classes: Count
    passing: Count  # scores drawn to pass the cut, of which some coincide
    iou_threshold: Fraction
    max_detections: Count
    pre_nms_top_k: Count | None = None

    @classmethod
    def draw(cls, random: Random) -> Shape:
        count, classes = size(random, 100, 1_000_000, 1000, 8400, 33_600), _classes(random)
        return cls._draw(
            random,
            count=count,
            images=size(random, 1, 64, 1),
            classes=classes,
            passing=size(random, 10, min(count * classes, 10_000_000)),
            iou_threshold=random.choice(_THRESHOLDS),
            max_detections=size(random, 10, count, 100, 300),
            pre_nms_top_k=random.choice((None, None, 1000, 5000, 30_000)),
        )

    def grown(self) -> Shape:
        limits = {"passing": self.passing, "max_detections": self.max_detections}
        if self.pre_nms_top_k:
            limits["pre_nms_top_k"] = self.pre_nms_top_k
        return structs.replace(super().grown(), **{key: n * GROWTH for key, n in limits.items()})

    def work(self, device: str) -> Work:
        nms = _nms_work(min(self.passing, self.pre_nms_top_k or self.passing), self.classes, device)
        table = 2 * self.count * self.classes * self.wide_dtype.itemsize
        memory = table + 100 * (self.count + self.passing + self.max_detections)
        one = memory, nms.steps + 4 * self.passing, nms.chain, nms.launches + 40
        return Work(*(self.images * part for part in one))

    def calls(self, rng: torch.Generator) -> dict[str, Call]:
        boxes, cells = self._boxes(self.count, rng, self.images), self.count * self.classes
        scores = self._uniform(rng, self.images, cells)
        lucky = torch.randint(cells, (self.images, self.passing), generator=rng, device=rng.device)
        # Both kinds keep clear of the cut, so that no dtype's rounding changes how many pass.
        high = 0.06 + 0.94 * scores.gather(1, lucky)
        scores = scores.mul_(0.04).scatter_(1, lucky, high).to(self.torch_dtype)
        scores = self._laid_out(scores.view(self.images, self.count, self.classes))
        settings: dict[str, Any] = {
            "score_threshold": _SCORE_THRESHOLD,
            "iou_threshold": self.iou_threshold,
            "max_detections": self.max_detections,
            "pre_nms_top_k": self.pre_nms_top_k,
        }
        return {
            OURS: partial(LIBRARIES[OURS].multiclass_nms, boxes, scores, **settings),
            BASELINE: partial(loop_over_images, boxes, scores, **settings),
        }


class BoxIou(_Boxes, kw_only=True, tag="box_iou"):
    others: Count  # the boxes of the second set

    @classmethod
    def draw(cls, random: Random) -> Shape:
        return cls._draw(
            random, count=size(random, 1, 1_000_000), others=size(random, 1, 1_000_000)
        )

    def work(self, device: str) -> Work:
        pairs = self.count * self.others
        # torchvision's temporaries are eight times its result.
        return Work(9 * pairs * self.wide_dtype.itemsize + 100 * (self.count + self.others), pairs)

    def calls(self, rng: torch.Generator) -> dict[str, Call]:
        first, second = (self._boxes(count, rng)[0] for count in (self.count, self.others))
        return {
            OURS: partial(LIBRARIES[OURS].box_iou, first, second),
            BASELINE: lambda: LIBRARIES[BASELINE].box_iou(widened(first), widened(second)),
        }
