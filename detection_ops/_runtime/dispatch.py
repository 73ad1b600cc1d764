"""What the differentiable ops share: a fast path through autograd.

`torch.library.register_autograd` costs more a call than many of these kernels. So each op registers
its own small function for the Autograd key, and eager calls go to that function directly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _AutoDispatchBelowAutograd,
    _dispatch_call_boxed,
    _get_tracing_state,
    _has_torch_function,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling

from detection_ops._capture.func import at_this_level
from detection_ops._runtime.registry import declare, library, registered

_Function = TypeVar("_Function", bound=torch.autograd.Function)


_INTERCEPTING_KEYS = (
    "PreDispatch",
    "PythonTLSSnapshot",  # dispatch modes and tensor subclasses
    "Python",  # the same, from inside one's handler
    "FuncTorchDynamicLayerFrontMode",
    "Batched",
    "Tracer",
    "Functionalize",
    "CompositeExplicitAutograd",  # devices with no twin
)


class Op:
    """One op of `torch.ops.detection_ops`, and how to differentiate it.

    `inputs` picks, from the op's arguments, the tensors that have a derivative and those that have
    none. Asking for one of the latter raises `refusal`. If autograd tracks any, `differentiate`
    runs in the op's place. It gets the arguments as one tuple, a placeholder for the tensors with
    no derivative, and then the others.
    """

    def __init__(
        self,
        name: str,
        differentiate: Callable[..., Any],
        inputs: Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]],
        refusal: str = "",
    ) -> None:
        self._overload = registered(name)
        self._handle = self._overload._handle
        self._differentiate = differentiate
        self._inputs = inputs
        self._refusal = refusal
        library.impl(name, self._autograd_kernel, "Autograd")

    def __call__(self, *arguments: Any) -> Any:
        # Tracers must see the op itself, and under torch.func a wrapper can hide `requires_grad`.
        if is_compiling() or _get_tracing_state() or _are_functorch_transforms_active():
            return self._overload(*arguments)
        values, others = self._inputs(*arguments)
        tensors = (*values, *others)
        if _tracked(tensors) or _has_torch_function(tensors):
            return self._with_autograd(_directly, arguments, values, others)
        # torch.ops would ask every argument, numbers included, for `__torch_function__`.
        with _AutoDispatchBelowAutograd():
            return _dispatch_call_boxed(self._handle, *arguments)

    def without_autograd(self, *arguments: Any) -> Any:
        with _AutoDispatchBelowAutograd():
            return self._overload(*arguments)

    def _autograd_kernel(self, *arguments: Any) -> Any:
        apply = at_this_level if _are_functorch_transforms_active() else _directly
        return self._with_autograd(apply, arguments, *self._inputs(*arguments))

    def _with_autograd(
        self,
        apply: Callable[..., Any],
        arguments: tuple[Any, ...],
        values: Sequence[Tensor],
        others: Sequence[Tensor],
    ) -> Any:
        if _tracked(others):
            placeholder = apply(_NoDerivative.apply, self._refusal, *others)
            return apply(self._differentiate, arguments, placeholder, *values)
        if _tracked(values):
            return apply(self._differentiate, arguments, None, *values)
        return self.without_autograd(*arguments)


def fast_path_op(
    name: str, public_form: Callable[..., Any], signature: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """A private form of an op, for calls that autograd does not track.

    It has no Python kernel for autograd, and no lists where it can do without: either would take
    longer than a small call's kernel. Tracers, modes and transforms must see the public op, so
    there the dispatcher calls `public_form` instead. Asking beforehand would cost every call.
    It names every argument of the schema, unless `signature` does.
    """
    declare(name, signature or public_form)
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    for key in _INTERCEPTING_KEYS:
        library.impl(name, public_form, key)
    return partial(_dispatch_call_boxed, registered(name)._handle)


def may_use_fast_path(*tensors: Tensor | None) -> bool:
    """Whether a call may take a fast-path op. Kept cheap: it runs on every backward call."""
    return not (
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or (is_grad_enabled() and _any_requires_grad(*tensors))
        or _has_torch_function(tensors)
    )


def direct_backward(function: type[_Function]) -> type[_Function]:
    """Has autograd call `backward` itself, and not a method that first looks for it."""
    function._backward_cls.apply = function.backward
    return function


def _directly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _tracked(tensors: Sequence[Tensor]) -> bool:
    if is_grad_enabled() and _any_requires_grad(*tensors):
        return True
    return forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    )


class _NoDerivative(torch.autograd.Function):
    """A graph node over some tensors, which raises only if their derivative is asked for."""

    @staticmethod
    def forward(ctx: Any, refusal: str, *tensors: Tensor) -> Tensor:
        ctx.refusal = refusal
        return tensors[0].new_empty(0, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, *derivatives: Tensor) -> NoReturn:
        raise NotImplementedError(ctx.refusal)

    jvp = backward
