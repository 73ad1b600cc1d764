"""maskrcnn-benchmark's sigmoid focal loss, over our op."""

from __future__ import annotations

import torch
from torch import Tensor

from detection_ops._ops.losses import focal_loss
from detection_ops._runtime.arguments import float32
from detection_ops._runtime.naming import stored_as
from detection_ops.legacy._checks import Checks


@stored_as("detection_ops.legacy._focal_loss")
@torch.no_grad()
def sigmoid_focalloss_forward(
    logits: Tensor, targets: Tensor, num_classes: int, gamma: float, alpha: float
) -> Tensor:
    """[N, C] losses. Target t makes column t - 1 positive, 0 none, and below 0 ignores the row."""
    checks = Checks("sigmoid_focalloss_forward")
    arguments = _arguments(checks, logits, targets, num_classes, gamma, alpha)
    losses: Tensor = focal_loss.forward(logits, *arguments)
    return losses


@stored_as("detection_ops.legacy._focal_loss")
@torch.no_grad()
def sigmoid_focalloss_backward(
    logits: Tensor, targets: Tensor, d_losses: Tensor, num_classes: int, gamma: float, alpha: float
) -> Tensor:
    checks = Checks("sigmoid_focalloss_backward")
    arguments = _arguments(checks, logits, targets, num_classes, gamma, alpha)
    checks.floats("d_losses", d_losses, logits.shape)
    common = torch.promote_types(logits.dtype, d_losses.dtype)
    gradient: Tensor = focal_loss.backward(d_losses.to(common), logits.to(common), *arguments)
    return gradient.to(logits.dtype)


def _arguments(
    checks: Checks, logits: Tensor, targets: Tensor, num_classes: int, gamma: float, alpha: float
) -> tuple[Tensor, float, float]:
    """The op's labels, alpha and gamma. A target past the last class is background, as 0 is."""
    checks.at_least(0, num_classes=num_classes)
    checks.floats("logits", logits, (None, num_classes))
    checks.tensor("targets", targets, (len(logits),))
    checks.require(not targets.is_floating_point(), "targets", "integers", targets.dtype)
    targets = targets.long()
    labels = (targets.clamp(-1, num_classes + 1) - 1).masked_fill_(targets == 0, num_classes)
    return labels, float32(checks.op, "alpha", alpha), float32(checks.op, "gamma", gamma)
