"""ROIAlign over a feature pyramid."""

# No `from __future__ import annotations`: torch.fx cannot pickle a `forward` typed by strings.

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.script import BroadcastingList2, script_form, to_float
from detection_ops._ops.boxes.formats import FORMATS, ROTATED_FORMATS, needs_conversion
from detection_ops._ops.roi.example_inputs import one_roi
from detection_ops._ops.roi.roi_align import pool_pyramid, script_pool_pyramid
from detection_ops._ops.roi.roi_align_rotated import pool_rotated_pyramid
from detection_ops._ops.roi.scales import infer_scales, scales_for
from detection_ops._ops.roi.upright_formats import as_xyxy
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Boxes, ImageShapes, NamedMaps, Size
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public, stored_as
from detection_ops._torchvision import derive_from_torchvisions

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@public
def multilevel_roi_align(
    features: Sequence[Tensor],
    boxes: Boxes,
    output_size: Size,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    levels: Tensor | None = None,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    fmt: str = "xyxy",
) -> Tensor:
    """`roi_align` of each box on one level of a pyramid, in one call that never waits for the GPU.

    A box goes to level floor(canonical_level + log2(sqrt(area) / canonical_scale) + 1e-6), clamped
    to the pyramid. A first map of scale 2^-k is level k, and the others count on from there.

    Args:
        features: [N, C, H, W] maps with the same N and C, finest first.
        spatial_scales: one for each map.
        levels: [K] indices into `features`, to use in place of the formula.
        fmt: also "xywh" or "cxcywh", or a format of `roi_align_rotated`, which then samples.

    Returns:
        [K, C, height, width] in the order of `boxes`, with the first map's dtype and memory format.
    """
    name = "multilevel_roi_align"
    try:
        maps = check.tensors(name, "features", features)
        if not maps:
            raise ValueError(f"{name}: features must hold at least one map, got none")
        if not isinstance(spatial_scales, (list, tuple)):
            raise check.wrong_type(name, "spatial_scales", "a list of numbers", spatial_scales)
        dtypes = [level.dtype for level in maps]
        # The kernels take one type. Widening, unlike a call for each type, still rounds only once.
        mixed = dtypes.count(dtypes[0]) < len(dtypes) and all(dtype in _FLOATS for dtype in dtypes)
        if mixed:
            common = torch.float64 if torch.float64 in dtypes else torch.float32
            maps = [level.to(common) for level in maps]
        pool: Callable[..., Tensor] = pool_pyramid
        check.choice(name, "fmt", fmt, FORMATS)
        if fmt in ROTATED_FORMATS:
            pool = functools.partial(pool_rotated_pyramid, fmt=fmt)
        pooled = pool(
            name,
            maps,
            as_xyxy(name, boxes, fmt) if needs_conversion(fmt) else boxes,
            output_size,
            [check.real(name, "spatial_scales", scale) for scale in spatial_scales],
            sampling_ratio,
            aligned,
            None if levels is None else check.tensor(name, "levels", levels),
            check.real(name, "canonical_scale", canonical_scale),
            check.real(name, "canonical_level", canonical_level),
        )
    except TypeError as error:
        return record_or_raise(
            error,
            multilevel_roi_align,
            features,
            boxes,
            output_size,
            spatial_scales,
            sampling_ratio,
            aligned,
            levels=levels,
            canonical_scale=canonical_scale,
            canonical_level=canonical_level,
            fmt=fmt,
        )
    return pooled.to(dtypes[0]) if mixed else pooled


@public
class MultiScaleRoIAlign(nn.Module):
    """`multilevel_roi_align` of named feature maps, whose scales it works out and keeps.

    Where torchvision is installed, this is a subclass of its class, as its detectors require.

    Args:
        featmap_names: the keys of the maps to pool from. They are taken in the order of the dict.
    """

    def __init__(
        self,
        featmap_names: list[str],
        output_size: Size,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        size = check.output_size("MultiScaleRoIAlign", output_size)
        if not torch.compiler.is_compiling():
            derive_from_torchvisions(MultiScaleRoIAlign)
        is_derived = MultiScaleRoIAlign.__bases__[0] is not nn.Module
        super().__init__(*(featmap_names, size, sampling_ratio) if is_derived else ())
        self.featmap_names = featmap_names
        self.output_size = size
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level
        self.scales: list[float] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        derive_from_torchvisions(MultiScaleRoIAlign)

    def forward(self, x: NamedMaps, boxes: Boxes, image_shapes: ImageShapes) -> Tensor:
        """Pools `boxes`, which are in the pixels of images whose (height, width) are given."""
        features = named_maps(x, self.featmap_names)
        if torch.jit.is_scripting():
            scales = self.scales
            if scales is None:
                scales = infer_scales(features, image_shapes)
        else:
            scales = scales_for(self, features, image_shapes)
        return multilevel_roi_align(
            features,
            boxes,
            self.output_size,
            scales,
            self.sampling_ratio,
            canonical_scale=self.canonical_scale,
            canonical_level=self.canonical_level,
        )

    def extra_repr(self) -> str:
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, "
            f"sampling_ratio={self.sampling_ratio}"
        )


# A pickled torch.fx graph names it, so it keeps its module and its arguments.
@stored_as("detection_ops._multilevel")
def named_maps(x: NamedMaps, names: list[str]) -> list[Tensor]:
    if not isinstance(x, (dict, Mapping)):  # dict first, as the abstract check is slow
        error = check.wrong_type("MultiScaleRoIAlign", "x", "a dict of tensors", x)
        return record_or_raise(error, named_maps, x, names)
    features = [maps for key, maps in x.items() if key in names]
    if not features:
        raise ValueError(
            f"MultiScaleRoIAlign: x must hold one of featmap_names {names}, got {list(x)}"
        )
    return features


@script_form(multilevel_roi_align)
def _script_multilevel_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scales: list[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    levels: Tensor | None = None,
    canonical_scale: int | float = 224,
    canonical_level: int | float = 4,
    fmt: str = "xyxy",
) -> Tensor:
    if fmt != "xyxy":
        raise ValueError(f"multilevel_roi_align: fmt must be 'xyxy' in TorchScript, got '{fmt}'")
    if len(features) == 0:
        raise ValueError("multilevel_roi_align: features must hold at least one map, got none")
    common = features[0].dtype
    for maps in features:
        if maps.dtype != common:
            common = torch.promote_types(torch.promote_types(common, maps.dtype), torch.float32)
    return script_pool_pyramid(
        [maps.to(common) if maps.is_floating_point() else maps for maps in features],
        boxes,
        output_size,
        spatial_scales,
        sampling_ratio,
        aligned,
        levels,
        to_float(canonical_scale),
        to_float(canonical_level),
    ).to(features[0].dtype)


@script_form(named_maps)
def _script_named_maps(x: dict[str, Tensor], names: list[str]) -> list[Tensor]:
    features: list[Tensor] = []
    for name, maps in x.items():
        if name in names:
            features.append(maps)
    if len(features) == 0:
        raise ValueError(f"MultiScaleRoIAlign: x must hold one of featmap_names {names}")
    return features


@doctor_example("multilevel_roi_align", [2.5])
def _example(device: str) -> Tensor:
    maps, rois = one_roi(device)
    return multilevel_roi_align([maps], rois, 1, [1])
