"""Finds users' changes to the parts that `StaticDetector` replaces, which it would ignore."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from torch import nn
from torchvision.models.detection import _utils, anchor_utils, roi_heads, rpn, transform
from torchvision.models.detection.fcos import FCOS
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.retinanet import RetinaNet
from torchvision.models.detection.ssd import SSD
from torchvision.ops import boxes, poolers

from detection_ops._models import DETECTORS
from detection_ops._models.part import has_stock_call, is_ours, is_stock
from detection_ops._models.pooler import chooses_our_levels
from detection_ops._models.static.anchors import generator_of
from detection_ops._runtime.torch_private import has_own_forward_hooks

_GENERATORS = (anchor_utils.AnchorGenerator, anchor_utils.DefaultBoxGenerator)

# The methods that it does without. A subclass may override any other, such as a loss.
_METHODS: dict[type, tuple[str, ...]] = {
    GeneralizedRCNN: ("forward", "eager_outputs"),
    **dict.fromkeys((RetinaNet, FCOS, SSD), ("forward", "eager_outputs", "postprocess_detections")),
    transform.GeneralizedRCNNTransform: ("forward", "normalize", "batch_images", "postprocess"),
    anchor_utils.AnchorGenerator: ("forward", "grid_anchors", "set_cell_anchors"),
    anchor_utils.DefaultBoxGenerator: ("forward", "_grid_default_boxes"),
    _utils.BoxCoder: ("decode", "decode_single"),
    _utils.BoxLinearCoder: ("decode",),
    rpn.RegionProposalNetwork: ("forward", "filter_proposals", "_get_top_n_idx"),
    roi_heads.RoIHeads: ("forward", "postprocess_detections"),
    poolers.MultiScaleRoIAlign: ("forward",),
}

# The functions that it does without. Users assign to these names, as for Soft-NMS.
_BOX_OPS = boxes, ("batched_nms", "nms", "clip_boxes_to_image", "remove_small_boxes")
_FUNCTIONS: dict[type, tuple[ModuleType, tuple[str, ...]]] = {
    **dict.fromkeys(DETECTORS, _BOX_OPS),
    transform.GeneralizedRCNNTransform: (transform, ("paste_masks_in_image",)),
    rpn.RegionProposalNetwork: (rpn, ("concat_box_prediction_layers", "permute_and_flatten")),
    roi_heads.RoIHeads: (roi_heads, ("maskrcnn_inference",)),
    poolers.MultiScaleRoIAlign: (poolers, ("roi_align", "initLevelMapper", "_infer_scale")),
}


def require_replaceable(model: nn.Module) -> None:
    for name, part, kinds in _replaced_parts(model):
        if reason := _why_not(part, kinds):
            raise ValueError(f"StaticDetector: {name} cannot be made static, as {reason}")


def sources_of_constants(model: Any) -> dict[str, object]:
    """The parts that `StaticDetector` copies to the device, once."""
    owner = "model.rpn" if isinstance(model, GeneralizedRCNN) else "model"
    return {
        "model.transform.image_mean": model.transform.image_mean,
        "model.transform.image_std": model.transform.image_std,
        f"{owner}.anchor_generator": generator_of(model),
    }


def require_same_sources(model: nn.Module, earlier: dict[str, object]) -> None:
    for name, source in sources_of_constants(model).items():
        if source is not earlier.get(name):
            raise ValueError(f"StaticDetector: {name} has been replaced: wrap the model again")


def _replaced_parts(model: Any) -> Iterator[tuple[str, Any, tuple[type, ...]]]:
    """Each with the classes that it may have. A part comes before those within it."""
    yield "model", model, DETECTORS
    yield "model.transform", model.transform, (transform.GeneralizedRCNNTransform,)
    if not isinstance(model, GeneralizedRCNN):
        coder = _utils.BoxLinearCoder if isinstance(model, FCOS) else _utils.BoxCoder
        yield "model.anchor_generator", model.anchor_generator, _GENERATORS
        yield "model.box_coder", model.box_coder, (coder,)
        return
    heads = model.roi_heads
    yield "model.rpn", model.rpn, (rpn.RegionProposalNetwork,)
    yield "model.rpn.anchor_generator", model.rpn.anchor_generator, _GENERATORS
    yield "model.rpn.box_coder", model.rpn.box_coder, (_utils.BoxCoder,)
    yield "model.roi_heads", heads, (roi_heads.RoIHeads,)
    yield "model.roi_heads.box_coder", heads.box_coder, (_utils.BoxCoder,)
    for name in ("box_roi_pool", "mask_roi_pool", "keypoint_roi_pool"):
        if (pooler := getattr(heads, name)) is not None:
            yield f"model.roi_heads.{name}", pooler, (poolers.MultiScaleRoIAlign,)


def _why_not(part: Any, kinds: tuple[type, ...]) -> str | None:
    stock = next((kind for kind in kinds if isinstance(part, kind)), None)
    if stock is None:
        return f"{type(part).__name__} is not torchvision's {kinds[0].__name__}"
    for name in _METHODS[stock]:
        if not _is_known(getattr(part, name)):
            return f"its {name} has been replaced"
    module, names = _FUNCTIONS.get(stock, (boxes, ()))
    for name in names:
        if not _is_known(getattr(module, name)):
            return f"{module.__name__}.{name} has been replaced"
    if isinstance(part, nn.Module) and not has_stock_call(part):
        return "its __call__ has been replaced"
    if isinstance(part, nn.Module) and has_own_forward_hooks(part):
        return "it has a forward hook, which would not be called"
    if stock is poolers.MultiScaleRoIAlign and not _has_our_levels(part):
        return "its map_levels has been changed, or its maps skip a scale or are not finest first"
    return None


def _has_our_levels(pooler: Any) -> bool:
    if (mapper := getattr(pooler, "map_levels", None)) is None:  # its first call makes one
        return is_stock(poolers.LevelMapper.__call__)
    return bool(pooler.scales) and chooses_our_levels(mapper, pooler.scales)


def _is_known(function: object) -> bool:
    return is_stock(function) or is_ours(function)
