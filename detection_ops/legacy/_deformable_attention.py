"""Deformable DETR's two compiled functions, which many projects copied, over our op.

`im2col_step` only chunks the batch in the original, so no result depends on it.
"""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from detection_ops._ops.deform import attention
from detection_ops._runtime import arguments as check
from detection_ops.legacy._checks import Checks

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


@torch.no_grad()
def ms_deform_attn_forward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    """Waits for the GPU to check the levels, as each framework's layer has just done itself."""
    checks = Checks("ms_deform_attn_forward")
    _check_types(checks, spatial_shapes, level_start_index, im2col_step)
    shapes, starts = spatial_shapes.tolist(), level_start_index.tolist()
    packed = [0, *itertools.accumulate(height * width for height, width in shapes)][:-1]
    expected = f"{packed}, so that each level follows the one before"
    checks.require(starts == packed, "level_start_index", expected, starts)
    return attention.ms_deform_attn(value, shapes, sampling_locations, attention_weights)


@torch.no_grad()
def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    im2col_step: int,
) -> list[Tensor]:
    """The gradients of the value, the locations and the weights.

    It does not wait for the GPU, as the forward call has checked these levels.
    """
    checks = Checks("ms_deform_attn_backward")
    _check_types(checks, spatial_shapes, level_start_index, im2col_step)
    check.tensor(checks.op, "grad_output", grad_output)
    points = sampling_locations, attention_weights, None
    wanted = True, True, True
    return list(attention.backward(grad_output, value, spatial_shapes, [], *points, *wanted))


def _check_types(checks: Checks, shapes: Tensor, starts: Tensor, im2col_step: int) -> None:
    checks.tensor("spatial_shapes", shapes, (None, 2))
    checks.tensor("level_start_index", starts, (len(shapes),))
    for name, table in (("spatial_shapes", shapes), ("level_start_index", starts)):
        checks.require(not table.is_floating_point(), name, "integers", table.dtype)
    checks.at_least(1, im2col_step=im2col_step)
