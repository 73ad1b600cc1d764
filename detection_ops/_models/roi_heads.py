"""The second stage of an R-CNN, for the whole batch at a time."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import roi_heads as stock

from detection_ops._models.candidates import can_fuse_detections, detection_candidates
from detection_ops._models.host import true_indices, unpadded
from detection_ops._models.keypoints import locate_keypoints
from detection_ops._models.losses import box_losses, mask_loss
from detection_ops._models.matching import labelled, match, sample
from detection_ops._models.part import EagerModule, is_stock, refuse_exporting
from detection_ops._models.suppression import ImageSizes, clipped, large_enough, suppress
from detection_ops._runtime.naming import stored_as

Fields = dict[str, Tensor]

LEAST_SIDE = 0.01  # of a detection, in pixels

# What `forward` does without. Users change a loss by assigning to these names in torchvision.
_BYPASSED = (
    "fastrcnn_loss",
    "maskrcnn_loss",
    "project_masks_on_boxes",
    "keypointrcnn_inference",
    "heatmaps_to_keypoints",
)


@stored_as("detection_ops._models")
class AcceleratedRoIHeads(EagerModule, stock.RoIHeads):
    def forward(
        self,
        features: Fields,
        proposals: list[Tensor],
        image_shapes: ImageSizes,
        targets: list[Fields] | None = None,
    ) -> Any:
        refuse_exporting()
        # The stock pass calls users' functions, and explains what is wrong with the targets.
        unpatched = all(is_stock(getattr(stock, name)) for name in _BYPASSED)
        if unpatched and all(map(self._has_usual_types, targets or [])):
            if not self.training:
                return self._detect(features, proposals, image_shapes), {}
            if targets is not None:
                return [], self._losses(features, proposals, image_shapes, targets)
        return super().forward(features, proposals, image_shapes, targets)

    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        nearest, labels = [], []
        for boxes, objects, classes in zip(proposals, gt_boxes, gt_labels, strict=True):
            matches = match(self.proposal_matcher, objects, boxes)
            nearest.append(matches.clamp(min=0))
            if objects.numel() == 0:
                labels.append(torch.zeros_like(matches))
            else:
                labels.append(labelled(self.proposal_matcher, matches, classes[nearest[-1]].long()))
        return nearest, labels

    def subsample(self, labels: list[Tensor]) -> list[Tensor]:
        sampled = zip(*sample(self.fg_bg_sampler, labels), strict=True)
        return [torch.cat(image).sort().values for image in sampled]

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: ImageSizes,
    ) -> tuple[list[Tensor], ...]:
        coder, scores = self.box_coder, class_logits.softmax(-1)
        fused = can_fuse_detections(coder, scores, box_regression, proposals)
        candidates = detection_candidates if fused else _candidates_step_by_step
        boxes, scores = candidates(
            coder, scores, box_regression, proposals, image_shapes, LEAST_SIDE
        )
        found = suppress(boxes, scores, self.score_thresh, self.nms_thresh, self.detections_per_img)
        return tuple(unpadded(found.counts, found.boxes, found.scores, found.labels))

    def _detect(self, features: Fields, proposals: list[Tensor], sizes: ImageSizes) -> list[Fields]:
        logits, deltas = self._predict("box", features, proposals, sizes)
        boxes, scores, labels = self.postprocess_detections(logits, deltas, proposals, sizes)
        fields = {"boxes": boxes, "labels": labels, "scores": scores}
        if self.has_mask():
            logits = self._predict("mask", features, boxes, sizes)
            fields["masks"] = stock.maskrcnn_inference(logits, labels)
        if self.has_keypoint():
            heat_maps = self._predict("keypoint", features, boxes, sizes)
            points, peaks = locate_keypoints(heat_maps, torch.cat(boxes))
            counts = [len(image) for image in boxes]
            fields["keypoints"] = list(points.split(counts))
            fields["keypoints_scores"] = list(peaks.split(counts))
        return [{name: field[i] for name, field in fields.items()} for i in range(len(boxes))]

    def _losses(
        self, features: Fields, proposals: list[Tensor], sizes: ImageSizes, targets: list[Fields]
    ) -> Fields:
        proposals, nearest, labels, goals = self.select_training_samples(proposals, targets)
        # The last wait comes before the heads, so that the host can run ahead of them.
        if self.has_mask() or self.has_keypoint():
            positive = true_indices([image > 0 for image in labels])
            boxes = [image[rows] for image, rows in zip(proposals, positive, strict=True)]
            objects = [image[rows] for image, rows in zip(nearest, positive, strict=True)]

        logits, deltas = self._predict("box", features, proposals, sizes)
        losses = box_losses(logits, deltas, torch.cat(labels), torch.cat(goals))
        if self.has_mask():
            logits = self._predict("mask", features, boxes, sizes)
            losses["loss_mask"] = mask_loss(logits, boxes, objects, targets)
        if self.has_keypoint():
            heat_maps = self._predict("keypoint", features, boxes, sizes)
            keypoints = [target["keypoints"] for target in targets]
            losses["loss_keypoint"] = stock.keypointrcnn_loss(heat_maps, boxes, keypoints, objects)
        return losses

    def _predict(
        self, branch: str, features: Fields, boxes: list[Tensor], sizes: ImageSizes
    ) -> Any:
        pooled = getattr(self, f"{branch}_roi_pool")(features, boxes, sizes)
        return getattr(self, f"{branch}_predictor")(getattr(self, f"{branch}_head")(pooled))

    def _has_usual_types(self, target: Fields) -> bool:
        return (
            target["boxes"].dtype in (torch.float16, torch.float32, torch.float64)
            and target["labels"].dtype == torch.int64
            and (not self.has_keypoint() or target["keypoints"].dtype == torch.float32)
        )


def _candidates_step_by_step(
    coder: Any,
    scores: Tensor,
    deltas: Tensor,
    proposals: list[Tensor],
    image_sizes: ImageSizes,
    least_side: float,
) -> tuple[Tensor, Tensor]:
    """`detection_candidates` for any coder, and with gradients."""
    counts = [len(image) for image in proposals]
    boxes = coder.decode(deltas, proposals).reshape(*scores.shape, 4)
    boxes = clipped(_by_image(boxes, counts), image_sizes)
    wanted = large_enough(boxes, least_side)  # which drops the padding
    wanted[:, :, 0].fill_(False)  # the background
    return boxes, _by_image(scores, counts).where(wanted, -math.inf)


def _by_image(rows: Tensor, counts: list[int]) -> Tensor:
    """[sum(counts), ...] as [B, max(counts), ...], padded with zeros."""
    if min(counts) == max(counts):
        return rows.unflatten(0, (len(counts), counts[0]))
    return pad_sequence(list(rows.split(counts)), batch_first=True)
