"""ROIAlign. Its op also serves the multilevel form."""

# No `from __future__ import annotations`: torch.fx cannot pickle a `forward` typed by strings.

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import float64_constant, node, onnx_form
from detection_ops._capture.onnx_ordering import running_count
from detection_ops._capture.script import BroadcastingList2, script_form, to_float
from detection_ops._ops.boxes.formats import widened
from detection_ops._ops.roi.common import box_arguments, empty_gradients, empty_pooled
from detection_ops._ops.roi.derivatives import differentiable_pair
from detection_ops._ops.roi.example_inputs import one_roi
from detection_ops._ops.roi.onnx import decoded_rois, fixed_size, laid_out
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Boxes, Size
from detection_ops._runtime.dispatch import fast_path_op
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel
from detection_ops._runtime.torch_private import may_use_fast_path


@public
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Averages bilinear samples of `input` over a grid of bins in each box.

    With `aligned`, pixel i covers [i, i + 1) and its value sits at i + 0.5, so the coordinate 1.3
    blends pixels 0 and 1 as 0.2 and 0.8. Without it, the value sits at i, 1.3 blends pixels 1 and 2
    as 0.7 and 0.3, and a box is at least one pixel on each side.

    Args:
        input: [N, C, H, W] feature maps.
        boxes: [K, 5] rows of (image, x1, y1, x2, y2), or a list with an [L, 4] tensor per image.
            Image -1 marks a padding row, which gives zeros.
        output_size: bins per side, or (height, width).
        spatial_scale: multiplies box coordinates to give `input`'s, such as 1 / 16.
        sampling_ratio: samples per bin on each axis. Zero or less takes about one per pixel.
        aligned: see above. True is the better model, and False is torchvision's default.

    Returns:
        [K, C, height, width], with the dtype and memory format of `input`.
    """
    name = "roi_align"
    try:
        return pool_pyramid(
            name,
            [check.tensor(name, "input", input)],
            boxes,
            output_size,
            [check.real(name, "spatial_scale", spatial_scale)],
            sampling_ratio,
            aligned,
        )
    except TypeError as error:
        return record_or_raise(
            error, roi_align, input, boxes, output_size, spatial_scale, sampling_ratio, aligned
        )


@public
class RoIAlign(nn.Module):
    """`roi_align` with its settings bound."""

    def __init__(
        self, output_size: Size, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}"
        )


def pool_pyramid(
    name: str,
    features: list[Tensor],
    boxes: Boxes,
    output_size: Size,
    scales: list[float],
    sampling_ratio: int,
    aligned: bool,
    levels: Tensor | None = None,
    canonical_scale: float | None = None,
    canonical_level: float = 0.0,
    contiguous: bool = False,
) -> Tensor:
    """The one call behind every upright form of ROIAlign. `name` is the caller's, for errors."""
    box_list, per_image = check.boxes(name, boxes)
    height, width = check.output_size(name, output_size)
    layout = not contiguous and check.is_channels_last(features[0])
    sampling_ratio = check.integer(name, "sampling_ratio", sampling_ratio)
    aligned = check.flag(name, "aligned", aligned)
    one_map = len(features) == 1 and levels is None and canonical_scale is None
    if one_map and not per_image and may_use_fast_path(features[0], box_list[0]):
        return _forward_one(
            features[0], box_list[0], height, width, layout, scales[0], sampling_ratio, aligned
        )
    pooled: Tensor = _forward(
        features,
        height,
        width,
        layout,
        box_list,
        levels,
        per_image,
        scales,
        sampling_ratio,
        aligned,
        canonical_scale,
        canonical_level,
    )
    return pooled


