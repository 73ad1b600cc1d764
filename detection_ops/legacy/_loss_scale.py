"""apex's loss scaling over `GradScaler`: gradients are scaled only during a backward pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from detection_ops._runtime.torch_private import multiply_all_

_INITIAL_SCALE = 2.0**16
# An overflow shows as a fall in the scale, so there must always be room to fall.
_LEAST_SCALE = 2.0**-64


def parameters_of(optimizers: list[Optimizer]) -> Iterator[Tensor]:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            yield from group["params"]


class LossScale:
    """A dynamic scale that stays between two bounds. Equal bounds make it static."""

    def __init__(self, lowest: float | None, highest: float) -> None:
        self._lowest, self._highest = float(lowest or _LEAST_SCALE), float(highest)
        # The scale follows the loss to its device. Naming CUDA only disables it without a GPU.
        self._scaler = torch.amp.GradScaler("cpu", init_scale=self._bounded(_INITIAL_SCALE))

    @property
    def value(self) -> float:
        return self._scaler.get_scale()

    def apply(self, loss: Tensor, optimizers: list[Optimizer]) -> Tensor:
        """Scales the loss, and the gradients that its own will be added to."""
        if accumulated := _gradients(optimizers):
            multiply_all_(accumulated, self.value)
        return self._scaler.scale(loss.float())

    def remove(self, optimizers: list[Optimizer]) -> bool:
        """Unscales the gradients, adjusts the scale, and returns whether any overflowed."""
        if not _gradients(optimizers):
            return False
        before = self.value
        for optimizer in optimizers:
            self._scaler.unscale_(optimizer)
        self._scaler.update()
        after = self.value
        if self._bounded(after) != after:
            self._scaler.update(self._bounded(after))
        return after < before

    def remove_unchecked(self, optimizers: list[Optimizer]) -> None:
        """Unscales the gradients. An overflow stays in them, for `remove` to find."""
        if gradients := _gradients(optimizers):
            multiply_all_(gradients, 1 / self.value)

    def state_dict(self) -> dict[str, Any]:
        """In apex's format."""
        return {"loss_scale": self.value, "unskipped": self._scaler.state_dict()["_growth_tracker"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = {"scale": self._bounded(state["loss_scale"]), "_growth_tracker": state["unskipped"]}
        self._scaler.load_state_dict(self._scaler.state_dict() | saved)

    def _bounded(self, scale: float) -> float:
        return min(max(float(scale), self._lowest), self._highest)


def _gradients(optimizers: list[Optimizer]) -> list[Tensor]:
    return [p.grad for p in parameters_of(optimizers) if p.grad is not None]
