"""What `torch.func` needs: derivatives taken one transform at a time, and rules for `vmap`.

PyTorch's private names are imported on use, so that losing one cannot break the package's import.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from detection_ops._runtime.registry import library, registered


def at_this_level(differentiate: Callable[..., Any], *inputs: Any) -> Any:
    """Calls `differentiate`, which may be a Function's `apply`, from an op's Autograd kernel.

    torch.func enters that kernel once for each transform, as it does a built-in op's. So a Function
    must record the innermost transform alone, and leave the outer ones able to record the op.
    The public way, `setup_context`, slows eager calls and does not work inside a kernel.
    """
    from torch._functorch.utils import enable_single_level_autograd_function
    from torch.autograd.forward_ad import _set_fwd_grad_enabled
    from torch.autograd.function import _SingleLevelFunction

    function: Any = getattr(differentiate, "__self__", None)
    if function is None:
        return differentiate(*inputs)
    # PyTorch turns these off inside a Function, which would hide the op from outer transforms.
    reverse_mode, forward_mode = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    class OneLevel(_SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            with torch.set_grad_enabled(reverse_mode), _set_fwd_grad_enabled(forward_mode):
                outputs = function.forward(ctx, *inputs)
                # `jvp` must not be differentiated by the transform that it serves.
                ctx.save_for_forward(*map(_primal, ctx.saved_for_forward or ()))
            return outputs

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> Any:
            with _set_fwd_grad_enabled(forward_mode):
                return function.jvp(ctx, *tangents)

        backward = staticmethod(function.backward)

    with enable_single_level_autograd_function():
        return OneLevel.apply(*inputs)  # type: ignore[attr-defined]


def _primal(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else unpack_dual(tensor).primal


def vmap_over_channels(name: str, leading: int = 1) -> None:
    """Gives `vmap` a rule for an op that treats channels, axis 1, alike and apart.

    They are in its results and its `leading` arguments. A batch of those is one call with more
    channels. A batch of anything else, such as boxes, is a call for each member.
    """
    op = registered(name)

    def rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, int]:
        from torch.utils._pytree import tree_leaves, tree_map

        def member(index: int) -> Any:
            return tree_map(
                lambda value, axis: value if axis is None else value.select(axis, index),
                arguments,
                axes,
            )

        size = info.batch_size
        if any(axis is not None for axis in tree_leaves(axes[leading:])):
            results = [op(*member(index)) for index in range(size)]
            return tree_map(lambda *members: torch.stack(members), *results), 0

        def beside_channels(tensor: Tensor, axis: int | None) -> Tensor:
            if axis is None:
                tensor, axis = tensor.expand(size, *tensor.shape), 0
            return tensor.movedim(axis, 1)

        batches = tree_map(beside_channels, arguments[:leading], axes[:leading])
        result = op(*tree_map(lambda batch: batch.flatten(1, 2), batches), *arguments[leading:])
        split = tree_leaves(batches)[0].shape[1:3]
        return tree_map(lambda tensor: tensor.unflatten(1, split), result), 1

    torch.library.register_vmap(op, rule, lib=library)
