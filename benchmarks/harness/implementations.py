"""What is timed: each library's public Python call, with its arguments made ready beforehand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

import detection_ops
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.workloads import PasteInputs, PoolingInputs, SuppressionInputs

# The two share their API, so the same code calls both.
LIBRARIES: dict[str, ModuleType] = {OURS: detection_ops, BASELINE: torchvision.ops}


def pooling(ops: ModuleType, inputs: PoolingInputs) -> Callable[[], Tensor]:
    spec, size = inputs.spec, inputs.output_size
    if len(inputs.features) > 1:
        maps = {str(level): features for level, features in enumerate(inputs.features)}
        pooler = ops.MultiScaleRoIAlign(list(maps), size, spec.sampling_ratio)
        boxes, image_sizes = inputs.boxes, [spec.image_size] * spec.images
        return lambda: pooler(maps, boxes, image_sizes)
    features, rois, scale = inputs.features[0], inputs.rois, 1 / spec.strides[0]
    if spec.op == "roi_pool":
        return lambda: ops.roi_pool(features, rois, size, scale)
    return lambda: ops.roi_align(features, rois, size, scale, spec.sampling_ratio, spec.aligned)


def backward(
    forward: Callable[[PoolingInputs], Tensor], inputs: PoolingInputs, gradient: Tensor
) -> Callable[[], Sequence[Tensor]]:
    """Run `forward` once, and return the call that takes `gradient` back to the features."""
    leaves = [features.detach().requires_grad_() for features in inputs.features]
    output = forward(replace(inputs, features=leaves))
    # In a network, a gradient arrives in the layout of the output that it belongs to.
    gradient = torch.empty_like(output).copy_(gradient)
    return lambda: torch.autograd.grad(output, leaves, gradient, retain_graph=True)


def suppression(ops: ModuleType, inputs: SuppressionInputs) -> Callable[[], Tensor]:
    boxes, scores, groups = inputs.boxes, inputs.scores, inputs.groups
    if groups is None:
        return lambda: ops.nms(boxes, scores, inputs.iou_threshold)
    return lambda: ops.batched_nms(boxes, scores, groups, inputs.iou_threshold)


def stock_paste(inputs: PasteInputs) -> Tensor:
    spec = inputs.spec
    images: Tensor = paste_masks_in_image(inputs.masks, inputs.boxes, spec.image_size)
    return images if spec.threshold is None else images > spec.threshold
