"""Feature maps in either layout, for fake kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def empty_maps(
    like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """Only four axes can be channels-last, so a bias is contiguous either way."""
    layout = torch.channels_last if channels_last and len(shape) == 4 else torch.contiguous_format
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=layout)
