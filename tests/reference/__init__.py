"""Slow, obvious versions of the ops, with the same arguments and no code in common.

They take tensors on any device and answer on the CPU. The ROI ops answer in float64, and
PyTorch's autograd differentiates them.
"""

from tests.boxes.reference_box_iou import box_iou
from tests.boxes.reference_multiclass_nms import multiclass_nms
from tests.boxes.reference_nms import batched_nms, nms, soft_nms
from tests.masks.reference_paste_masks import paste_masks
from tests.roi.reference_multilevel import default_levels, multilevel_roi_align
from tests.roi.reference_single_level import roi_align, roi_pool, roi_pool_argmax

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
