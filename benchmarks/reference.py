"""Right answers, found without detection_ops.

torchvision's own results will not do. Its float32 geometry moves samples and ROIPool's bin edges,
and its `batched_nms` rounds coordinates by shifting them and orders ties arbitrarily.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from benchmarks.harness import implementations
from benchmarks.workloads import PoolingInputs, SuppressionInputs

_STRIP = 512  # boxes checked at a time


def in_float64(inputs: PoolingInputs, channels: list[int]) -> PoolingInputs:
    """Return some of the channels, which are pooled independently, in float64."""
    features = [level[:, channels].double().contiguous() for level in inputs.features]
    return replace(inputs, features=features, boxes=[boxes.double() for boxes in inputs.boxes])


def pool(inputs: PoolingInputs) -> Tensor:
    """Pool float64 inputs, differentiably."""
    if inputs.spec.op == "roi_pool":
        return _roi_pool(inputs)
    return implementations.pooling(torchvision.ops, inputs)()


def pixels_read(inputs: PoolingInputs) -> int:
    """Count the feature pixels on which the output depends."""
    inputs = in_float64(inputs, [0])
    if inputs.spec.op == "roi_pool":
        covered = torch.zeros_like(inputs.features[0][:, 0], dtype=torch.bool, device="cpu")
        for image, rows, columns in _windows(inputs):
            covered[image, rows, columns] = True
        return int(covered.sum())
    # No interpolation weight is negative, so exactly the pixels read get a gradient.
    ones = inputs.features[0].new_ones(inputs.output_shape)
    gradients = implementations.backward(pool, inputs, ones)()
    return sum(int(gradient.count_nonzero()) for gradient in gradients)


def misjudged_boxes(inputs: SuppressionInputs, kept: Tensor) -> int:
    """Count the boxes that `kept` wrongly holds or wrongly lacks.

    Greedy NMS is the only selection in which a box is dropped exactly when a kept box of its group
    outranks and overlaps it. Testing that needs no sequential pass.
    """
    boxes, rank = inputs.boxes, ranks(inputs.scores)
    if len(boxes) == 0:
        return 0
    groups = torch.zeros_like(rank) if inputs.groups is None else inputs.groups
    threshold = boxes.new_tensor(inputs.iou_threshold)
    survives = torch.empty_like(rank, dtype=torch.bool)
    left, right = boxes[kept, 0], boxes[kept, 2]
    # In vertical strips, each box meets only the kept boxes near it.
    for strip in boxes[:, 0].argsort().split(_STRIP):
        near = kept[(right >= boxes[strip, 0].min()) & (left <= boxes[strip, 2].max())]
        rivals = (rank[near] < rank[strip, None]) & (groups[near] == groups[strip, None])
        survives[strip] = ~(rivals & (_iou(boxes[strip, None], boxes[near]) > threshold)).any(1)
    return int((survives != torch.zeros_like(survives).index_fill_(0, kept, True)).sum())


def ranks(scores: Tensor) -> Tensor:
    """Return each box's place by descending score, then ascending index."""
    return scores.argsort(descending=True, stable=True).argsort()


def _iou(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    intersection = width.clamp(min=0) * height.clamp(min=0)
    return intersection / (_area(a) + _area(b) - intersection)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _windows(inputs: PoolingInputs) -> list[tuple[int, slice, slice]]:
    """Return the image, rows and columns of each ROIPool window."""
    rois = inputs.rois
    corners = (rois[:, 1:] * (1 / inputs.spec.strides[0]) + 0.5).floor().long().tolist()
    return [
        (image, slice(y1, y2 + 1), slice(x1, x2 + 1))
        for image, (x1, y1, x2, y2) in zip(rois[:, 0].long().tolist(), corners, strict=True)
    ]


@contextmanager
def _one_thread() -> Iterator[None]:
    """For thousands of tiny ops, which on a busy machine spend seconds waiting for the pool."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def _roi_pool(inputs: PoolingInputs) -> Tensor:
    """ROIPool is `adaptive_max_pool2d` of each window, whose bin edges are exact."""
    (features,) = inputs.features
    # Boxes lie inside the image, but rounding can take a window up to two pixels past the map.
    # There, -inf never beats a real pixel, and a bin with no real pixel reads 0.
    margin = (0, 2, 0, 2)
    search = functional.pad(features.detach().cpu(), margin, value=-torch.inf)
    positions = torch.arange(search.numel()).view(search.shape)
    winners = []
    for image, rows, columns in _windows(inputs):
        window = (image, slice(None), rows, columns)
        _, best = functional.adaptive_max_pool2d_with_indices(search[window], inputs.output_size)
        winners.append(positions[window].flatten(1).gather(1, best.flatten(1)))
    index = torch.stack(winners).view(inputs.output_shape).to(features.device)
    return functional.pad(features, margin).take(index)
