"""Argument checks for the functions that are written in Python."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from detection_ops._runtime import arguments as check


class Checks:
    """Checks one call's arguments. Every tensor must be on the device of the first."""

    def __init__(self, op: str) -> None:
        self.op = op
        self._device: torch.device | None = None

    def require(self, holds: bool, name: str, expected: str, got: object) -> None:
        if not holds:
            raise ValueError(f"{self.op}: {name} must be {expected}, got {got}")

    def tensor(self, name: str, value: Tensor, shape: Sequence[int | None]) -> None:
        """None in `shape` allows any size."""
        check.tensor(self.op, name, value)
        fits = value.dim() == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, value.shape, strict=True)
        )
        sizes = ", ".join("*" if size is None else str(size) for size in shape)
        self.require(fits, name, f"of shape [{sizes}]", list(value.shape))
        self._device = self._device or value.device
        self.require(value.device == self._device, name, f"on {self._device}", value.device)

    def floats(self, name: str, value: Tensor, shape: Sequence[int | None]) -> None:
        self.tensor(name, value, shape)
        self.require(value.is_floating_point(), name, "floating-point", value.dtype)

    def at_least(self, least: int, **values: int) -> None:
        for name, value in values.items():
            holds = check.integer(self.op, name, value) >= least
            self.require(holds, name, f"at least {least}", value)


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float32, or float64 if any tensor is."""
    return functools.reduce(torch.promote_types, (t.dtype for t in tensors), torch.float32)
