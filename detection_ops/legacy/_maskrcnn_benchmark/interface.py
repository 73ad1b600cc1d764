"""Everything that a fork finds in its `_C`."""

from detection_ops import _C
from detection_ops.legacy._deformable_convolution import (
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    deform_conv_forward,
    modulated_deform_conv_backward,
    modulated_deform_conv_forward,
)
from detection_ops.legacy._maskrcnn_benchmark.deform_pool import (
    deform_psroi_pooling_backward,
    deform_psroi_pooling_forward,
)
from detection_ops.legacy._maskrcnn_benchmark.focal_loss import (
    sigmoid_focalloss_backward,
    sigmoid_focalloss_forward,
)
from detection_ops.legacy._maskrcnn_benchmark.suppression import ml_nms, soft_nms

nms = _C.nms
roi_align_backward = _C.roi_align_backward
roi_align_forward = _C.roi_align_forward
roi_pool_backward = _C.roi_pool_backward
roi_pool_forward = _C.roi_pool_forward

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "deform_psroi_pooling_backward",
    "deform_psroi_pooling_forward",
    "ml_nms",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "nms",
    "roi_align_backward",
    "roi_align_forward",
    "roi_pool_backward",
    "roi_pool_forward",
    "sigmoid_focalloss_backward",
    "sigmoid_focalloss_forward",
    "soft_nms",
]
