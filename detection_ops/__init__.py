"""Fast, exact ROIAlign, ROIPool and NMS for PyTorch, on CPU and CUDA.

The ops that torchvision also has take its names, arguments and defaults.
"""

import typing as _typing

from detection_ops import _aliases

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
    from detection_ops._ops.losses.focal_loss import focal_loss
    from detection_ops._ops.masks.paste_masks import paste_masks
    from detection_ops._ops.roi.multilevel import MultiScaleRoIAlign, multilevel_roi_align
    from detection_ops._ops.roi.roi_align import RoIAlign, roi_align
    from detection_ops._ops.roi.roi_pool import RoIPool, roi_pool
    from detection_ops._runtime.extension import simd_path
except Exception as _error:
    from detection_ops._cli.doctor import run_if_requested

    run_if_requested(_error)
    raise

_aliases.install()

__version__ = "0.1.0"

__all__ = [
    "Detections",
    "Merged",
    "MultiScaleRoIAlign",
    "RoIAlign",
    "RoIPool",
    "accelerate",
    "batched_nms",
    "box_iou",
    "focal_loss",
    "layers",
    "merge_boxes",
    "multiclass_nms",
    "multilevel_roi_align",
    "nms",
    "paste_masks",
    "restore",
    "roi_align",
    "roi_pool",
    "simd_path",
    "soft_nms",
]


if _typing.TYPE_CHECKING:
    from detection_ops import legacy as legacy
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that it adds nothing to this import.
        if name == "legacy":
            import detection_ops.legacy

            return detection_ops.legacy
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
