"""The derivatives of ROIAlign, upright or rotated.

It is linear in the features and its backward op is the transpose, so each op is the other's
derivative. Both schemas end in the same arguments: boxes, levels, and then plain settings.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from detection_ops._capture.func import vmap_over_channels
from detection_ops._ops.roi.common import boxes_to_save
from detection_ops._runtime import arguments as check
from detection_ops._runtime.dispatch import Op
from detection_ops._runtime.torch_private import direct_backward, may_use_fast_path

# From the gradient, the maps' shapes, the boxes, the levels and the settings.
FastBackward = Callable[[Tensor, Any, list[Tensor], Tensor | None, Any], Sequence[Tensor]]


def differentiable_pair(
    name: str, fast_backward: FastBackward | None = None
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The ops `name` and `name_backward`, with derivatives of every order and rules for `vmap`.

    `fast_backward` stands in for the second where autograd does not track it.
    """

    @direct_backward
    class RoIAlignFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, arguments: Any, boxes: Tensor | None, *features: Tensor) -> Any:
            pooled = pool.without_autograd(*arguments)
            ctx.bins = arguments[1:4]
            ctx.maps = (
                features[0].shape[0],
                [maps.shape[2] for maps in features],
                [maps.shape[3] for maps in features],
                [int(check.is_channels_last(maps)) for maps in features],
            )
            _save_sampling(ctx, arguments[4:])
            return pooled

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            levels, *boxes = saved = ctx.saved_tensors
            if fast_backward and may_use_fast_path(grad, *saved):
                return None, None, *fast_backward(grad, ctx.maps, boxes, levels, ctx.settings)
            return None, None, *transpose(grad, *ctx.maps, boxes, levels, *ctx.settings)

        @staticmethod
        def jvp(ctx: Any, _arguments: None, _boxes: None, *tangents: Tensor) -> Any:
            return pool(list(tangents), *ctx.bins, *_saved_sampling(ctx))

    class RoIAlignBackwardFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, arguments: Any, boxes: Tensor | None, grad: Tensor) -> Any:
            gradients = transpose.without_autograd(*arguments)
            ctx.bins = (*grad.shape[2:], check.is_channels_last(grad))
            ctx.maps = arguments[1:5]
            _save_sampling(ctx, arguments[5:])
            return tuple(gradients)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            return None, None, pool(list(grads), *ctx.bins, *_saved_sampling(ctx))

        @staticmethod
        def jvp(ctx: Any, _arguments: None, _boxes: None, tangent: Tensor) -> Any:
            return tuple(transpose(tangent, *ctx.maps, *_saved_sampling(ctx)))

    pool = Op(name, RoIAlignFunction.apply, lambda *given: (given[0], given[4]))
    transpose = Op(
        f"{name}_backward", RoIAlignBackwardFunction.apply, lambda *given: (given[:1], given[5])
    )
    vmap_over_channels(name)
    vmap_over_channels(f"{name}_backward")
    return pool, transpose


def _save_sampling(ctx: Any, sampling: Sequence[Any]) -> None:
    boxes, levels, *ctx.settings = sampling
    boxes = boxes_to_save(boxes, per_image=ctx.settings[0])
    ctx.save_for_backward(levels, *boxes)
    ctx.save_for_forward(levels, *boxes)


def _saved_sampling(ctx: Any) -> tuple[Any, ...]:
    levels, *boxes = ctx.saved_tensors
    return boxes, levels, *ctx.settings
