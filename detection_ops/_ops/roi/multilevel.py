"""ROIAlign over a feature pyramid."""

# No `from __future__ import annotations`: torch.fx cannot pickle a `forward` typed by strings.

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.script import BroadcastingList2, script_form, to_float
from detection_ops._ops.roi.example_inputs import one_roi
from detection_ops._ops.roi.roi_align import pool_pyramid, script_pool_pyramid
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import Boxes, ImageShapes, NamedMaps, Size
from detection_ops._runtime.examples import doctor_example
from detection_ops._runtime.naming import public, stored_as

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
) -> Tensor:
    """`roi_align` of each box on one level of a pyramid, in one call that never waits for the GPU.

    A box goes to level floor(canonical_level + log2(sqrt(area) / canonical_scale) + 1e-6), clamped
    to the pyramid. A first map of scale 2^-k is level k, and the others count on from there.

    Args:
        features: [N, C, H, W] maps with the same N and C, finest first.
        spatial_scales: one for each map.
        levels: [K] indices into `features`, to use in place of the formula.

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
        pooled = pool_pyramid(
            name,
            maps,
            boxes,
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
        )
    return pooled.to(dtypes[0]) if mixed else pooled


@public
class MultiScaleRoIAlign(nn.Module):
    """`multilevel_roi_align` of named feature maps, whose scales it works out on the first call.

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
        super().__init__()
        self.featmap_names = featmap_names
        self.output_size = check.output_size("MultiScaleRoIAlign", output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level
        self.scales: list[float] | None = None

    def forward(self, x: NamedMaps, boxes: Boxes, image_shapes: ImageShapes) -> Tensor:
        """Pools `boxes`, which are in the pixels of images whose (height, width) are given."""
        features = named_maps(x, self.featmap_names)
        scales = self.scales
        if scales is None:
            scales = infer_scales(features, image_shapes)
            if not torch.jit.is_scripting():
                self._keep(scales, image_shapes)
        return multilevel_roi_align(
            features,
            boxes,
            self.output_size,
            scales,
            self.sampling_ratio,
            canonical_scale=self.canonical_scale,
            canonical_level=self.canonical_level,
        )

    def _keep(self, scales: list[float] | Proxy, image_shapes: ImageShapes) -> None:
        """As torchvision keeps them, but a compiler or torch.fx leaves the module alone."""
        if isinstance(scales, list) and image_shapes and not torch.compiler.is_compiling():
            self.scales = scales

    def extra_repr(self) -> str:
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, "
            f"sampling_ratio={self.sampling_ratio}"
        )


# A pickled torch.fx graph names these two, so they keep their module and their arguments.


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


@stored_as("detection_ops._multilevel")
def infer_scales(features: list[Tensor], image_shapes: ImageShapes) -> list[float]:
    name = "MultiScaleRoIAlign"
    try:
        check.tensors(name, "x", features)
        if not isinstance(image_shapes, (list, tuple)) or not all(
            hasattr(shape, "__len__") and not isinstance(shape, Proxy) and len(shape) == 2
            for shape in image_shapes
        ):
            raise check.wrong_type(name, "image_shapes", "a list of (height, width)", image_shapes)
    except TypeError as error:
        return record_or_raise(error, infer_scales, features, image_shapes)
    return scales_of(features, [shape[0] for shape in image_shapes])


def scales_of(features: list[Tensor], image_heights: list[int]) -> list[float]:
    """For each map, the power of two nearest to its height over the tallest image's."""
    name = "MultiScaleRoIAlign"
    for maps in features:
        if maps.dim() != 4:
            raise ValueError(f"{name}: x must hold [N, C, H, W] maps, got {list(maps.shape)}")
    if len(image_heights) == 0 and features[0].shape[0] == 0:
        return [1.0] * len(features)
    if len(image_heights) == 0 or max(image_heights) <= 0:
        raise ValueError(f"{name}: image_shapes must hold a positive height, got {image_heights}")
    return [_nearest_power_of_two(max(maps.shape[2], 1) / max(image_heights)) for maps in features]


def _nearest_power_of_two(ratio: float) -> float:
    # Comparisons, unlike a logarithm, let a compiled graph stay dynamic in the image size.
    power = 1.0
    while ratio < power / math.sqrt(2):
        power /= 2
    while ratio > power * math.sqrt(2):
        power *= 2
    return power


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
) -> Tensor:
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


@script_form(infer_scales)
def _script_infer_scales(
    features: list[Tensor], image_shapes: list[tuple[int, int]]
) -> list[float]:
    return scales_of(features, [shape[0] for shape in image_shapes])


@doctor_example("multilevel_roi_align", [2.5])
def _example(device: str) -> Tensor:
    maps, rois = one_roi(device)
    return multilevel_roi_align([maps], rois, 1, [1])
