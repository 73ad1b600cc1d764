"""mmcv's sigmoid focal loss, over our op."""

from __future__ import annotations

import torch
from torch import Tensor

from detection_ops._ops.losses import focal_loss
from detection_ops._runtime.arguments import float32
from detection_ops.legacy._checks import Checks


@torch.no_grad()
def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """`weight` is empty, or scales each row by its target's."""
    checks = Checks("sigmoid_focal_loss_forward")
    arguments = _arguments(checks, input, target, gamma, alpha)
    checks.floats("output", output, input.shape)
    weights = _row_weights(checks, input, target, weight)
    torch.mul(focal_loss.forward(input, *arguments), weights, out=output)


@torch.no_grad()
def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Writes each loss's derivative, which mmcv multiplies by the incoming gradient."""
    checks = Checks("sigmoid_focal_loss_backward")
    arguments = _arguments(checks, input, target, gamma, alpha)
    checks.floats("grad_input", grad_input, input.shape)
    weights = _row_weights(checks, input, target, weight)
    grad_input.copy_(focal_loss.backward(weights.expand_as(input), input, *arguments))


def _arguments(
    checks: Checks, input: Tensor, target: Tensor, gamma: float, alpha: float
) -> tuple[Tensor, float, float]:
    """The op's labels, alpha and gamma. Any target that is not a class is background."""
    checks.floats("input", input, (None, None))
    checks.tensor("target", target, (len(input),))
    checks.require(target.dtype == torch.int64, "target", "int64", target.dtype)
    classes = input.shape[1]
    labels = target.clamp(-1, classes).remainder_(classes + 1)
    return labels, float32(checks.op, "alpha", alpha), float32(checks.op, "gamma", gamma)


def _row_weights(checks: Checks, input: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    if weight.numel() == 0:
        return input.new_ones(())
    checks.floats("weight", weight, (None,))
    # mmcv reads past `weight` for a background row.
    stray = target[(target < 0) | (target >= len(weight))][:1].tolist()
    checks.require(not stray, "each target", f"an index into the {len(weight)} weights", stray)
    return weight[target, None].to(input.dtype)
