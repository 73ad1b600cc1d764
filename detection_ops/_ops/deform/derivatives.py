"""How both deformable ops meet autograd. They have first derivatives, in both modes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.torch_private import direct_backward

# From the op's arguments, and its tangents at the same places, to terms of the output's tangent.
# A tangent is None where it would be zero.
TangentTerms = Callable[..., Iterator[Tensor]]


def differentiable_pair(
    name: str, places: tuple[int, ...], tensor_places: tuple[int, ...], terms: TangentTerms
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The op and its backward op.

    The arguments at `tensor_places` are tensors or None, and those at `places` have derivatives.
    The backward op takes a gradient, the op's arguments, and a flag for each of `places`.
    """
    differentiable, tensors_of = itemgetter(*places), itemgetter(*tensor_places)

    def saved_arguments(ctx: Any) -> list[Any]:
        arguments = ctx.settings.copy()
        for place, tensor in zip(tensor_places, ctx.saved_tensors, strict=True):
            arguments[place] = tensor
        return arguments

    @direct_backward
    class Sampling(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, arguments: Any, _placeholder: None, *_inputs: Tensor) -> Any:
            tensors, ctx.settings = tensors_of(arguments), list(arguments)
            for place in tensor_places:
                ctx.settings[place] = None
            ctx.save_for_backward(*tensors)
            ctx.save_for_forward(*tensors)
            ctx.set_materialize_grads(False)
            return forward.without_autograd(*arguments)

        @staticmethod
        def backward(ctx: Any, grad: Tensor | None) -> Any:
            if grad is None:
                return (None,) * (2 + len(places))
            wanted = ctx.needs_input_grad[2:]
            gradients = zip(backward(grad, *saved_arguments(ctx), *wanted), wanted, strict=True)
            return None, None, *(gradient if each else None for gradient, each in gradients)

        @staticmethod
        def jvp(ctx: Any, _arguments: None, _placeholder: None, *tangents: Tensor | None) -> Any:
            arguments = saved_arguments(ctx)
            dtype = arguments[0].dtype
            # Terms cancel, so they are not rounded to half.
            arguments[0] = arguments[0].to(torch.promote_types(dtype, torch.float32))
            first, *others = terms(arguments, *tangents)
            return sum(others, first).to(dtype)

    def attached(arguments: tuple[Any, ...], placeholder: Tensor) -> tuple[Tensor, ...]:
        """The gradients, in the graph, so that asking for their derivative raises."""
        detached = [each.detach() if isinstance(each, Tensor) else each for each in arguments]
        return tuple(each - placeholder.sum() for each in backward.without_autograd(*detached))

    forward = Op(name, Sampling.apply, lambda *arguments: (differentiable(arguments), ()))
    backward = Op(
        f"{name}_backward",
        attached,
        lambda grad, *arguments: (
            (),
            (grad, *(x for x in differentiable(arguments) if x is not None)),
        ),
        refusal=f"{name} has no second derivative",
    )
    return forward, backward
