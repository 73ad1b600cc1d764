"""The second stage's box and mask losses. Neither waits for the GPU."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from detection_ops._ops.roi.roi_align import roi_align


def box_losses(logits: Tensor, deltas: Tensor, labels: Tensor, goals: Tensor) -> dict[str, Tensor]:
    """From [N, C] logits and [N, 4 * C] deltas, and the [N] labels and [N, 4] deltas wanted."""
    is_object = labels[:, None] > 0
    predicted = _of_class(deltas.unflatten(1, (-1, 4)), labels.clamp(min=0))
    # Background is zeroed on both sides, as its goals may be infinite.
    distance = functional.smooth_l1_loss(
        predicted.where(is_object, 0), goals.where(is_object, 0), beta=1 / 9, reduction="sum"
    )
    return {
        "loss_classifier": functional.cross_entropy(logits, labels),
        "loss_box_reg": distance / len(labels),
    }


def mask_loss(
    logits: Tensor, boxes: list[Tensor], objects: list[Tensor], targets: list[dict[str, Tensor]]
) -> Tensor:
    """From [N, C, M, M] logits for each image's `boxes`, which show those of its `objects`."""
    if len(logits) == 0:
        return logits.sum() * 0  # keeps the head in the graph
    labels, goals = [], []
    for image_boxes, shown, target in zip(boxes, objects, targets, strict=True):
        dtype = torch.promote_types(image_boxes.dtype, torch.float32)
        rois = torch.cat([shown[:, None].to(dtype), image_boxes.detach()], 1)
        goals.append(roi_align(target["masks"][:, None].to(dtype), rois, logits.shape[-1]))
        labels.append(target["labels"][shown])
    return functional.binary_cross_entropy_with_logits(
        _of_class(logits, torch.cat(labels)), torch.cat(goals)[:, 0].to(boxes[0].dtype)
    )


def _of_class(predictions: Tensor, labels: Tensor) -> Tensor:
    """`predictions[i, labels[i]]` for each `i`. Indexing would sort in the backward pass."""
    rest = predictions.shape[2:]
    return predictions.gather(1, labels.view(-1, 1, *[1] * len(rest)).expand(-1, 1, *rest))[:, 0]
