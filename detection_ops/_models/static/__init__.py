"""`StaticDetector`'s forward pass, from normalised images to padded detections.

It calls the model's layers, and reads the settings of the parts around them. Nothing here loops
over images, reads a tensor's values or uploads one. Boxes and scores are at least float32.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN

from detection_ops._models.static import one_stage, two_stage
from detection_ops._models.static.anchors import all_anchors
from detection_ops._models.static.fusion import runner_for


def detect(
    model: Any, images: Tensor, image_sizes: Tensor, cells: Tensor, canvas: tuple[int, int] | None
) -> dict[str, Tensor]:
    """`cells` are from `cells_of(model)`. Masks are pasted into images of the size `canvas`."""
    run = runner_for(model, images)
    features = run(model.backbone, images)
    if isinstance(features, Tensor):
        features = {"0": features}
    maps = list(features.values())
    anchors = all_anchors(model, cells.to(images.device), images, maps)
    if isinstance(model, GeneralizedRCNN):
        proposals = two_stage.propose(model.rpn, run(model.rpn.head, maps), anchors, image_sizes)
        heads = two_stage.Heads(model.roi_heads, run, features, images)
        found = heads.detect(proposals, image_sizes)
        extras = heads.describe(found, canvas)
    else:
        found, extras = one_stage.detect(model, model.head(maps), anchors, image_sizes), {}
    return {
        "boxes": found.boxes,
        "scores": found.scores,
        "labels": found.labels,
        "counts": found.counts,
        **extras,
    }
