"""The pooler, in one call for all levels."""

from __future__ import annotations

import math

from torch import Tensor
from torchvision.ops import poolers

from detection_ops._models.part import EagerModule, is_stock
from detection_ops._models.suppression import ImageSizes
from detection_ops._ops.roi.multilevel import multilevel_roi_align
from detection_ops._runtime.naming import stored_as


@stored_as("detection_ops._models")
class AcceleratedMultiScaleRoIAlign(EagerModule, poolers.MultiScaleRoIAlign):
    scales: list[float] | None
    map_levels: poolers.LevelMapper | None

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: ImageSizes
    ) -> Tensor:
        features = [maps for name, maps in x.items() if name in self.featmap_names]
        if self.scales is None or self.map_levels is None:
            self.scales, self.map_levels = poolers._setup_scales(
                features, image_shapes, self.canonical_scale, self.canonical_level
            )
        mapper = self.map_levels
        pooled: Tensor
        if not _chooses_our_levels(mapper, self.scales):
            pooled = super().forward(x, boxes, image_shapes)
            return pooled
        pooled = multilevel_roi_align(
            features,
            [image.detach() for image in boxes],  # stock gives them no gradient, where ours raises
            self.output_size,
            self.scales,
            self.sampling_ratio,
            canonical_scale=mapper.s0,
            canonical_level=mapper.lvl0,
        )
        # As stock, whatever the features' layout: heads may take views of it.
        return pooled.contiguous()


def _chooses_our_levels(mapper: poolers.LevelMapper, scales: list[float]) -> bool:
    """Whether it has our formula, and a map for every level. Stock gives zeros for a gap."""
    finest, coarsest = int(-math.log2(scales[0])), int(-math.log2(scales[-1]))
    return (
        is_stock(type(mapper).__call__)
        and (mapper.k_min, mapper.k_max, mapper.eps) == (finest, coarsest, 1e-6)
        and coarsest - finest < len(scales)
        and list(scales) == sorted(scales, reverse=True)
    )
