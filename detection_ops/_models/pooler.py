"""The pooler, in one call for all levels."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor
from torchvision.ops import poolers

from detection_ops._models.part import EagerModule, is_stock
from detection_ops._models.suppression import ImageSizes
from detection_ops._ops.roi.multilevel import multilevel_roi_align
from detection_ops._ops.roi.scales import scales_for
from detection_ops._runtime.naming import stored_as


@stored_as("detection_ops._models")
class AcceleratedMultiScaleRoIAlign(EagerModule, poolers.MultiScaleRoIAlign):
    scales: list[float] | None
    map_levels: Any  # a LevelMapper, a user's function, or None

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: ImageSizes
    ) -> Tensor:
        features = [maps for name, maps in x.items() if name in self.featmap_names]
        if self.map_levels is None:
            self.scales = None  # stock sets the two together
        earlier, mapper = self.scales, self.map_levels
        scales = scales_for(self, features, image_shapes)
        if earlier is None:
            levels = _level_range(scales)
            mapper = poolers.LevelMapper(*levels, self.canonical_scale, self.canonical_level)
            self.map_levels = mapper
        elif scales != earlier and isinstance(mapper, poolers.LevelMapper):
            mapper.k_min, mapper.k_max = _level_range(scales)
        pooled: Tensor
        if not chooses_our_levels(mapper, scales):
            pooled = super().forward(x, boxes, image_shapes)
            return pooled
        pooled = multilevel_roi_align(
            features,
            boxes,
            self.output_size,
            scales,
            self.sampling_ratio,
            canonical_scale=mapper.s0,
            canonical_level=mapper.lvl0,
        )
        # As stock, whatever the features' layout: heads may take views of it.
        return pooled.contiguous()


def _level_range(scales: list[float]) -> tuple[int, int]:
    return int(-math.log2(scales[0])), int(-math.log2(scales[-1]))


def chooses_our_levels(mapper: poolers.LevelMapper, scales: list[float]) -> bool:
    """Whether it has our formula, and a map for every level."""
    return (
        is_stock(type(mapper).__call__)
        and (mapper.k_min, mapper.k_max, mapper.eps) == (*_level_range(scales), 1e-6)
        and has_every_level(scales)
    )


def has_every_level(scales: list[float]) -> bool:
    """Whether the maps are finest first, with no gap. Stock gives zeros for a gap."""
    finest, coarsest = _level_range(scales)
    return coarsest - finest < len(scales) and list(scales) == sorted(scales, reverse=True)
