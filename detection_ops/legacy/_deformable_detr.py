"""Deformable DETR's extension, which DINO and Mask2Former copied under the same name."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from detection_ops.legacy import _deformable_attention, _shims
from detection_ops.legacy._profile import Profile


def arguments_in_checkpoints() -> Iterator[str]:
    """Their training scripts save the parsed command line beside the weights."""
    name = "argparse.Namespace"
    return _shims.allow_in_checkpoints(name, {name: argparse.Namespace})


def _new_empty_tensor_op() -> Iterator[str]:
    """Deformable DETR reads torchvision 0.10 to 0.49 as 0.1 to 0.4, and imports what those had."""
    if _shims.exists("torchvision"):
        misc = importlib.import_module("torchvision.ops.misc")
        yield from _shims.add_attributes(misc, _NewEmptyTensorOp=_NewEmptyTensorOp)


class _NewEmptyTensorOp(torch.autograd.Function):
    """Reshapes a tensor with no elements."""

    @staticmethod
    def forward(ctx: Any, empty: Tensor, shape: Sequence[int]) -> Tensor:
        ctx.shape = empty.shape
        return empty.new_empty(shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.new_empty(ctx.shape), None


PROFILE = Profile(
    "MultiScaleDeformableAttention",
    _deformable_attention.__name__,
    (_new_empty_tensor_op, arguments_in_checkpoints, _shims.local_rank),
)
