"""An R-CNN's proposals and heads. Padding goes through the heads too, and is then zeroed."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads

from detection_ops._models.box_coder import decoded
from detection_ops._models.candidates import best_anchors
from detection_ops._models.pooler import has_every_level
from detection_ops._models.roi_heads import LEAST_SIDE
from detection_ops._models.static.anchors import require_a_row_for_each
from detection_ops._models.static.fusion import Runner
from detection_ops._models.suppression import (
    clipped,
    counting_background,
    large_enough,
    rows_of,
    suppress,
    suppress_by_table,
)
from detection_ops._ops.boxes.formats import widened
from detection_ops._ops.boxes.multiclass_nms import Detections
from detection_ops._ops.masks.paste_masks import paste_masks
from detection_ops._ops.roi.multilevel import MultiScaleRoIAlign, named_maps
from detection_ops._ops.roi.roi_align import pool_pyramid
from detection_ops._ops.roi.scales import infer_scales

# These take ROIs in the features' layout. Any other head gets them contiguous, and may take views.
_CONVOLUTIONAL_HEADS = (FastRCNNConvFCHead, KeypointRCNNHeads, MaskRCNNHeads)


def propose(
    rpn: Any, outputs: tuple[list[Tensor], list[Tensor]], anchors: list[Tensor], image_sizes: Tensor
) -> Detections:
    """Only each level's best anchors are decoded."""
    logits, deltas = outputs
    every_anchor = torch.cat(anchors)
    all_deltas = torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in deltas], 1)
    all_deltas = all_deltas.unflatten(1, (-1, 4))
    require_a_row_for_each(every_anchor, all_deltas)

    best, chosen = best_anchors(logits, rpn.pre_nms_top_n())
    starts = itertools.accumulate([0] + [level.shape[0] for level in anchors[:-1]])
    rows = torch.cat([level + start for level, start in zip(chosen, starts, strict=True)], 1)
    levels = torch.cat([level.new_full(level.shape[1:], i) for i, level in enumerate(chosen)])
    boxes = decoded(rpn.box_coder, widened(rows_of(all_deltas, rows)), every_anchor[rows])
    boxes, scores = clipped(boxes, image_sizes), widened(best).sigmoid()
    wanted = large_enough(boxes, rpn.min_size) & (scores >= rpn.score_thresh)
    return suppress_by_table(
        boxes, scores, wanted, levels, len(chosen), rpn.nms_thresh, rpn.post_nms_top_n()
    )


class Heads:
    """The second stage, on one batch's features."""

    def __init__(
        self, heads: Any, run: Runner, features: dict[str, Tensor], images: Tensor
    ) -> None:
        self._heads, self._run, self._features = heads, run, features
        self._padded_size = images.shape[2], images.shape[3]

    def detect(self, proposals: Detections, image_sizes: Tensor) -> Detections:
        heads, shape = self._heads, proposals.scores.shape
        logits, deltas = self._predict("box", proposals)
        scores = widened(logits).softmax(-1).unflatten(0, shape)[:, :, 1:]
        deltas = widened(deltas.unflatten(0, shape).unflatten(2, (-1, 4))[:, :, 1:])
        boxes = clipped(decoded(heads.box_coder, deltas, proposals.boxes[:, :, None]), image_sizes)
        # That drops the padding too, whose boxes are empty.
        scores = scores.where(large_enough(boxes, LEAST_SIDE), -math.inf)
        limit = heads.detections_per_img
        return counting_background(
            suppress(boxes, scores, heads.score_thresh, heads.nms_thresh, limit)
        )

    def describe(self, found: Detections, canvas: tuple[int, int] | None) -> dict[str, Tensor]:
        """The masks or heat maps of the detections."""
        fields = {}
        if self._heads.has_mask():
            logits = self._predict("mask", found)
            labels = found.labels.view(-1, 1, 1, 1)
            own = logits.gather(1, labels.clamp(min=0).expand(-1, -1, *logits.shape[2:]))
            masks = own.sigmoid().where(labels >= 0, 0)
            if canvas is not None:
                masks = paste_masks(masks, found.boxes.flatten(0, 1), canvas)
            fields["masks"] = masks.unflatten(0, found.labels.shape)
        if self._heads.has_keypoint():
            heat_maps = self._predict("keypoint", found).unflatten(0, found.labels.shape)
            is_found = found.labels[:, :, None, None, None] >= 0
            fields["keypoint_heatmaps"] = heat_maps.where(is_found, 0)
        return fields

    def _predict(self, branch: str, found: Detections) -> Any:
        head = getattr(self._heads, f"{branch}_head")
        pooled = self._pool(f"{branch}_roi_pool", found, type(head) not in _CONVOLUTIONAL_HEADS)
        return getattr(self._heads, f"{branch}_predictor")(self._run(head, pooled))

    def _pool(self, name: str, found: Detections, contiguous: bool) -> Tensor:
        pooler = getattr(self._heads, name)
        maps = named_maps(self._features, pooler.featmap_names)
        # A stock pooler's first call makes its mapper, and overwrites any scales.
        mapper = getattr(pooler, "map_levels", None)
        keeps_scales = mapper is not None or isinstance(pooler, MultiScaleRoIAlign)
        scales = (keeps_scales and pooler.scales) or infer_scales(maps, [self._padded_size])
        if not has_every_level(scales):
            raise ValueError(
                f"StaticDetector: model.roi_heads.{name} cannot be made static, as its maps skip "
                f"a scale or are not finest first: {scales}"
            )
        canonical = pooler.canonical_scale, pooler.canonical_level
        scale, level = canonical if mapper is None else (mapper.s0, mapper.lvl0)
        is_mixed = any(level.dtype != maps[0].dtype for level in maps)  # as autocast can leave them
        pooled = pool_pyramid(
            "StaticDetector",
            [widened(level) for level in maps] if is_mixed else maps,
            _rois(found),
            pooler.output_size,
            list(scales),
            pooler.sampling_ratio,
            aligned=False,
            canonical_scale=float(scale),
            canonical_level=float(level),
            contiguous=contiguous,
        )
        return pooled.to(maps[0].dtype) if is_mixed else pooled


def _rois(found: Detections) -> Tensor:
    """[B * D, 5]. The padding's image is -1, for which the ROI ops give zeros."""
    boxes = found.boxes
    images = torch.arange(boxes.shape[0], dtype=boxes.dtype, device=boxes.device)[:, None]
    return torch.cat([images.where(found.labels >= 0, -1)[..., None], boxes], 2).flatten(0, 1)
