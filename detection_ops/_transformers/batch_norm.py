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
        buffers = self.running_mean, self.running_var, self.weight, self.bias
        if not _can_fuse(x, buffers):
            return super().forward(x)
        return functional.batch_norm(x.to(buffers[0].dtype), *buffers, eps=_EPSILON)


def _can_fuse(x: object, buffers: tuple[Tensor, ...]) -> bool:
    # A Proxy of `torch.fx` cannot be asked. A trace is checked against one made under `no_grad`.
    if not isinstance(x, Tensor) or torch.jit.is_tracing():
        return False
    # For a backward pass, `batch_norm` would keep its input, which the stock code does not.
    if x.requires_grad or x.ndim != 4:
        return False
    dtype = torch.promote_types(x.dtype, buffers[0].dtype)
    return all(buffer.dtype == dtype and not buffer.requires_grad for buffer in buffers)