@fake_kernel("roi_align")
def _fake_forward(
    features: list[Tensor],
    height: int,
    width: int,
    channels_last: bool,
    boxes: list[Tensor],
    levels: Tensor | None,
    per_image: bool,
    spatial_scales: list[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float | None,
    canonical_level: float,
) -> Tensor:
    name = "roi_align" if canonical_scale is None else "multilevel_roi_align"
    check.same_device(name, *features, *boxes, levels)
    return empty_pooled(features[0], boxes, height, width, channels_last)


@fake_kernel("roi_align_backward")
def _fake_backward(
    grad: Tensor,
    batch_size: int,
    heights: list[int],
    widths: list[int],
    channels_last: list[int],
    boxes: list[Tensor],
    levels: Tensor | None,
    per_image: bool,
    spatial_scales: list[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float | None,
    canonical_level: float,
) -> list[Tensor]:
    check.same_device("roi_align_backward", grad, *boxes, levels)
    return empty_gradients(grad, batch_size, heights, widths, channels_last)


def _fast_backward(
    grad: Tensor, maps: Any, boxes: list[Tensor], levels: Tensor | None, settings: Any
) -> Any:
    images, heights, widths, layouts = maps
    per_image, scales, ratio, aligned, _, _ = settings
    if len(heights) > 1 or levels is not None or per_image:
        return _backward_any(grad, *maps, boxes, levels, *settings)
    shape = images, heights[0], widths[0], bool(layouts[0])
    return (_backward_one(grad, boxes[0], *shape, scales[0], ratio, aligned),)


_forward, _backward = differentiable_pair("roi_align", _fast_backward)


def _one_map_sampling(boxes: Tensor, scale: float, ratio: int, aligned: bool) -> tuple[Any, ...]:
    return [boxes], None, False, [scale], ratio, aligned, None, 0.0


def _forward_one_public_form(
    input: Tensor,
    boxes: Tensor,
    height: int,
    width: int,
    layout: bool,
    scale: float,
    ratio: int,
    aligned: bool,
) -> Any:
    return _forward(
        [input], height, width, layout, *_one_map_sampling(boxes, scale, ratio, aligned)
    )


def _backward_one_public_form(
    grad: Tensor,
    boxes: Tensor,
    images: int,
    height: int,
    width: int,
    layout: bool,
    scale: float,
    ratio: int,
    aligned: bool,
) -> Any:
    maps = (images, [height], [width], [int(layout)])
    return _backward(grad, *maps, *_one_map_sampling(boxes, scale, ratio, aligned))[0]


_forward_one: Callable[..., Tensor] = fast_path_op("_roi_align_one", _forward_one_public_form)
_backward_one = fast_path_op("_roi_align_one_backward", _backward_one_public_form)
_backward_any = fast_path_op("_roi_align_any_backward", _backward, signature=_fake_backward)


@onnx_form("roi_align")
def _onnx_roi_align(
    features: list[Tensor],
    height: int,
    width: int,
    channels_last: bool,
    boxes: list[Tensor],
    levels: Tensor | None,
    per_image: bool,
    spatial_scales: list[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float | None,
    canonical_level: float,
) -> Tensor:
    size = fixed_size("roi_align", height, width)
    rois = decoded_rois(boxes, per_image, features[0])
    if levels is not None:
        rois = rois.rejecting((levels < 0) | (levels >= len(features)))
        levels = levels.clamp(0, len(features) - 1)
    elif canonical_scale is not None:
        levels = _levels_by_area(rois.corners, spatial_scales, canonical_scale, canonical_level)
    if aligned and sampling_ratio <= 0:
        # An empty or flipped box has no samples, and runtimes would divide by none or fewer.
        rois = rois.skipping((rois.corners[:, 2:] <= rois.corners[:, :2]).any(1))

    def pool(level: int, rows: Tensor | slice) -> Tensor:
        corners = rois.corners[rows] * float64_constant(spatial_scales[level], rois.corners)
        maps = widened(features[level])
        return _roi_align_node(maps, rois.images[rows], corners, size, sampling_ratio, aligned)

    if levels is None or len(features) == 1:
        pooled = pool(0, slice(None))
    else:
        members = [levels == level for level in range(len(features))]
        by_level = torch.cat([pool(i, rows.nonzero()[:, 0]) for i, rows in enumerate(members)])
        # A counting sort gives each box's row of that.
        places = running_count(torch.cat(members)).view(len(members), -1) - 1
        pooled = by_level[places.gather(0, levels.long()[None])[0]]
    return laid_out(rois.filled(pooled), features[0], channels_last)


def _levels_by_area(
    corners: Tensor, scales: list[float], canonical_scale: float, canonical_level: float
) -> Tensor:
    """As RoiDecoder in csrc/core/roi/roi.h."""
    area = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
    finest, coarsest = (math.trunc(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    levels = torch.zeros_like(area, dtype=torch.int64)
    for level in range(finest + 1, min(finest + len(scales), coarsest + 1)):
        side = canonical_scale * 2 ** (level - canonical_level - 1e-6)
        levels = levels + (area >= float64_constant(side * side, area))
    return levels


def _roi_align_node(
    maps: Tensor,
    images: Tensor,
    corners: Tensor,
    size: tuple[int, int],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """`corners` are in the pixels of `maps`."""
    attributes: dict[str, Any] = {
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
        "output_height": size[0],
        "output_width": size[1],
        "sampling_ratio": max(sampling_ratio, 0),
    }
    return node(
        "RoiAlign",
        [maps, corners.to(maps.dtype), images],
        attributes,
        dtype=maps.dtype,
        shape=[images.shape[0], maps.shape[1], *size],
    )


@script_form(roi_align)
def _script_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: int | float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    scales = [to_float(spatial_scale)]
    return script_pool_pyramid(
        [input], boxes, output_size, scales, sampling_ratio, aligned, None, None, 0.0
    )


def script_pool_pyramid(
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
    box_list, per_image = box_arguments(boxes)
    return torch.ops.detection_ops.roi_align(
        features,
        height,
        width,
        check.is_channels_last(features[0]),
        box_list,
        levels,
        per_image,
        scales,
        sampling_ratio,
        aligned,
        canonical_scale,
        canonical_level,
    )


@doctor_example("roi_align", [2.5])
def _example(device: str) -> Tensor:
    return roi_align(*one_roi(device), 1)


@doctor_example("roi_align backward", [0.25] * 4)
def _backward_example(device: str) -> Tensor:
    maps, rois = one_roi(device)
    return torch.autograd.grad(roi_align(maps, rois, 1).sum(), maps)[0]
