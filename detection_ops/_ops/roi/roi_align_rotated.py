"""ROIAlign of rotated boxes. Its op also serves the multilevel form."""

# No `from __future__ import annotations`: torch.fx cannot pickle a `forward` typed by strings.

from typing import Any

import torch
from torch import Tensor, nn

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.onnx import onnx_form
from detection_ops._ops.boxes.formats import FORMATS, ROTATED_FORMATS, field_count
from detection_ops._ops.boxes.onnx import rotated_refusal
from detection_ops._ops.roi.common import empty_gradients, empty_pooled
from detection_ops._ops.roi.derivatives import differentiable_pair
from detection_ops._ops.roi.example_inputs import one_rotated_roi
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Boxes, Size
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public
from detection_ops._runtime.registry import fake_kernel


@public
def roi_align_rotated(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    *,
    fmt: str = "cxcywhr",
) -> Tensor:
    """`roi_align` of rotated boxes, each of which comes out upright.

    The output's columns run along a box's width, and its rows along its height.

    Args:
        input: [N, C, H, W] feature maps.
        boxes: [K, 6] rows of an image and a box, or a list with an [L, 5] tensor per image. Corners
            take three more columns. Image -1 marks a padding row, which gives zeros.
        output_size: bins per side, or (height, width).
        spatial_scale: multiplies positions and sides to give `input`'s, such as 1 / 16.
        sampling_ratio: samples per bin on each axis. Zero or less takes about one per pixel. Past
            64, it is lowered to 64 or to one per pixel, whichever is more.
        aligned: as for `roi_align`. Without it, a side grows to one pixel about the box's centre.
        fmt: "cxcywhr", "xywhr" or "xyxyxyxy", as in torchvision: degrees, counter-clockwise on
            screen. Or "cxcywha": radians, clockwise.

    Returns:
        [K, C, height, width], with the dtype and memory format of `input`.
    """
    name = "roi_align_rotated"
    try:
        check.choice(name, "fmt", fmt, ROTATED_FORMATS)
        return pool_rotated_pyramid(
            name,
            [check.tensor(name, "input", input)],
            boxes,
            output_size,
            [check.real(name, "spatial_scale", spatial_scale)],
            sampling_ratio,
            aligned,
            fmt=fmt,
        )
    except TypeError as error:
        arguments = input, boxes, output_size, spatial_scale, sampling_ratio, aligned
        return record_or_raise(error, roi_align_rotated, *arguments, fmt=fmt)


@public
class RoIAlignRotated(nn.Module):
    """`roi_align_rotated` with its settings bound."""

    def __init__(
        self,
        output_size: Size,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = True,
        *,
        fmt: str = "cxcywhr",
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.fmt = fmt

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        settings = self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        return roi_align_rotated(input, rois, *settings, fmt=self.fmt)

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}, fmt={self.fmt!r}"
        )


def pool_rotated_pyramid(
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
    *,
    fmt: str,
) -> Tensor:
    """As `pool_pyramid`, for a `fmt` that is known to be rotated."""
    box_list, per_image = check.boxes(name, boxes, field_count(fmt))
    pooled: Tensor = _forward(
        features,
        *check.output_size(name, output_size),
        check.is_channels_last(features[0]),
        box_list,
        levels,
        per_image,
        scales,
        check.integer(name, "sampling_ratio", sampling_ratio),
        check.flag(name, "aligned", aligned),
        canonical_scale,
        canonical_level,
        FORMATS.index(fmt),
    )
    return pooled


@fake_kernel("roi_align_rotated")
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
    box_format: int,
) -> Tensor:
    name = "roi_align_rotated" if canonical_scale is None else "multilevel_roi_align"
    check.same_device(name, *features, *boxes, levels)
    return empty_pooled(features[0], boxes, height, width, channels_last)


@fake_kernel("roi_align_rotated_backward")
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
    box_format: int,
) -> list[Tensor]:
    check.same_device("roi_align_rotated_backward", grad, *boxes, levels)
    return empty_gradients(grad, batch_size, heights, widths, channels_last)


_forward, _ = differentiable_pair("roi_align_rotated")


@onnx_form("roi_align_rotated")
def _onnx_roi_align_rotated(*arguments: Any) -> Tensor:
    *_, canonical_scale, _, box_format = arguments
    name = "roi_align_rotated" if canonical_scale is None else "multilevel_roi_align"
    raise rotated_refusal(name, box_format)


@doctor_example("roi_align_rotated", [3.0, 1.0, 4.0, 2.0])
def _example(device: str) -> Tensor:
    return roi_align_rotated(*one_rotated_roi(device), 2)


@doctor_example("roi_align_rotated backward", [0.25] * 4)
def _backward_example(device: str) -> Tensor:
    maps, rois = one_rotated_roi(device)
    return torch.autograd.grad(roi_align_rotated(maps, rois, 1).sum(), maps)[0]
