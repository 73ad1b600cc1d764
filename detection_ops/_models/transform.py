"""Taking images to the network's range, and results back to the images' own sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import transform as stock
from torchvision.models.detection.image_list import ImageList

from detection_ops._models.host import upload
from detection_ops._models.part import EagerModule, is_ours, is_stock
from detection_ops._models.suppression import ImageSizes
from detection_ops._ops.masks.paste_masks import paste_masks
from detection_ops._runtime.naming import stored_as

# What `resize` and `postprocess` do without. Users assign to these names in torchvision.
_BYPASSED = ("resize_boxes", "resize_keypoints", "paste_masks_in_image")


@stored_as("detection_ops._models")
class AcceleratedTransform(EagerModule, stock.GeneralizedRCNNTransform):
    def forward(self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None) -> Any:
        images = list(images)
        if targets is None and self._share_statistics(images):
            mean, deviation = self._statistics(images[0])
            resized = [self.resize((image - mean) / deviation, None)[0] for image in images]
            sizes = [(image.shape[-2], image.shape[-1]) for image in resized]
            batch = self.batch_images(resized, size_divisible=self.size_divisible)
            return ImageList(batch, sizes), None
        return super().forward(images, targets)

    def normalize(self, image: Tensor) -> Any:
        if not self._can_upload_statistics(image):
            return super().normalize(image)
        mean, deviation = self._statistics(image)
        return (image - mean) / deviation

    def resize(self, image: Tensor, target: dict[str, Tensor] | None = None) -> Any:
        if target is None and not self.training and self._resizing_only_copies(image):
            return image, None
        if target is None or not self.training or self._skip_resize or not _can_rescale(target):
            return super().resize(image, target)
        size = self.torch_choice(self.min_size)
        resized, target = stock._resize_image_and_masks(
            image, size, self.max_size, target, self.fixed_size
        )
        _rescale(target, image.shape[-2:], resized.shape[-2:])
        return resized, target

    def postprocess(
        self,
        result: list[dict[str, Tensor]],
        image_shapes: ImageSizes,
        original_image_sizes: ImageSizes,
    ) -> Any:
        if self.training or not all(is_stock(getattr(stock, name)) for name in _BYPASSED):
            return super().postprocess(result, image_shapes, original_image_sizes)
        for found, seen, size in zip(result, image_shapes, original_image_sizes, strict=False):
            _rescale(found, seen, size)
            if "masks" in found:
                found["masks"] = paste_masks(_as_resized(found["masks"]), found["boxes"], size)
        return result

    def _statistics(self, image: Tensor) -> tuple[Tensor, ...]:
        """The mean and the deviation, each [C, 1, 1], in one upload."""
        both = upload([self.image_mean, self.image_std], image.dtype, image.device)
        return both.view(2, -1, 1, 1).unbind()

    def _can_upload_statistics(self, image: Tensor) -> bool:
        on_host = all(isinstance(x, (list, tuple)) for x in (self.image_mean, self.image_std))
        return on_host and len(self.image_mean) == len(self.image_std) and image.is_floating_point()

    def _share_statistics(self, images: list[Tensor]) -> bool:
        return (
            is_ours(self.normalize)
            and len(images) > 0
            and all(image.dim() == 3 for image in images)
            and all(x.dtype == images[0].dtype and x.device == images[0].device for x in images)
            and self._can_upload_statistics(images[0])
        )

    def _resizing_only_copies(self, image: Tensor) -> bool:
        # Under autocast it may also widen half precision.
        is_wide = image.dtype in (torch.float32, torch.float64)
        if not (is_wide and image.numel() > 0 and is_stock(stock._resize_image_and_masks)):
            return False
        height, width = image.shape[-2:]
        if self.fixed_size is not None:
            return tuple(self.fixed_size) == (width, height)
        zoom = min(self.min_size[-1] / min(height, width), self.max_size / max(height, width))
        return (int(height * zoom), int(width * zoom)) == (height, width)


def _as_resized(masks: Tensor) -> Tensor:
    """Stock pasting resizes each mask with `interpolate`, which CUDA's autocast runs in float32."""
    if masks.is_cuda and torch.is_autocast_enabled("cuda") and len(masks) > 0:
        return masks.to(torch.promote_types(masks.dtype, torch.float32))
    return masks


def _can_rescale(target: dict[str, Tensor]) -> bool:
    """Whether `_rescale` gives what torchvision's functions would, errors and dtypes included."""
    fields = [target[name] for name in ("boxes", "keypoints") if name in target]
    return (
        all(is_stock(getattr(stock, name)) for name in _BYPASSED)
        and all(type(field) is Tensor for field in fields)
        and all(field.dtype in (torch.float32, torch.float64) for field in fields)
        and target["boxes"].shape[1:] == (4,)
        and ("keypoints" not in target or target["keypoints"].shape[-1:] >= (2,))
    )


def _rescale(fields: dict[str, Tensor], old_size: Sequence[int], new_size: Sequence[int]) -> None:
    """Takes the boxes and any keypoints to an image of another size, with no wait."""
    zoom = [new_size[1] / old_size[1], new_size[0] / old_size[0]]
    fields["boxes"] = _scaled(fields["boxes"], zoom * 2)
    if "keypoints" in fields:
        others = [1.0] * (fields["keypoints"].shape[-1] - 2)
        fields["keypoints"] = _scaled(fields["keypoints"], zoom + others)


def _scaled(rows: Tensor, factors: list[float]) -> Tensor:
    if all(factor == 1 for factor in factors):
        return rows.clone()
    return (rows * upload(factors, torch.float32, rows.device)).to(rows.dtype)
