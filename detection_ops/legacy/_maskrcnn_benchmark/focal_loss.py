"""Sigmoid focal loss (Lin et al., 2017), unreduced, and its derivative.

With p the probability given to the right answer, the loss is -weight * (1 - p)^gamma * log(p).
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from detection_ops._runtime.arguments import float32
from detection_ops._runtime.naming import stored_as
from detection_ops.legacy._checks import Checks, working_dtype


@stored_as("detection_ops.legacy._focal_loss")
@torch.no_grad()
def sigmoid_focalloss_forward(
    logits: Tensor, targets: Tensor, num_classes: int, gamma: float, alpha: float
) -> Tensor:
    """[N, C] losses. Target t makes column t - 1 positive, 0 none, and below 0 ignores the row."""
    terms = _Terms(Checks("sigmoid_focalloss_forward"), logits, targets, num_classes, gamma, alpha)
    return terms.weighted(-logsigmoid(terms.margin))


@stored_as("detection_ops.legacy._focal_loss")
@torch.no_grad()
def sigmoid_focalloss_backward(
    logits: Tensor, targets: Tensor, d_losses: Tensor, num_classes: int, gamma: float, alpha: float
) -> Tensor:
    checks = Checks("sigmoid_focalloss_backward")
    terms = _Terms(checks, logits, targets, num_classes, gamma, alpha)
    checks.floats("d_losses", d_losses, logits.shape)
    by_margin = terms.gamma * terms.margin.sigmoid() * logsigmoid(terms.margin) - terms.miss
    return terms.weighted(by_margin.where(terms.positive, -by_margin) * d_losses)


class _Terms:
    """What the loss and its derivative share."""

    def __init__(
        self,
        checks: Checks,
        logits: Tensor,
        targets: Tensor,
        num_classes: int,
        gamma: float,
        alpha: float,
    ) -> None:
        checks.at_least(0, num_classes=num_classes)
        checks.floats("logits", logits, (None, num_classes))
        checks.tensor("targets", targets, (len(logits),))
        checks.require(not targets.is_floating_point(), "targets", "integers", targets.dtype)
        self.gamma = float32(checks.op, "gamma", gamma)
        self._alpha = float32(checks.op, "alpha", alpha)
        self._dtype = logits.dtype
        self._ignored = targets[:, None] < 0

        logits = logits.to(working_dtype(logits))
        self.positive = targets[:, None] == torch.arange(1, num_classes + 1, device=logits.device)
        self.margin = logits.where(self.positive, -logits)  # the logit of p
        self.miss = (-self.margin).sigmoid()  # 1 - p, without cancellation

    def weighted(self, values: Tensor) -> Tensor:
        """The result: `values` times weight * (1 - p)^gamma, and zero in ignored rows."""
        values = values * self.miss**self.gamma
        values = torch.where(self.positive, values * self._alpha, values * (1 - self._alpha))
        return values.masked_fill_(self._ignored, 0).to(self._dtype).contiguous()
