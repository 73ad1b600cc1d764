"""The shared deformable convolution and attention, as mmcv calls them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from detection_ops.legacy import _deformable_attention as attention
from detection_ops.legacy import _deformable_convolution as convolution
from detection_ops.legacy._checks import Checks

_PLAIN = "kW kH dW dH padW padH dilationW dilationH group deformable_group"
_MODULATED = (
    "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w"
    " group deformable_group with_bias"
)


def _with_keywords(function: Callable[..., Any], names: str) -> Callable[..., Any]:
    """`function`, taking its settings by these names too."""
    order = names.split()

    def call(*arguments: Any, **settings: Any) -> Any:
        last = order[max(len(order) - len(settings), 0) :]
        if set(settings) != set(last):
            raise TypeError(
                f"{function.__name__}: expected the keywords {last}, got {list(settings)}"
            )
        return function(*arguments, *(settings[name] for name in last))

    return call


deform_conv_forward = _with_keywords(convolution.deform_conv_forward, f"{_PLAIN} im2col_step")
deform_conv_backward_input = _with_keywords(
    convolution.deform_conv_backward_input, f"{_PLAIN} im2col_step"
)
deform_conv_backward_parameters = _with_keywords(
    convolution.deform_conv_backward_parameters, f"{_PLAIN} scale im2col_step"
)
modulated_deform_conv_forward = _with_keywords(
    convolution.modulated_deform_conv_forward, _MODULATED
)
modulated_deform_conv_backward = _with_keywords(
    convolution.modulated_deform_conv_backward, _MODULATED
)


@torch.no_grad()
def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    checks = Checks("ms_deform_attn_backward")
    checks.floats("grad_value", grad_value, value.shape)
    checks.floats("grad_sampling_loc", grad_sampling_loc, sampling_locations.shape)
    checks.floats("grad_attn_weight", grad_attn_weight, attention_weights.shape)
    levels = value_spatial_shapes, value_level_start_index
    gradients = attention.ms_deform_attn_backward(
        value, *levels, sampling_locations, attention_weights, grad_output, im2col_step
    )
    destinations = grad_value, grad_sampling_loc, grad_attn_weight
    for destination, gradient in zip(destinations, gradients, strict=True):
        destination.copy_(gradient)
