"""The pooler, in one call for all levels."""

from __future__ import annotations

from torch import Tensor
from torchvision.ops import poolers

from detection_ops._models.part import EagerModule
from detection_ops._models.suppression import ImageSizes
from detection_ops._multilevel import multilevel_roi_align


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
        # The stock pooler gives boxes no gradient, where ours would raise.
        boxes = [image.detach() for image in boxes]
        mapper = self.map_levels
        arguments = features, boxes, self.output_size, self.scales, self.sampling_ratio
        if type(mapper) is poolers.LevelMapper:
            pooled = multilevel_roi_align(
                *arguments, canonical_scale=mapper.s0, canonical_level=mapper.lvl0
            )
        else:
            pooled = multilevel_roi_align(*arguments, levels=mapper(boxes))
        # As stock, whatever the features' layout: heads may take views of it.
        return pooled.contiguous()
