"""Stable sorts and selections for the ONNX forms, along the last axis.

ONNX says that TopK gives a tie to the lower place, but OpenVINO's does not. So wherever order
matters, its keys are unique. They fit in 32 bits, which is how OpenVINO holds integers.
"""

from __future__ import annotations

import torch
from torch import Tensor

_ONE_PASS = 46_340  # the greatest length whose square fits
_RADIX = 1024


def places_of(values: Tensor) -> Tensor:
    return torch.arange(values.shape[-1], device=values.device)


def running_count(flags: Tensor) -> Tensor:
    """TensorRT's CumSum takes only floats. This one is exact up to 2^24."""
    return flags.float().cumsum(flags.dim() - 1).long()


def _scattered(values: Tensor, permutation: Tensor) -> Tensor:
    return torch.zeros_like(values).scatter(-1, permutation, values)


def true_first(flags: Tensor) -> Tensor:
    """The places of a stable partition."""
    count, total = running_count(flags), flags.long().sum(flags.dim() - 1, keepdim=True)
    places = places_of(flags)
    return _scattered(
        places.expand_as(count), torch.where(flags, count - 1, total + places - count)
    )


def starts_of_runs(ordered: Tensor) -> Tensor:
    """Which of the sorted values differ from the one before. The first does not."""
    places = places_of(ordered)
    return ordered != ordered.index_select(-1, places - (places > 0).long())


def descending_order(values: Tensor) -> Tensor:
    """A stable argsort, of up to 2^20 values with no NaN."""
    length = values.shape[-1]
    ordered, order = values.topk(length)
    # Equal values share a dense rank, which with the place makes a unique key.
    ranks = _scattered(running_count(starts_of_runs(ordered)), order)
    if isinstance(length, int) and length <= _ONE_PASS:
        return _ascending_order(ranks)
    high = ranks // _RADIX  # an LSD radix sort
    order = _ascending_order(ranks - high * _RADIX)
    return order.gather(-1, _ascending_order(high.gather(-1, order)))


def _ascending_order(digits: Tensor) -> Tensor:
    length = digits.shape[-1]
    return (digits * length + places_of(digits)).topk(length, largest=False).indices


def top_k_mask(values: Tensor, count: int) -> Tensor:
    """Which are the `count` greatest, of at least as many. A tie goes to the lower place."""
    least = values.topk(count).values[..., -1:]
    above, tied = values > least, values == least
    room = count - above.long().sum(values.dim() - 1, keepdim=True)
    return above | (tied & (running_count(tied) <= room))


def top_k(values: Tensor, count: int) -> Tensor:
    """The places of the `count` greatest, best first, of at least as many."""
    places = true_first(top_k_mask(values, count)).index_select(
        -1, torch.arange(count, device=values.device)
    )
    return places.gather(-1, descending_order(values.gather(-1, places)))
