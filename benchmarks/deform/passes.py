"""A forward or a backward pass of an op with several differentiable inputs, and its check."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import Tensor

from benchmarks.harness.checks import Check, WrongResultError
from benchmarks.harness.implementations import backward


def build(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor | None
) -> Callable[[], Sequence[Tensor]]:
    """Return the backward pass to all the inputs or, with no gradient, the forward pass."""
    return (lambda: [forward(*inputs)]) if gradient is None else backward(forward, inputs, gradient)


def run(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor | None
) -> Sequence[Tensor]:
    return build(forward, inputs, gradient)()


def check_against(
    reference: Sequence[Tensor], compare: Callable[[Tensor, Tensor, bool], None]
) -> Check:
    def check(results: Sequence[Tensor], exact: bool) -> None:
        for actual, expected in zip(results, reference, strict=True):
            if actual.shape != expected.shape:
                raise WrongResultError(f"the shape is {list(actual.shape)}")
            compare(actual, expected, exact)

    return check
