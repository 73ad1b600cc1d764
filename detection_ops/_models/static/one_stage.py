"""RetinaNet, FCOS and SSD, from the head's output to detections."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import FCOS
from torchvision.models.detection.ssd import SSD

from detection_ops._models.box_coder import decoded
from detection_ops._models.one_stage import best_of_each_level, suppress_each_class
from detection_ops._models.static.anchors import require_a_row_for_each
from detection_ops._models.suppression import clipped, suppress_by_table
from detection_ops._ops.boxes.formats import widened
from detection_ops._ops.boxes.multiclass_nms import Detections


def detect(
    model: Any, outputs: dict[str, Tensor], anchors: list[Tensor], image_sizes: Tensor
) -> Detections:
    coder, every_anchor = model.box_coder, torch.cat(anchors)
    require_a_row_for_each(every_anchor, outputs["bbox_regression"])
    if isinstance(model, SSD):
        boxes = decoded(coder, widened(outputs["bbox_regression"]), every_anchor)
        logits = widened(outputs["cls_logits"])
        return suppress_each_class(model, clipped(boxes, image_sizes), logits)

    counts = [level.shape[0] for level in anchors]
    by_level = {name: list(output.split(counts, 1)) for name, output in outputs.items()}
    deltas, scores, labels, rows = best_of_each_level(model, by_level)
    operands = widened(deltas), every_anchor[rows]
    boxes = coder.decode(*operands) if isinstance(model, FCOS) else decoded(coder, *operands)
    return suppress_by_table(
        clipped(boxes, image_sizes),
        widened(scores),
        labels >= 0,
        labels,
        outputs["cls_logits"].shape[2],
        model.nms_thresh,
        model.detections_per_img,
    )
