"""Stands for `torchvision.ops.boxes`: our ops, and torchvision's own for its other names."""

import typing as _typing
from functools import partial as _partial

from detection_ops import _torchvision
from detection_ops._ops.boxes.box_iou import box_iou as box_iou
from detection_ops._ops.boxes.nms import batched_nms as batched_nms
from detection_ops._ops.boxes.nms import nms as nms

if _typing.TYPE_CHECKING:
    from torchvision.ops import box_area as box_area
    from torchvision.ops import box_convert as box_convert
    from torchvision.ops import clip_boxes_to_image as clip_boxes_to_image
    from torchvision.ops import complete_box_iou as complete_box_iou
    from torchvision.ops import distance_box_iou as distance_box_iou
    from torchvision.ops import generalized_box_iou as generalized_box_iou
    from torchvision.ops import masks_to_boxes as masks_to_boxes
    from torchvision.ops import remove_small_boxes as remove_small_boxes
else:
    __getattr__ = _partial(_torchvision.attribute, "boxes")
    __dir__ = _partial(_torchvision.available, "boxes")
