"""Fast, exact ROIAlign, ROIPool, NMS and deformable ops for PyTorch, on CPU and CUDA.

It stands in for `torchvision.ops`. Where it has no op of its own, the name is torchvision's.
"""

import importlib as _importlib
import typing as _typing

from detection_ops import _aliases, _torchvision

try:
    # First, because it checks PyTorch's version and loads the kernels that the others bind to.
    from detection_ops._runtime.extension import _C as _C  # isort: skip
    from detection_ops import layers
    from detection_ops._accelerate import accelerate, restore
    from detection_ops._ops.boxes.box_iou import box_iou
    from detection_ops._ops.boxes.merge_boxes import Merged, merge_boxes
    from detection_ops._ops.boxes.multiclass_nms import Detections, multiclass_nms
    from detection_ops._ops.boxes.nms import batched_nms, nms
    from detection_ops._ops.boxes.soft_nms import soft_nms
    from detection_ops._ops.decode import candidates as _candidates  # noqa: F401 (declares its ops)
    from detection_ops._ops.deform.attention import ms_deform_attn
    from detection_ops._ops.deform.convolution import DeformConv2d, deform_conv2d
    from detection_ops._ops.losses.focal_loss import focal_loss
    from detection_ops._ops.masks.paste_masks import paste_masks
    from detection_ops._ops.roi.multilevel import MultiScaleRoIAlign, multilevel_roi_align
    from detection_ops._ops.roi.roi_align import RoIAlign, roi_align
    from detection_ops._ops.roi.roi_align_rotated import RoIAlignRotated, roi_align_rotated
    from detection_ops._ops.roi.roi_pool import RoIPool, roi_pool
    from detection_ops._runtime.extension import simd_path
    from detection_ops._static import StaticDetector
except Exception as _error:
    from detection_ops._cli.doctor import run_if_requested

    run_if_requested(_error)
    raise

_aliases.install()
_torchvision.install_submodules()

__version__ = "0.1.0"

__all__ = [
    "DeformConv2d",
    "Detections",
    "Merged",
    "MultiScaleRoIAlign",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "StaticDetector",
    "accelerate",
    "batched_nms",
    "box_iou",
    "deform_conv2d",
    "focal_loss",
    "layers",
    "merge_boxes",
    "ms_deform_attn",
    "multiclass_nms",
    "multilevel_roi_align",
    "nms",
    "paste_masks",
    "restore",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "simd_path",
    "soft_nms",
]


if _typing.TYPE_CHECKING:
    from torchvision.ops import MLP as MLP
    from torchvision.ops import Conv2dNormActivation as Conv2dNormActivation
    from torchvision.ops import Conv3dNormActivation as Conv3dNormActivation
    from torchvision.ops import DropBlock2d as DropBlock2d
    from torchvision.ops import DropBlock3d as DropBlock3d
    from torchvision.ops import FeaturePyramidNetwork as FeaturePyramidNetwork
    from torchvision.ops import FrozenBatchNorm2d as FrozenBatchNorm2d
    from torchvision.ops import Permute as Permute
    from torchvision.ops import PSRoIAlign as PSRoIAlign
    from torchvision.ops import PSRoIPool as PSRoIPool
    from torchvision.ops import SqueezeExcitation as SqueezeExcitation
    from torchvision.ops import StochasticDepth as StochasticDepth
    from torchvision.ops import box_area as box_area
    from torchvision.ops import box_convert as box_convert
    from torchvision.ops import clip_boxes_to_image as clip_boxes_to_image
    from torchvision.ops import complete_box_iou as complete_box_iou
    from torchvision.ops import complete_box_iou_loss as complete_box_iou_loss
    from torchvision.ops import distance_box_iou as distance_box_iou
    from torchvision.ops import distance_box_iou_loss as distance_box_iou_loss
    from torchvision.ops import drop_block2d as drop_block2d
    from torchvision.ops import drop_block3d as drop_block3d
    from torchvision.ops import generalized_box_iou as generalized_box_iou
    from torchvision.ops import generalized_box_iou_loss as generalized_box_iou_loss
    from torchvision.ops import masks_to_boxes as masks_to_boxes
    from torchvision.ops import ps_roi_align as ps_roi_align
    from torchvision.ops import ps_roi_pool as ps_roi_pool
    from torchvision.ops import remove_small_boxes as remove_small_boxes
    from torchvision.ops import sigmoid_focal_loss as sigmoid_focal_loss
    from torchvision.ops import stochastic_depth as stochastic_depth

    from detection_ops import boxes as boxes
    from detection_ops import legacy as legacy
else:
    __all__ = sorted({*__all__, *_torchvision.available()})

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that they add nothing to this import.
        if name in _torchvision.NAMES:
            return _torchvision.resolve(_torchvision.NAMES[name], name)
        if name == "legacy" or name in _torchvision.SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "boxes"})
