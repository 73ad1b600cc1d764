"""What `torch.func` needs: derivatives taken one transform at a time, and rules for `vmap`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from detection_ops._runtime import torch_private as private
from detection_ops._runtime.nested import leaves, map_leaves
from detection_ops._runtime.registry import library, registered


def at_this_level(differentiate: Callable[..., Any], *inputs: Any) -> Any:
    """Calls `differentiate`, which may be a Function's `apply`, from an op's Autograd kernel.

    torch.func enters that kernel once for each transform, as it does a built-in op's. So a Function
    must record the innermost transform alone, and leave the outer ones able to record the op.
    The public way, `setup_context`, slows eager calls and does not work inside a kernel.
    """
    function: Any = getattr(differentiate, "__self__", None)
    if function is None:
        return differentiate(*inputs)
    if not private.TORCH_FUNC.works:
        raise private.TORCH_FUNC.error()
    # PyTorch turns these off inside a Function, which would hide the op from outer transforms.
    reverse_mode, forward_mode = torch.is_grad_enabled(), private.is_forward_grad_enabled()

    class OneLevel(private.SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            with (
                torch.set_grad_enabled(reverse_mode),
                private.set_forward_grad_enabled(forward_mode),
            ):
                outputs = function.forward(ctx, *inputs)
                # `jvp` must not be differentiated by the transform that it serves.
                ctx.save_for_forward(*map(_primal, ctx.saved_for_forward or ()))
            return outputs

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> Any:
            with private.set_forward_grad_enabled(forward_mode):
                return function.jvp(ctx, *tangents)

        backward = staticmethod(function.backward)

    with private.single_level():
        return OneLevel.apply(*inputs)


def outside_transforms(differentiate: Callable[..., Any], *inputs: Any) -> Any:
    """`at_this_level` by public API, which learns of a transform only by PyTorch's refusal."""
    try:
        return differentiate(*inputs)
    except RuntimeError as error:
        if "setup_context" in str(error):
            raise private.TORCH_FUNC.error() from error
        raise


def _primal(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else unpack_dual(tensor).primal


def _call_for_each(op: Any, size: int, axes: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    def member(index: int) -> Any:
        return map_leaves(
            lambda value, axis: value if axis is None else value.select(axis, index),
            arguments,
            axes,
        )

    results = [op(*member(index)) for index in range(size)]
    return map_leaves(lambda *members: torch.stack(members), *results)


def vmap_over_images(name: str, per_image: tuple[int, ...]) -> None:
    """Gives `vmap` a rule for an op that treats images, axis 0, alike and apart.

    They are in its results and the arguments at the places `per_image`. A batch of those is one
    call with more images. A batch of anything else, such as weights, is a call for each member.
    """
    op = registered(name)

    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, int]:
        size, folded = info.batch_size, list(arguments)
        shared = [axis for place, axis in enumerate(axes) if place not in per_image]
        if any(axis is not None for axis in leaves(shared)):
            return _call_for_each(op, size, axes, arguments), 0
        for place in per_image:
            tensor, axis = arguments[place], axes[place]
            if tensor is not None:
                batch = tensor.expand(size, *tensor.shape) if axis is None else tensor
                batch = batch.movedim(axis or 0, 0)
                split, folded[place] = batch.shape[:2], batch.flatten(0, 1)
        return map_leaves(lambda tensor: tensor.unflatten(0, split), op(*folded)), 0

    torch.library.register_vmap(op, rule, lib=library)


def vmap_over_channels(name: str, leading: int = 1) -> None:
    """Gives `vmap` a rule for an op that treats channels, axis 1, alike and apart.

    They are in its results and its `leading` arguments. A batch of those is one call with more
    channels. A batch of anything else, such as boxes, is a call for each member.
    """
    op = registered(name)

    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, int]:
        size = info.batch_size
        if any(axis is not None for axis in leaves(axes[leading:])):
            return _call_for_each(op, size, axes, arguments), 0

        def beside_channels(tensor: Tensor, axis: int | None) -> Tensor:
            if axis is None:
                tensor, axis = tensor.expand(size, *tensor.shape), 0
            return tensor.movedim(axis, 1)

        batches = map_leaves(beside_channels, arguments[:leading], axes[:leading])
        result = op(*map_leaves(lambda batch: batch.flatten(1, 2), batches), *arguments[leading:])
        split = next(leaves(batches)).shape[1:3]
        return map_leaves(lambda tensor: tensor.unflatten(1, split), result), 1

    torch.library.register_vmap(op, rule, lib=library)
