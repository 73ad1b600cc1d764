"""Helpers to build what is timed: a library's public Python call, with its arguments made ready."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import torch
import torchvision
from torch import Tensor

import detection_ops
from benchmarks.harness.measure import Call
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.harness.workload import Builder

# The two share much of their API, so the same code can call both.
LIBRARIES: dict[str, ModuleType] = {OURS: detection_ops, BASELINE: torchvision.ops}


def ready(ours: Call, baseline: Call) -> dict[str, Builder]:
    """Return the builders of two calls that need no preparing."""
    return {OURS: lambda: ours, BASELINE: lambda: baseline}


def backward(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> Callable[[], Sequence[Tensor]]:
    """Run `forward(*inputs)` once, and return the call that takes `gradient` back to them."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = forward(*leaves)
    # In a network, a gradient arrives in the layout of the output that it belongs to.
    gradient = torch.empty_like(output).copy_(gradient)
    return lambda: torch.autograd.grad(output, leaves, gradient, retain_graph=True)


def random_gradient(like: Tensor, shape: Sequence[int], seed: int) -> Tensor:
    return like.new_empty(shape).normal_(generator=torch.Generator(like.device).manual_seed(seed))


def widened(tensor: Tensor) -> Tensor:
    """Half precision as float32, which is what autocast gives torchvision's ops."""
    return tensor.float() if tensor.itemsize == 2 else tensor


def autocast_for(tensor: Tensor) -> AbstractContextManager[object]:
    """Half-precision tensors come from autocast, and torchvision's ROI ops need it to take them."""
    if tensor.dtype in (torch.float16, torch.bfloat16):
        return torch.autocast(tensor.device.type, tensor.dtype)
    return nullcontext()
