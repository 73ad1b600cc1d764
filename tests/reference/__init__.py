"""Slow, obvious versions of the ops, with the same arguments and no code in common.

They take tensors on any device and answer on the CPU. The ROI ops answer in float64, and
PyTorch's autograd differentiates them.
"""

from tests.reference.detection import multiclass_nms
from tests.reference.iou import box_iou
from tests.reference.paste import paste_masks
from tests.reference.pyramid import default_levels, multilevel_roi_align
from tests.reference.roi import roi_align, roi_pool, roi_pool_argmax
from tests.reference.suppression import batched_nms, nms, soft_nms

__all__ = [
    "batched_nms",
    "box_iou",
    "default_levels",
    "multiclass_nms",
    "multilevel_roi_align",
    "nms",
    "paste_masks",
    "roi_align",
    "roi_pool",
    "roi_pool_argmax",
    "soft_nms",
]
