"""Works out a pyramid's scales from the sizes of its maps and of the images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from detection_ops._capture.fx import record_or_raise
from detection_ops._capture.script import script_form
from detection_ops._runtime import arguments as check
from detection_ops._runtime.arguments import ImageShapes
from detection_ops._runtime.naming import stored_as

# With this many cells on a side, rounding and unpadded convolutions cannot halve a map's scale.
_ENOUGH_CELLS = 8
# Padding that spared one image's scales cannot double those of an image this many times as long.
_MUCH_LARGER = 4


def scales_for(pooler: Any, features: list[Tensor], image_shapes: ImageShapes) -> list[float]:
    """`pooler.scales`, which it sets on a first call, as torchvision does.

    A small image can give wrong scales, by padding or rounding, so a later call may correct those
    that were set here. A compiler or torch.fx leaves the pooler alone.
    """
    kept: list[float] | None = pooler.scales
    if kept is None:
        scales = infer_scales(features, image_shapes)
        if isinstance(scales, list) and image_shapes and not torch.compiler.is_compiling():
            _keep(pooler, scales, _extent(image_shapes))
        return scales
    if torch.compiler.is_compiling():
        return kept
    inferred, earlier = vars(pooler).get("_inferred", (None, None))
    extent = _extent(image_shapes)
    if kept != inferred or extent is None or extent == earlier or len(features) != len(kept):
        return kept
    if not isinstance(scales := infer_scales(features, image_shapes), list):
        return kept
    if scales != kept and extent[1] > extent[0]:
        scales = _confirmed_by_width(scales, kept, features, extent)
    # Padding only ever raises a scale.
    was_padded = any(
        new < old and max(maps.shape[2:]) >= _ENOUGH_CELLS
        for new, old, maps in zip(scales, kept, features, strict=True)
    )
    # Rounding down lowers only the coarse maps' scales, where padding would raise the finest too.
    was_rounded = scales[0] == kept[0] and any(
        new > old and min(maps.shape[2:]) >= _ENOUGH_CELLS
        for new, old, maps in zip(scales, kept, features, strict=True)
    )
    if was_padded or was_rounded or max(extent) >= _MUCH_LARGER * max(earlier):
        _keep(pooler, scales, extent)
        return scales
    return kept


def _confirmed_by_width(
    scales: list[float], kept: list[float], features: list[Tensor], extent: tuple[int, int]
) -> list[float]:
    """Rounding a few rows down can halve a scale, so it falls only as far as the columns agree."""
    height, width = extent
    by_width = _scales_of([maps.mT for maps in features], [width], [height])
    levels = zip(scales, kept, by_width, strict=True)
    return [max(new, min(old, wide)) for new, old, wide in levels]


def _keep(pooler: Any, scales: list[float], extent: tuple[int, int] | None) -> None:
    pooler.scales = scales
    if extent is not None:
        # A copy, which shows whether the user has since set or changed the scales.
        vars(pooler)["_inferred"] = scales.copy(), extent


def _extent(image_shapes: Any) -> tuple[int, int] | None:
    """The greatest height and width. Once the scales are known, callers may pass anything."""
    if not isinstance(image_shapes, (list, tuple)):
        return None
    height = width = 0
    for shape in image_shapes:
        if not _is_shape(shape) or isinstance(shape[0], (Tensor, Proxy)):
            return None  # reading a tensor could wait for the GPU
        height, width = max(height, shape[0]), max(width, shape[1])
    return (int(height), int(width)) if height > 0 else None


def _is_shape(shape: Any) -> bool:
    """Longer ones are accepted, as in torchvision: an array's is (height, width, channels)."""
    sized = isinstance(shape, tuple) or (hasattr(shape, "__len__") and not isinstance(shape, Proxy))
    return sized and len(shape) >= 2


# A pickled torch.fx graph names it, so it keeps its module and its arguments.
@stored_as("detection_ops._multilevel")
def infer_scales(features: list[Tensor], image_shapes: ImageShapes) -> list[float]:
    name = "MultiScaleRoIAlign"
    try:
        check.tensors(name, "x", features)
        if not isinstance(image_shapes, (list, tuple)) or not all(map(_is_shape, image_shapes)):
            raise check.wrong_type(name, "image_shapes", "a list of (height, width)", image_shapes)
    except TypeError as error:
        return record_or_raise(error, infer_scales, features, image_shapes)
    heights, widths = [shape[0] for shape in image_shapes], [shape[1] for shape in image_shapes]
    if torch.compiler.is_exporting() and not _are_fixed([features[0].shape[-1], *widths]):
        widths = []  # comparing them would constrain them
    return _scales_of(features, heights, widths)


def _are_fixed(sizes: Sequence[int]) -> bool:
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return all(not isinstance(size, Tensor) and has_static_value(size) for size in sizes)


@script_form(infer_scales)
def _script_infer_scales(
    features: list[Tensor], image_shapes: list[tuple[int, int]]
) -> list[float]:
    heights, widths = [shape[0] for shape in image_shapes], [shape[1] for shape in image_shapes]
    return _scales_of(features, heights, widths)


def _scales_of(features: list[Tensor], heights: list[int], widths: list[int]) -> list[float]:
    """For each map, the power of two nearest to its height over the tallest image's."""
    name = "MultiScaleRoIAlign"
    for maps in features:
        if maps.dim() != 4:
            raise ValueError(f"{name}: x must hold [N, C, H, W] maps, got {list(maps.shape)}")
    if len(heights) == 0 and features[0].shape[0] == 0:
        return [1.0] * len(features)
    if len(heights) == 0 or max(heights) <= 0:
        raise ValueError(f"{name}: image_shapes must hold a positive height, got {heights}")
    height, width = max(heights), max(widths) if len(widths) > 0 else 0
    scales: list[float] = []
    lost = 1  # a column may have been lost to rounding
    for maps in features:
        scale = _nearest_power_of_two(max(maps.shape[2], 1) / height)
        # If the map is too narrow for that scale, its rows are mostly padding.
        while max(maps.shape[3], 1) + lost < width * scale / math.sqrt(2):
            scale /= 2
            lost = 0  # and a padded image loses none
        scales.append(scale)
    return scales


def _nearest_power_of_two(ratio: float) -> float:
    # Comparisons, unlike a logarithm, let a compiled graph stay dynamic in the image size.
    power = 1.0
    while ratio < power / math.sqrt(2):
        power /= 2
    while ratio > power * math.sqrt(2):
        power *= 2
    return power
