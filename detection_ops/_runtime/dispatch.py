"""How the differentiable ops meet autograd: by a fast path, or by public API alone.

`torch.library.register_autograd` costs more a call than many of these kernels, and has no forward
mode. So each op registers its own small function for the Autograd key. On the fast path, eager
calls go to that function directly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

from detection_ops._capture.func import at_this_level, outside_transforms
from detection_ops._runtime.nested import map_tensors
from detection_ops._runtime.registry import declare, library, registered
from detection_ops._runtime.subclasses import with_one_subclass
from detection_ops._runtime.torch_private import (
    FAST_PATH,
    INTERCEPTING_KEYS,
    are_transforms_active,
    below_autograd,
    call_boxed,
    handle_of,
    is_tracked,
    tracing_state,
)


class _PublicOp:
    """One op of `torch.ops.detection_ops`, and how to differentiate it.

    `inputs` picks, from the op's arguments, the tensors that have a derivative and those that have
    none. Asking for one of the latter raises `refusal`, and without one they are constants. If
    autograd tracks any, `differentiate` runs in the op's place. It gets the arguments as one tuple,
    a placeholder for the tensors with no derivative, and then the others.
    """

    def __init__(
        self,
        name: str,
        differentiate: Callable[..., Any],
        inputs: Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]],
        refusal: str = "",
    ) -> None:
        self._overload = registered(name)
        self._differentiate = differentiate
        self._inputs = inputs
        self._refusal = refusal
        self._register(name)

    def __call__(self, *arguments: Any) -> Any:
        return self._overload(*with_one_subclass(arguments))

    def without_autograd(self, *arguments: Any) -> Any:
        """For `differentiate`: inside a Function's `forward`, or on detached tensors."""
        return self._overload(*arguments)

    def _register(self, name: str) -> None:
        # Until the op has its own, this is PyTorch's fallback, which redispatches on any device.
        redispatch = torch.library.get_kernel(self._overload, "AutogradCPU").call_boxed

        def kernel(keys: Any, *arguments: Any) -> Any:
            values, others = self._inputs(*arguments)
            if is_tracked((*values, *others)):
                return self._with_autograd(outside_transforms, arguments, values, others)
            if torch.is_grad_enabled():  # or the fallback would put the result in the graph
                arguments = map_tensors(lambda x: x.detach() if x.requires_grad else x, arguments)
            return redispatch(keys, *arguments)

        library.impl(name, kernel, "Autograd", with_keyset=True)

    def _with_autograd(
        self,
        apply: Callable[..., Any],
        arguments: tuple[Any, ...],
        values: Sequence[Tensor],
        others: Sequence[Tensor],
    ) -> Any:
        if is_tracked(others):
            placeholder = apply(_NoDerivative.apply, self._refusal, *others)
            return apply(self._differentiate, arguments, placeholder, *values)
        if is_tracked(values):
            return apply(self._differentiate, arguments, None, *values)
        return self.without_autograd(*arguments)


class _FastOp(_PublicOp):
    def __call__(self, *arguments: Any) -> Any:
        # Tracers must see the op itself, and under torch.func a wrapper can hide `requires_grad`.
        if is_compiling() or tracing_state() or are_transforms_active():
            return self._overload(*with_one_subclass(arguments))
        values, others = self._inputs(*arguments)
        tensors = (*values, *others)
        if has_torch_function(tensors):
            arguments = with_one_subclass(arguments)
            return self._with_autograd(_directly, arguments, *self._inputs(*arguments))
        if is_tracked(tensors):
            return self._with_autograd(_directly, arguments, values, others)
        # torch.ops would ask every argument, numbers included, for `__torch_function__`.
        with below_autograd():
            return call_boxed(self._boxed, *arguments)

    def without_autograd(self, *arguments: Any) -> Any:
        with below_autograd():
            return self._overload(*arguments)

    def _register(self, name: str) -> None:
        self._boxed = handle_of(self._overload)
        library.impl(name, self._autograd_kernel, "Autograd")

    def _autograd_kernel(self, *arguments: Any) -> Any:
        apply = at_this_level if are_transforms_active() else _directly
        return self._with_autograd(apply, arguments, *self._inputs(*arguments))


Op = _FastOp if FAST_PATH.works else _PublicOp


def fast_path_op(
    name: str, public_form: Callable[..., Any], signature: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """A private form of an op, for calls that autograd does not track.

    It has no Python kernel for autograd, and no lists where it can do without: either would take
    longer than a small call's kernel. Tracers, modes and transforms must see the public op, so
    there the dispatcher calls `public_form` instead. Asking beforehand would cost every call.
    `public_form` names every argument of the schema, unless `signature` does.
    """
    declare(name, signature or public_form)
    # Also without the fast path, as the functions of `_C` call these ops.
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    for key in INTERCEPTING_KEYS:
        library.impl(name, public_form, key)
    return partial(call_boxed, handle_of(registered(name))) if FAST_PATH.works else public_form


def _directly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class _NoDerivative(torch.autograd.Function):
    """A graph node over some tensors, which raises only if their derivative is asked for.

    Constants stay in the graph too, as in torchvision: `backward` runs if they alone require grad,
    and DistributedDataParallel counts them as used.
    """

    @staticmethod
    def forward(ctx: Any, refusal: str, *tensors: Tensor) -> Tensor:
        ctx.refusal, ctx.device = refusal, tensors[0].device
        return tensors[0].new_empty(0, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, _grad: Tensor) -> tuple[None, ...]:
        if ctx.refusal:
            raise NotImplementedError(ctx.refusal)
        return (None,) * len(ctx.needs_input_grad)

    @staticmethod
    def jvp(ctx: Any, *_tangents: Tensor) -> Tensor:
        if ctx.refusal:
            raise NotImplementedError(ctx.refusal)
        return torch.empty(0, dtype=torch.float32, device=ctx.device)
