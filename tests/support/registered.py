"""A valid call, by keyword, of each op in `torch.ops.detection_ops`."""

import torch

from tests.support.inputs import NCHW, NHWC, clustered_boxes, noise, split_by_image
from tests.support.operators import (
    BATCHED_NMS,
    BOX_IOU,
    MULTICLASS_NMS,
    MULTILEVEL,
    PASTE_MASKS,
    ROI_POOL,
)

NAMES = [
    "_decode_detections",
    "_decode_proposals",
    "_roi_align_any_backward",
    "_roi_align_one",
    "_roi_align_one_backward",
    "_roi_pool_one_backward",
    "box_iou",
    "multiclass_nms",
    "nms",
    "paste_masks",
    "roi_align",
    "roi_align_backward",
    "roi_pool",
    "roi_pool_backward",
    "soft_nms",
]


def registered(name):
    return getattr(torch.ops.detection_ops, name).default


def decoding_arguments(name, device, dtype):
    """Two images, with 5 and 3 proposals in 3 classes, or 4 anchors from each of 2 levels."""

    def values(*shape):
        return noise(*shape, dtype=dtype, device=device)

    boxes = clustered_boxes(8)[0].to(device, dtype)
    if name == "_decode_detections":
        first = {"scores": values(8, 3), "deltas": values(8, 12), "proposals": [*boxes.split(5)]}
    else:
        first = {
            "scores": values(2, 8),
            "chosen": [torch.arange(8, device=device).view(2, 4)] * 2,
            "deltas": [values(2, 12, 4, 6), values(2, 12, 2, 3)],
            "cell_anchors": [boxes[:3], boxes[3:6]],
            "strides": [8, 8, 16, 16],
            "least_score": -9.0,
        }
    coding = {"weights": [10.0, 10.0, 5.0, 5.0], "max_growth": 4.0, "least_side": 0.01}
    return first | {"image_sizes": [32, 48, 30, 40]} | coding | {"widen_exp": False}


def fast_path_arguments(name, device, dtype, layout):
    """Those of ROIPool's ops, without the list."""
    pool = "roi_pool_backward" if name.endswith("backward") else "roi_pool"
    given = valid_arguments(pool, device, dtype, layout)
    given |= {"boxes": given["boxes"][0], "sampling_ratio": 2, "aligned": False}
    return {argument.name: given[argument.name] for argument in registered(name)._schema.arguments}


def valid_arguments(name, device, dtype=torch.float32, layout=NCHW, per_image=False):
    """The ROI ops get 6 ROIs in 2 images of 5 channels, and 3 x 4 bins."""
    if name.startswith("_decode"):
        return decoding_arguments(name, device, dtype)
    if name == "_roi_align_any_backward":
        return valid_arguments("roi_align_backward", device, dtype, layout, per_image)
    if name.startswith("_roi"):
        return fast_path_arguments(name, device, dtype, layout)
    if name == "box_iou":
        return dict(zip(["boxes1", "boxes2"], BOX_IOU.inputs(device, dtype, count=30), strict=True))
    if name == "paste_masks":
        masks, boxes = PASTE_MASKS.inputs(device, dtype, count=6)
        return {"masks": masks, "boxes": boxes, "height": 19, "width": 23, "threshold": None}
    if name == "multiclass_nms":
        boxes, scores = MULTICLASS_NMS.inputs(device, dtype, count=30)
        choices = {"class_agnostic": False, "multi_label": True, "box_format": 0, "metric": 0}
        tensors = {"boxes": boxes, "scores": scores}
        return tensors | MULTICLASS_NMS.options | {"pre_nms_top_k": None} | choices
    if name.endswith("nms"):
        boxes, scores, idxs = BATCHED_NMS.inputs(device, dtype, count=30)
        tensors = {"boxes": boxes, "scores": scores, "idxs": idxs}
        last = {"max_output": None, "offset": 0}
        if name == "nms":
            return tensors | {"iou_threshold": 0.5} | last | {"metric": 0}
        decay = {"method": 1, "sigma": 0.5, "iou_threshold": 0.3, "score_threshold": 0.01}
        return tensors | decay | last

    op = MULTILEVEL if name.startswith("roi_align") else ROI_POOL
    *maps, rois = tensors = op.inputs(device, dtype, layout, count=6)
    boxes = split_by_image(rois, 2)[0] if per_image else [rois]
    bins = {"height": 3, "width": 4, "channels_last": layout == NHWC}
    grad = op.upstream(tensors).contiguous(memory_format=layout)

    if op is MULTILEVEL:
        sampling = {
            "boxes": boxes,
            "levels": None,
            "per_image": per_image,
            "spatial_scales": list(op.scales),
            "sampling_ratio": 2,
            "aligned": False,
            "canonical_scale": 16.0,
            "canonical_level": 2.0,
        }
        if name == "roi_align":
            return {"features": maps} | bins | sampling
        return {
            "grad": grad,
            "batch_size": 2,
            "heights": [feature.shape[2] for feature in maps],
            "widths": [feature.shape[3] for feature in maps],
            "channels_last": [int(layout == NHWC)] * len(maps),
        } | sampling

    where = {"boxes": boxes, "per_image": per_image, "spatial_scale": op.scales[0]}
    forward = {"input": maps[0]} | bins | where | {"with_argmax": True}
    if name == "roi_pool":
        return forward
    return {
        "grad": grad,
        "argmax": registered("roi_pool")(**forward)[1],
        "batch_size": 2,
        "height": maps[0].shape[2],
        "width": maps[0].shape[3],
        "channels_last": layout == NHWC,
    } | where
