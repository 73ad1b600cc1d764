"""What `torch.jit.script` compiles in place of the functions that it cannot read.

Each has its namesake's arguments, less the `*`. The compiler checks their types, and the ops check
the rest. `int | float` is for modules, whose attributes the compiler does not convert.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from detection_ops._ops.boxes import box_iou as _box_iou
from detection_ops._ops.boxes import nms as _nms
from detection_ops._ops.boxes.formats import corners
from detection_ops._ops.roi import multilevel as _multilevel
from detection_ops._ops.roi import roi_align as _roi_align
from detection_ops._ops.roi import roi_pool as _roi_pool
from detection_ops._runtime.arguments import is_channels_last

if TYPE_CHECKING:
    BroadcastingList2 = list  # The compiler knows this name: a pair, or one value for both.


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: int | float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    scales = [_real(spatial_scale)]
    return _pool_pyramid(
        [input], boxes, output_size, scales, sampling_ratio, aligned, None, None, 0.0
    )


def multilevel_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scales: list[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    levels: Tensor | None = None,
    canonical_scale: int | float = 224,
    canonical_level: int | float = 4,
) -> Tensor:
    if len(features) == 0:
        raise ValueError("multilevel_roi_align: features must hold at least one map, got none")
    common = features[0].dtype
    for maps in features:
        if maps.dtype != common:
            common = torch.promote_types(torch.promote_types(common, maps.dtype), torch.float32)
    return _pool_pyramid(
        [maps.to(common) if maps.is_floating_point() else maps for maps in features],
        boxes,
        output_size,
        spatial_scales,
        sampling_ratio,
        aligned,
        levels,
        _real(canonical_scale),
        _real(canonical_level),
    ).to(features[0].dtype)


def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: int | float = 1.0,
) -> Tensor:
    height, width = output_size
    box_list, per_image = _boxes(boxes)
    layout, scale = is_channels_last(input), _real(spatial_scale)
    return torch.ops.detection_ops.roi_pool(
        input, height, width, layout, box_list, per_image, scale, False
    )[0]


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: int | float,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
) -> Tensor:
    return torch.ops.detection_ops.nms(
        boxes, scores, None, _real(iou_threshold), max_output, offset, _metric("nms", metric)
    )


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: int | float,
    max_output: int | None = None,
    offset: int = 0,
    metric: str = "iou",
) -> Tensor:
    choice = _metric("batched_nms", metric)
    return torch.ops.detection_ops.nms(
        boxes, scores, idxs, _real(iou_threshold), max_output, offset, choice
    )


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    _choice("box_iou", "fmt", fmt, ["xyxy", "xywh", "cxcywh"])
    wide = boxes1.dtype == torch.float64 or boxes2.dtype == torch.float64
    batch = list(torch.broadcast_tensors(boxes1[..., :0, :0], boxes2[..., :0, :0])[0].shape[:-2])
    first, second = _one_batch_axis(boxes1, batch, fmt), _one_batch_axis(boxes2, batch, fmt)
    iou = torch.ops.detection_ops.box_iou(first, second)
    return iou.to(torch.float64 if wide else torch.float32).view(batch + list(iou.shape[1:]))


def _one_batch_axis(boxes: Tensor, batch: list[int], fmt: str) -> Tensor:
    return corners(boxes, fmt).expand(batch + list(boxes.shape[-2:])).unsqueeze(0).flatten(0, -3)


def _pool_pyramid(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: list[int],
    scales: list[float],
    sampling_ratio: int,
    aligned: bool,
    levels: Tensor | None,
    canonical_scale: float | None,
    canonical_level: float,
) -> Tensor:
    height, width = output_size
    box_list, per_image = _boxes(boxes)
    return torch.ops.detection_ops.roi_align(
        features,
        height,
        width,
        is_channels_last(features[0]),
        box_list,
        levels,
        per_image,
        scales,
        sampling_ratio,
        aligned,
        canonical_scale,
        canonical_level,
    )


def _named_maps(x: dict[str, Tensor], names: list[str]) -> list[Tensor]:
    features: list[Tensor] = []
    for name, maps in x.items():
        if name in names:
            features.append(maps)
    if len(features) == 0:
        raise ValueError(f"MultiScaleRoIAlign: x must hold one of featmap_names {names}")
    return features


def _infer_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    return _multilevel.scales_of(features, [shape[0] for shape in image_shapes])


def _boxes(boxes: Tensor | list[Tensor]) -> tuple[list[Tensor], bool]:
    if isinstance(boxes, Tensor):
        return [boxes], False
    return boxes, True


def _real(value: int | float) -> float:
    return float(value) if isinstance(value, int) else value


def _metric(op: str, metric: str) -> int:
    return _choice(op, "metric", metric, ["iou", "ios", "diou"])


def _choice(op: str, name: str, value: str, choices: list[str]) -> int:
    if value not in choices:
        raise ValueError(f"{op}: {name} must be one of {choices}, got '{value}'")
    return choices.index(value)


def _compile_instead(function: Any, scriptable: Any) -> None:
    function.__prepare_scriptable__ = lambda: scriptable


_compile_instead(_roi_align.roi_align, roi_align)
_compile_instead(_multilevel.multilevel_roi_align, multilevel_roi_align)
_compile_instead(_multilevel.named_maps, _named_maps)
_compile_instead(_multilevel.infer_scales, _infer_scales)
_compile_instead(_roi_pool.roi_pool, roi_pool)
_compile_instead(_nms.nms, nms)
_compile_instead(_nms.batched_nms, batched_nms)
_compile_instead(_box_iou.box_iou, box_iou)
