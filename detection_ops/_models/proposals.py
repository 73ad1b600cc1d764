"""The region proposal network: filtering for the whole batch, matching and the loss."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import rpn as stock
from torchvision.models.detection.image_list import ImageList

from detection_ops._models.candidates import can_fuse_proposals, proposal_candidates
from detection_ops._models.host import unpadded, upload
from detection_ops._models.matching import labelled, match, sample
from detection_ops._models.part import EagerModule
from detection_ops._models.suppression import (
    ImageSizes,
    clipped,
    large_enough,
    rows_of,
    suppress,
    suppress_in_groups,
)
from detection_ops._ops.boxes.box_iou import box_iou
from detection_ops._runtime.naming import stored_as


@stored_as("detection_ops._models")
class AcceleratedRegionProposalNetwork(EagerModule, stock.RegionProposalNetwork):
    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> Any:
        if self.training and targets is None:
            return super().forward(images, features, targets)  # which says what is wrong
        maps = list(features.values())
        logits, deltas = self.head(maps)
        # The proposals take no gradient from the head.
        with torch.no_grad():
            found = None
            if can_fuse_proposals(self, maps, logits, deltas):
                boxes, scores = proposal_candidates(self, images, maps, logits, deltas)
                found = suppress(boxes, scores, -math.inf, self.nms_thresh, self.post_nms_top_n())
        if found is not None and not self.training:
            return unpadded(found.counts, found.boxes)[0], {}

        anchors = self.anchor_generator(images, maps)
        all_logits, all_deltas = stock.concat_box_prediction_layers(logits, deltas)
        if found is None:
            counts = [math.prod(level.shape[1:]) for level in logits]
            boxes = self.box_coder.decode(all_deltas.detach(), anchors).view(len(anchors), -1, 4)
            proposals = self.filter_proposals(boxes, all_logits, images.image_sizes, counts)[0]
        losses = {}
        if self.training and targets is not None:
            labels, objects = self.assign_targets_to_anchors(anchors, targets)
            goals = self.box_coder.encode(objects, anchors)
            both = self.compute_loss(all_logits, all_deltas, labels, goals)
            losses = dict(zip(("loss_objectness", "loss_rpn_box_reg"), both, strict=True))
        # The wait for the proposals comes last, when the GPU has long finished them.
        return proposals if found is None else unpadded(found.counts, found.boxes)[0], losses

    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: ImageSizes,
        num_anchors_per_level: list[int],
    ) -> tuple[list[Tensor], list[Tensor]]:
        logits = objectness.detach().reshape(len(proposals), -1)
        best = self._get_top_n_idx(logits, num_anchors_per_level)
        ends = upload(list(itertools.accumulate(num_anchors_per_level)), best.dtype, best.device)
        levels = torch.bucketize(best, ends, right=True)
        boxes = clipped(rows_of(proposals, best), image_shapes)
        scores = logits.gather(1, best).sigmoid()
        wanted = large_enough(boxes, self.min_size) & (scores >= self.score_thresh)
        found = suppress_in_groups(
            boxes, scores, wanted, levels, len(ends), self.nms_thresh, self.post_nms_top_n()
        )
        kept_boxes, kept_scores = unpadded(found.counts, found.boxes, found.scores)
        return kept_boxes, kept_scores

    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        by_iou = self.box_similarity is torchvision.ops.box_iou
        similarity = box_iou if by_iou else self.box_similarity
        labels, goals = [], []
        for boxes, target in zip(anchors, targets, strict=True):
            objects = target["boxes"]
            matches = match(self.proposal_matcher, objects, boxes, similarity)
            labels.append(labelled(self.proposal_matcher, matches, (matches >= 0).float()))
            if objects.numel() == 0:
                goals.append(torch.zeros_like(boxes, dtype=torch.float32))
            else:
                goals.append(objects[matches.clamp(min=0)])
        return labels, goals

    def compute_loss(
        self,
        objectness: Tensor,
        pred_bbox_deltas: Tensor,
        labels: list[Tensor],
        regression_targets: list[Tensor],
    ) -> tuple[Tensor, Tensor]:
        starts = [0, *itertools.accumulate(len(image) for image in labels[:-1])]
        objects, background = (
            [rows + start for rows, start in zip(images, starts, strict=True)]
            for images in sample(self.fg_bg_sampler, labels)
        )
        sampled = torch.cat([*objects, *background])
        positive = sampled[: sum(map(len, objects))]
        objectness_loss = functional.binary_cross_entropy_with_logits(
            objectness.flatten().index_select(0, sampled), torch.cat(labels)[sampled]
        )
        box_loss = functional.smooth_l1_loss(
            pred_bbox_deltas.index_select(0, positive),
            torch.cat(regression_targets)[positive],
            beta=1 / 9,
            reduction="sum",
        )
        return objectness_loss, box_loss / len(sampled)
