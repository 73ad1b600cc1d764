"""Taking images to the network's range, and results back to the images' own sizes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import transform as stock

from detection_ops._models.host import upload
from detection_ops._models.part import EagerModule, is_stock
from detection_ops._models.suppression import ImageSizes
from detection_ops._paste_masks import paste_masks

# What `postprocess` does without. Users assign to these names in torchvision.
_BYPASSED = ("resize_boxes", "resize_keypoints", "paste_masks_in_image")


class AcceleratedTransform(EagerModule, stock.GeneralizedRCNNTransform):
    def normalize(self, image: Tensor) -> Any:
        statistics = self.image_mean, self.image_std
        on_host = all(isinstance(x, (list, tuple)) for x in statistics)
        if not (on_host and image.is_floating_point()):
            return super().normalize(image)
        mean, deviation = (upload(x, image.dtype, image.device).view(-1, 1, 1) for x in statistics)
        return (image - mean) / deviation

    def postprocess(
        self,
        result: list[dict[str, Tensor]],
        image_shapes: ImageSizes,
        original_image_sizes: ImageSizes,
    ) -> Any:
        if self.training or not all(is_stock(getattr(stock, name)) for name in _BYPASSED):
            return super().postprocess(result, image_shapes, original_image_sizes)
        for found, seen, size in zip(result, image_shapes, original_image_sizes, strict=False):
            zoom = [size[1] / seen[1], size[0] / seen[0]]
            found["boxes"] = _scaled(found["boxes"], zoom * 2)
            if "masks" in found:
                found["masks"] = paste_masks(_as_resized(found["masks"]), found["boxes"], size)
            if "keypoints" in found:
                others = [1.0] * (found["keypoints"].shape[-1] - 2)
                found["keypoints"] = _scaled(found["keypoints"], zoom + others)
        return result


def _as_resized(masks: Tensor) -> Tensor:
    """Stock pasting resizes each mask with `interpolate`, which CUDA's autocast runs in float32."""
    if masks.is_cuda and torch.is_autocast_enabled("cuda") and len(masks) > 0:
        return masks.to(torch.promote_types(masks.dtype, torch.float32))
    return masks


def _scaled(rows: Tensor, factors: list[float]) -> Tensor:
    return (rows * upload(factors, torch.float32, rows.device)).to(rows.dtype)
