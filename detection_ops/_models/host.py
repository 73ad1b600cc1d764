"""Moving small values between the host and the device, with as few waits as can be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detection_ops._models.part import refuse_tracing


def upload(values: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.tensor(values, device=device)`, which would wait for all the work queued there."""
    refuse_tracing()
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def unpadded(counts: Tensor, *batches: Tensor) -> list[list[Tensor]]:
    """For each batch, the first `counts[i]` rows of each image `i`. It waits once."""
    lengths = counts.tolist()
    return [[batch[i, :length] for i, length in enumerate(lengths)] for batch in batches]


def true_indices(masks: Sequence[Tensor]) -> list[Tensor]:
    """Where each boolean vector is true. It waits once, where `nonzero` would for each."""
    counts = torch.stack([mask.sum() for mask in masks]).tolist()
    return [
        mask.nonzero_static(size=count)[:, 0] if count else mask.new_empty(0, dtype=torch.int64)
        for mask, count in zip(masks, counts, strict=True)
    ]
