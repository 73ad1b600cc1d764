"""RetinaNet, FCOS and SSD: post-processing for the whole batch, and anchor matching."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection.ssd import SSD

from detection_ops._models.host import unpadded
from detection_ops._models.matching import match
from detection_ops._models.part import EagerModule
from detection_ops._models.suppression import (
    ANY_OVERLAP,
    ImageSizes,
    clipped,
    counting_background,
    rows_of,
    suppress,
    suppress_in_groups,
)
from detection_ops._ops.boxes.multiclass_nms import Detections
from detection_ops._runtime.naming import stored_as

Fields = dict[str, Tensor]
Levels = list[Tensor]


@stored_as("detection_ops._models")
class AcceleratedRetinaNet(EagerModule, RetinaNet):
    def compute_loss(
        self, targets: list[Fields], head_outputs: Fields, anchors: list[Tensor]
    ) -> Any:
        matches = _match_each(self, targets, anchors)
        return self.head.compute_loss(targets, head_outputs, anchors, matches)

    def postprocess_detections(
        self, head_outputs: dict[str, Levels], anchors: list[Levels], image_shapes: ImageSizes
    ) -> list[Fields]:
        decode = self.box_coder.decode_single
        return _detect_in_pyramid(self, head_outputs, anchors, decode, image_shapes)


@stored_as("detection_ops._models")
class AcceleratedFCOS(EagerModule, FCOS):
    def postprocess_detections(
        self, head_outputs: dict[str, Levels], anchors: list[Levels], image_shapes: ImageSizes
    ) -> list[Fields]:
        return _detect_in_pyramid(self, head_outputs, anchors, self.box_coder.decode, image_shapes)


@stored_as("detection_ops._models")
class AcceleratedSSD(EagerModule, SSD):
    def forward(self, images: list[Tensor], targets: list[Fields] | None = None) -> Any:
        # SSD matches anchors in `forward` itself. The stock one explains any fault in the targets.
        if not self.training or not targets or not all(map(_has_boxes, targets)):
            return super().forward(images, targets)
        batch, resized = self.transform(images, targets)
        low, high = torch.cat([target["boxes"] for target in resized]).chunk(2, 1)
        if (high <= low).any():
            return super().forward(images, targets)

        features = self.backbone(batch.tensors)
        maps = [features] if isinstance(features, Tensor) else list(features.values())
        head_outputs = self.head(maps)
        anchors = self.anchor_generator(batch, maps)
        matches = _match_each(self, resized, anchors)
        return self.eager_outputs(self.compute_loss(resized, head_outputs, anchors, matches), [])

    def postprocess_detections(
        self, head_outputs: Fields, image_anchors: list[Tensor], image_shapes: ImageSizes
    ) -> list[Fields]:
        deltas = head_outputs["bbox_regression"]
        boxes = self.box_coder.decode_single(deltas.flatten(0, 1), torch.cat(image_anchors))
        boxes = clipped(boxes.view_as(deltas), image_shapes)
        return _as_results(suppress_each_class(self, boxes, head_outputs["cls_logits"]))


def suppress_each_class(model: SSD, boxes: Tensor, logits: Tensor) -> Detections:
    """SSD's detections, from each class's best of [B, N, 4] clipped boxes."""
    scores = logits.softmax(-1)[..., 1:]
    scores = scores.nan_to_num(-math.inf)  # `topk` would rank NaN first
    scores, rows = scores.topk(min(model.topk_candidates, scores.shape[1]), 1, sorted=False)
    boxes = rows_of(boxes, rows.flatten(1)).view(*rows.shape, 4)
    found = suppress(boxes, scores, model.score_thresh, model.nms_thresh, model.detections_per_img)
    return counting_background(found)


def best_of_each_level(model: RetinaNet | FCOS, head_outputs: dict[str, Levels]) -> Levels:
    """The deltas, scores, labels and anchors' rows of the candidates. Padding has label -1."""
    best, rows, start = [], [], 0
    for level, deltas in enumerate(head_outputs["bbox_regression"]):
        scores = head_outputs["cls_logits"][level].sigmoid()
        if isinstance(model, FCOS):
            scores = (scores * head_outputs["bbox_ctrness"][level].sigmoid()).sqrt()
        # NMS that drops nothing is a top-k above a threshold, and carries the deltas along.
        best.append(
            suppress(deltas, scores, model.score_thresh, ANY_OVERLAP, model.topk_candidates)
        )
        rows.append(best[-1].indices + start)
        start += scores.shape[1]
    return [
        torch.cat([level.boxes for level in best], 1),
        torch.cat([level.scores for level in best], 1),
        torch.cat([level.labels for level in best], 1),
        torch.cat(rows, 1).clamp(min=0),
    ]


def _has_boxes(target: Fields) -> bool:
    return isinstance(target["boxes"], Tensor) and target["boxes"].shape[1:] == (4,)


def _match_each(
    model: RetinaNet | SSD, targets: list[Fields], anchors: list[Tensor]
) -> list[Tensor]:
    images = zip(targets, anchors, strict=True)
    return [match(model.proposal_matcher, target["boxes"], boxes) for target, boxes in images]


def _detect_in_pyramid(
    model: RetinaNet | FCOS,
    head_outputs: dict[str, Levels],
    anchors: list[Levels],
    decode: Callable[[Tensor, Tensor], Tensor],
    image_sizes: ImageSizes,
) -> list[Fields]:
    """Takes each level's best candidates, decodes those alone, and suppresses them together."""
    deltas, scores, labels, rows = best_of_each_level(model, head_outputs)
    all_anchors = torch.cat([level for image in anchors for level in image])
    best_anchors = rows_of(all_anchors.view(len(anchors), -1, 4), rows)
    boxes = decode(deltas.flatten(0, 1), best_anchors.flatten(0, 1)).view_as(deltas)
    found = suppress_in_groups(
        clipped(boxes, image_sizes),
        scores,
        labels >= 0,
        labels,
        head_outputs["cls_logits"][0].shape[2],
        model.nms_thresh,
        model.detections_per_img,
    )
    return _as_results(found)


def _as_results(found: Detections) -> list[Fields]:
    images = zip(*unpadded(found.counts, found.boxes, found.scores, found.labels), strict=True)
    return [dict(zip(("boxes", "scores", "labels"), image, strict=True)) for image in images]
