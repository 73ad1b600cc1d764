"""Sigmoid focal loss. csrc/core/losses/focal_loss.h has the formulas, and names their terms."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from detection_ops._capture.onnx import onnx_form
from detection_ops._runtime import arguments as check
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel


@public
def focal_loss(logits: Tensor, labels: Tensor, alpha: float = 0.25, gamma: float = 2.0) -> Tensor:
    """Sigmoid focal loss (Lin et al., 2017), unreduced, without a one-hot tensor.

    Args:
        logits: [N, C].
        labels: [N] integers: a class, C for the background, or negative for a row to ignore.
        alpha: the weight of a row's own class, from 0 to 1. The others get 1 - alpha. As in
            torchvision, -1 gives both a weight of 1.
        gamma: the focusing exponent, zero or more.

    Returns:
        [N, C] losses, in the dtype of `logits`. Those below 6e-8 are zero in float16.
    """
    op = "focal_loss"
    check.tensor(op, "logits", logits)
    check.tensor(op, "labels", labels)
    alpha, gamma = check.real(op, "alpha", alpha), check.real(op, "gamma", gamma)
    if not (0 <= alpha <= 1 or alpha == -1):
        raise ValueError(f"{op}: alpha must be from 0 to 1, or -1 for no weights, got {alpha}")
    if not gamma >= 0:
        raise ValueError(f"{op}: gamma must be zero or more, got {gamma}")
    losses: Tensor = forward(logits, labels, None if alpha == -1 else alpha, gamma)
    return losses


@fake_kernel("focal_loss")
def _fake_forward(logits: Tensor, labels: Tensor, alpha: float | None, gamma: float) -> Tensor:
    check.same_device("focal_loss", logits, labels)
    return logits.new_empty(logits.shape)


@fake_kernel("focal_loss_backward")
def _fake_backward(
    grad: Tensor, logits: Tensor, labels: Tensor, alpha: float | None, gamma: float
) -> Tensor:
    check.same_device("focal_loss_backward", logits, grad, labels)
    return logits.new_empty(logits.shape)


class _Margins:
    """The margins z, for what is written in PyTorch's operations. An ignored row's are zero."""

    def __init__(self, logits: Tensor, labels: Tensor, alpha: float | None) -> None:
        self._dtype, self._alpha = logits.dtype, alpha
        labels = labels.long()[:, None]
        self._ignored, self._invalid = labels < 0, labels > logits.shape[1]
        self._positive = labels == torch.arange(logits.shape[1], device=logits.device)
        wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
        self.z = wide.where(self._positive, -wide).masked_fill(self._ignored, 0)

    def weighted(self, values: Tensor) -> Tensor:
        if self._alpha is not None:
            values = torch.where(self._positive, values * self._alpha, values * (1 - self._alpha))
        values = values.masked_fill(self._ignored, 0).masked_fill(self._invalid, math.nan)
        return values.to(self._dtype)


def _times_second_derivative(ctx: Any, values: Tensor) -> Tensor:
    """`values * grad` times the loss's second derivative. Only higher orders need this."""
    grad, logits, labels = ctx.saved_tensors
    alpha, gamma = ctx.settings
    margins = _Margins(logits, labels, alpha)
    z = margins.z
    p, q = z.sigmoid(), (-z).sigmoid()
    focus = (gamma * logsigmoid(-z)).exp()
    bracket = gamma * (q - gamma * p) * (p * logsigmoid(z)) + (2 * gamma + 1) * p * q
    return margins.weighted(focus * bracket * values * grad)


def _save(ctx: Any, *arguments: Any) -> None:
    *tensors, alpha, gamma = arguments
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.settings = alpha, gamma


class _FocalLoss(torch.autograd.Function):
    """It is elementwise, so the backward op serves forward mode too."""

    @staticmethod
    def forward(ctx: Any, arguments: Any, _placeholder: None, logits: Tensor) -> Any:
        _save(ctx, logits, *arguments[1:])
        return forward.without_autograd(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, backward(grad, *ctx.saved_tensors, *ctx.settings)

    @staticmethod
    def jvp(ctx: Any, _arguments: None, _placeholder: None, tangent: Tensor) -> Any:
        logits, labels = ctx.saved_tensors
        return backward(tangent.to(logits.dtype), logits, labels, *ctx.settings)


class _FocalLossBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Any, _placeholder: None, grad: Tensor, logits: Tensor) -> Any:
        _save(ctx, grad, logits, *arguments[2:])
        return backward.without_autograd(*arguments)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        by_grad = backward(upstream, *ctx.saved_tensors[1:], *ctx.settings)
        return None, None, by_grad, _times_second_derivative(ctx, upstream)

    @staticmethod
    def jvp(
        ctx: Any, _arguments: None, _placeholder: None, of_grad: Tensor, of_logits: Tensor
    ) -> Any:
        by_grad = backward(of_grad, *ctx.saved_tensors[1:], *ctx.settings)
        return by_grad + _times_second_derivative(ctx, of_logits)


forward = Op("focal_loss", _FocalLoss.apply, lambda logits, *_: ((logits,), ()))
backward = Op(
    "focal_loss_backward", _FocalLossBackward.apply, lambda grad, logits, *_: ((grad, logits), ())
)


@onnx_form("focal_loss")
def _onnx_focal_loss(logits: Tensor, labels: Tensor, alpha: float | None, gamma: float) -> Tensor:
    margins = _Margins(logits, labels, alpha)
    z = margins.z
    # The exporter writes logsigmoid as the log of a sigmoid, which underflows.
    tail = (-z.abs()).exp().log1p()
    return margins.weighted((-gamma * (z.clamp(min=0) + tail)).exp() * (tail - z.clamp(max=0)))


@doctor_example("focal_loss", [0.0433, 0.13])
def _example(device: str) -> Tensor:
    return focal_loss(torch.zeros(1, 2, device=device), torch.tensor([0], device=device))


@doctor_example("focal_loss backward", [-0.0746, 0.2237])
def _backward_example(device: str) -> Tensor:
    logits = torch.zeros(1, 2, device=device, requires_grad=True)
    losses = focal_loss(logits, torch.tensor([0], device=device))
    return torch.autograd.grad(losses.sum(), logits)[0]
