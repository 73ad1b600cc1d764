"""Everything that mmcv finds in its `_ext`.

Parameters have mmcv's names, as it passes many by keyword. Its own `Function`s add the autograd,
and allocate the results that these functions fill.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from detection_ops.legacy._build_info import cuda_version as get_compiling_cuda_version
from detection_ops.legacy._build_info import get_compiler_version
from detection_ops.legacy._deformable_attention import ms_deform_attn_forward
from detection_ops.legacy._mmcv.deformable import (
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    deform_conv_forward,
    modulated_deform_conv_backward,
    modulated_deform_conv_forward,
    ms_deform_attn_backward,
)
from detection_ops.legacy._mmcv.focal_loss import (
    sigmoid_focal_loss_backward,
    sigmoid_focal_loss_forward,
)
from detection_ops.legacy._mmcv.indexing import (
    active_rotated_filter_backward,
    active_rotated_filter_forward,
    masked_col2im_forward,
    masked_im2col_forward,
)
from detection_ops.legacy._mmcv.roi_align import (
    roi_align_backward,
    roi_align_forward,
    roi_align_rotated_backward,
    roi_align_rotated_forward,
)
from detection_ops.legacy._mmcv.rotated_iou import (
    box_iou_rotated,
    diff_iou_rotated_sort_vertices_forward,
)
from detection_ops.legacy._mmcv.suppression import nms, nms_match, nms_rotated, softnms

__all__ = [
    "__getattr__",
    "active_rotated_filter_backward",
    "active_rotated_filter_forward",
    "box_iou_rotated",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "diff_iou_rotated_sort_vertices_forward",
    "get_compiler_version",
    "get_compiling_cuda_version",
    "masked_col2im_forward",
    "masked_im2col_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
    "nms",
    "nms_match",
    "nms_rotated",
    "roi_align_backward",
    "roi_align_forward",
    "roi_align_rotated_backward",
    "roi_align_rotated_forward",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
    "softnms",
]


def __getattr__(name: str) -> Callable[..., NoReturn]:
    """`mmcv.ops` asserts on import that each of its functions exists."""
    if name.startswith("_"):
        raise AttributeError(f"module 'mmcv._ext' has no attribute '{name}'")

    def unsupported(*_arguments: object, **_options: object) -> NoReturn:
        raise NotImplementedError(
            f"detection_ops does not supply mmcv._ext.{name}: it needs mmcv's own build"
        )

    return unsupported
