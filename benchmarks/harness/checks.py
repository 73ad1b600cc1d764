"""What the families' checks share. A result must pass its check before it is timed.

A check is called with the results and `exact`, and raises `WrongResultError`. detection_ops is held
to its contract (`exact`). A peer need only show that it does the same job: it may round coarsely,
and be wrong in a few places.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

Check = Callable[[Sequence[Tensor], bool], None]

_PEER_TOLERANCE = 1e-3  # of the largest value
_PEER_WRONG_SHARE = 0.02


class WrongResultError(Exception):
    """A result differs from the reference."""


class Deferred:
    """A check whose reference is costly, and so is computed only if the row is checked."""

    def __init__(self, make: Callable[[], Check]) -> None:
        self.prepare = cache(make)

    def __call__(self, results: Sequence[Tensor], exact: bool) -> None:
        self.prepare()(results, exact)


def compare_values(
    actual: Tensor, expected: Tensor, exact: bool, dtype: torch.dtype = torch.float32
) -> None:
    if expected.numel() == 0:
        return
    actual, expected = actual.double(), expected.double()
    # A sum's error grows with its terms, however small the sum. One rounding follows it.
    summation = 1e-10 if dtype == torch.float64 else 1e-5
    atol = (summation if exact else _PEER_TOLERANCE) * float(expected.abs().max())
    close = torch.isclose(actual, expected, rtol=torch.finfo(dtype).eps, atol=atol)
    wrong, count = int((~close).sum()), expected.numel()
    if wrong > allowance(count, exact):
        worst = float((actual - expected).abs().max())
        raise WrongResultError(f"{wrong:,} of {count:,} values are wrong, by up to {worst:.3g}")


def allowance(count: int, exact: bool) -> float:
    return 0 if exact else _PEER_WRONG_SHARE * count
