"""Makes `torch.onnx.export` write our ops as standard ONNX operators.

The exporter functionalizes every graph before it translates it, however the graph was captured.
There, each op gives way to a function of the same arguments, which is written in PyTorch's
operations and a few ONNX nodes. So callers register nothing, and eager calls pay nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from detection_ops._runtime.registry import library, registered
from detection_ops._runtime.torch_private import ONNX, FunctionalTensorMode

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])


def onnx_form(name: str) -> Callable[[_Lowering], _Lowering]:
    """Declares an op's lowering, which takes the arguments of its schema."""

    def register(lowering: _Lowering) -> _Lowering:
        if ONNX.works:
            rule = functools.partial(_functionalize, lowering)
            torch.library.register_torch_dispatch(
                registered(name), FunctionalTensorMode, rule, lib=library
            )
        return lowering

    return register


def _functionalize(
    lowering: Callable[..., Any], mode: Any, op: Any, types: Any, arguments: Any, keywords: Any
) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return mode.__torch_dispatch__(op, types, arguments, keywords)
    with mode:
        return lowering(*arguments, **keywords)


def inexpressible(op: str, what: str, remedy: str) -> NotImplementedError:
    return NotImplementedError(f"{op}: ONNX cannot express {what}: {remedy}")


def node(name: str, inputs: list[Tensor], *attributes: dict[str, Any], **result: Any) -> Tensor:
    """An ONNX operator that PyTorch has no operation for. It runs only in an export."""
    # PyTorch puts the placeholder result on the CPU, wherever the inputs are.
    return torch.onnx.ops.symbolic(name, inputs, *attributes, **result).to(inputs[0].device)


def float64_constant(value: float, like: Tensor) -> Tensor:
    """The exporter rounds a Python float to float32, but leaves an integer and a power of two."""
    fraction, exponent = math.frexp(value)
    digits = like.new_full((), int(fraction * 2**53), dtype=torch.int64)
    return digits.double() * 2.0 ** (exponent - 53)
