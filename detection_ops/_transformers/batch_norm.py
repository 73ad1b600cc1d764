"""What replaces the `forward` of transformers' frozen batch norms.

Once its attention is fused, a DETR's inference is bound by the host. A ResNet-50 has 53 of these,
at seven launches each.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from detection_ops._transformers.replacement import Replacement

_EPSILON = 1e-5


class FrozenBatchNorm(Replacement):
    stock_attributes = "bias running_mean running_var weight"
    stock_constants = (_EPSILON,)

    def forward(self: Any, x: Tensor) -> Tensor:
        weight = self.weight
        # For a backward pass, `batch_norm` would keep its input, which the stock code does not.
        if x.requires_grad or torch.promote_types(x.dtype, weight.dtype) != weight.dtype:
            return super().forward(x)
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(
            x.to(weight.dtype), *statistics, weight, self.bias, eps=_EPSILON
        )
