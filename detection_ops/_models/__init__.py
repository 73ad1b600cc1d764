"""Faster subclasses of the parts of torchvision's detectors.

Each keeps its stock class's interface, so it works beside stock parts and users' own, and adds no
state, so an instance can change between the two classes at any time. Pickles name each as
an attribute of this module, so it must always have them.
"""

from __future__ import annotations

import inspect
from types import ModuleType

from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.ssd import SSD
from torchvision.ops import boxes, poolers

from detection_ops._models.anchors import AcceleratedAnchorGenerator
from detection_ops._models.box_coder import AcceleratedBoxCoder
from detection_ops._models.matching import AcceleratedMatcher
from detection_ops._models.one_stage import AcceleratedFCOS, AcceleratedRetinaNet, AcceleratedSSD
from detection_ops._models.part import is_stock
from detection_ops._models.pooler import AcceleratedMultiScaleRoIAlign
from detection_ops._models.proposals import AcceleratedRegionProposalNetwork
from detection_ops._models.roi_heads import AcceleratedRoIHeads
from detection_ops._models.transform import AcceleratedTransform

DETECTORS = (GeneralizedRCNN, RetinaNet, FCOS, SSD)

STOCK: dict[type, type] = {
    faster: faster.__bases__[-1]
    for faster in (
        AcceleratedAnchorGenerator,
        AcceleratedBoxCoder,
        AcceleratedFCOS,
        AcceleratedMatcher,
        AcceleratedMultiScaleRoIAlign,
        AcceleratedRegionProposalNetwork,
        AcceleratedRetinaNet,
        AcceleratedRoIHeads,
        AcceleratedSSD,
        AcceleratedTransform,
    )
}
FASTER = {stock: faster for faster, stock in STOCK.items()}

# The ops that each faster class does without. Users assign to these names, as for Soft-NMS.
_BOX_OPS = boxes, ("batched_nms", "nms", "box_iou", "clip_boxes_to_image", "remove_small_boxes")
_BYPASSED_OPS: dict[type, tuple[ModuleType, tuple[str, ...]]] = {
    AcceleratedFCOS: _BOX_OPS,
    AcceleratedMultiScaleRoIAlign: (poolers, ("roi_align",)),
    AcceleratedRegionProposalNetwork: _BOX_OPS,
    AcceleratedRetinaNet: _BOX_OPS,
    AcceleratedRoIHeads: _BOX_OPS,
    AcceleratedSSD: _BOX_OPS,
}


def faster_class(stock: type) -> type | None:
    return FASTER.get(stock)


def why_not_stock(part: object) -> str | None:
    """What a user has changed about a part that `accelerate` would switch, if anything."""
    kind = type(part)
    if kind in FASTER:
        for name, method in vars(kind).items():
            if name in vars(FASTER[kind]) and inspect.isfunction(method) and not is_stock(method):
                return f"{kind.__name__}.{name} has been replaced"
        module, names = _BYPASSED_OPS.get(FASTER[kind], (boxes, ()))
        for name in names:
            if not is_stock(getattr(module, name)):
                return f"{module.__name__}.{name} has been replaced"
    is_users = kind.__module__.partition(".")[0] not in ("torchvision", "detection_ops")
    if is_users and isinstance(part, (*FASTER, *DETECTORS)):
        return f"{kind.__name__} is not one of torchvision's classes"
    return None
