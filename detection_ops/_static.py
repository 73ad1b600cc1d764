"""A torchvision detector as one graph of fixed shapes. Importing this needs no torchvision."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from detection_ops._accelerate import is_detector
from detection_ops._runtime import arguments as check
from detection_ops._runtime.naming import public

_NAME = "StaticDetector"


@public
class StaticDetector(nn.Module):
    """A detector's inference, in which no shape depends on a value and nothing waits for the GPU.

    So it can be captured as one CUDA graph, compiled whole, and exported.

    Args:
        model: torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD, accelerated or
            not. It becomes the submodule `model`, and is neither copied nor changed.
        paste: Mask R-CNN's masks are pasted into images. Other models ignore it.

    Raises:
        ValueError: the model has been customised in a part that this replaces.
    """

    statistics: Tensor
    cell_anchors: Tensor

    def __init__(self, model: nn.Module, *, paste: bool = False) -> None:
        super().__init__()
        if not is_detector(model):
            kinds = "a torchvision Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD"
            raise check.wrong_type(_NAME, "model", kinds, model)
        from detection_ops._models.static import anchors, refusals

        refusals.require_replaceable(model)
        self.model: Any = model
        self.paste = check.flag(_NAME, "paste", paste)
        self.training = model.training
        self._sources = refusals.sources_of_constants(model)

        # The model keeps these on the host, and a CUDA graph cannot upload them.
        weight = next(model.parameters())
        wide = torch.promote_types(weight.dtype, torch.float32)
        transform: Any = model.transform
        given = transform.image_mean, transform.image_std
        statistics = torch.broadcast_tensors(*(torch.as_tensor(x, dtype=wide) for x in given))
        constants = {
            "statistics": torch.stack(statistics)[:, :, None, None],
            "cell_anchors": anchors.cells_of(model),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.detach().to(weight.device, wide), persistent=False)

    def forward(self, images: Tensor, image_sizes: Tensor | None = None) -> dict[str, Tensor]:
        """Detects, with no gradients.

        Args:
            images: [B, 3, H, W] from 0 to 1, resized, and padded on the right and at the bottom.
            image_sizes: [B, 2] rows of (height, width) before the padding, on the same device.

        Returns:
            `boxes`, `scores`, `labels` and `counts`, padded as by `multiclass_nms`. Mask R-CNN adds
            [B, D, 1, h, w] `masks`, and Keypoint R-CNN [B, D, K, h, w] `keypoint_heatmaps`.
        """
        self._check_model()
        self._check_input(images, image_sizes)
        with torch.no_grad():
            if images.shape[0] == 0:  # which torchvision's heads cannot take
                found = self._detect(images.new_zeros(1, *images.shape[1:]), None)
                return {name: field[:0] for name, field in found.items()}
            return self._detect(images, image_sizes)

    def extra_repr(self) -> str:
        return f"paste={self.paste}"

    def _detect(self, images: Tensor, image_sizes: Tensor | None) -> dict[str, Tensor]:
        from detection_ops._models.static import detect

        batch = self._normalized(images, image_sizes)
        count, _, height, width = images.shape
        if image_sizes is None:
            sides = [images.new_full([count], side, dtype=torch.int64) for side in (height, width)]
            image_sizes = torch.stack(sides, 1)
        canvas = (height, width) if self.paste else None
        return detect(self.model, batch, image_sizes, self.cell_anchors, canvas)

    def _normalized(self, images: Tensor, image_sizes: Tensor | None) -> Tensor:
        """As the model's transform leaves them: it pads with zeros after normalising."""
        mean, deviation = self.statistics.to(images).unbind()
        batch = (images - mean) / deviation
        height, width = images.shape[2:]
        if image_sizes is not None:
            heights, widths = image_sizes[:, :, None, None, None].unbind(1)
            rows, columns = (torch.arange(n, device=images.device) for n in (height, width))
            batch.masked_fill_((rows[:, None] >= heights) | (columns >= widths), 0)
        multiple = self.model.transform.size_divisible
        if height % multiple != 0 or width % multiple != 0:
            batch = functional.pad(batch, (0, -width % multiple, 0, -height % multiple))
        return batch.to(next(self.model.parameters()).dtype)

    def _check_model(self) -> None:
        """It is shared, so it may have changed since it was wrapped."""
        if self.model.training:
            raise RuntimeError(f"{_NAME}: the model is in training mode: call eval() first")
        if not torch.compiler.is_compiling():  # which cannot see where a function was defined
            from detection_ops._models.static import refusals

            refusals.require_replaceable(self.model)
            refusals.require_same_sources(self.model, self._sources)

    def _check_input(self, images: Tensor, image_sizes: Tensor | None) -> None:
        if not check.tensor(_NAME, "images", images).is_floating_point():
            raise TypeError(
                f"{_NAME}: images must be floating point, from 0 to 1, got {images.dtype}"
            )
        channels = self.statistics.shape[1]
        if images.dim() != 4 or (channels != 1 and images.shape[1] not in (1, channels)):
            shape = list(images.shape)
            raise ValueError(f"{_NAME}: images must be [B, {channels}, H, W], got {shape}")
        if images.shape[2] == 0 or images.shape[3] == 0:
            raise ValueError(f"{_NAME}: images must have pixels, got {list(images.shape)}")
        if image_sizes is None:
            return
        if check.tensor(_NAME, "image_sizes", image_sizes).shape != (images.shape[0], 2):
            shape = list(image_sizes.shape)
            raise ValueError(f"{_NAME}: image_sizes must be [{images.shape[0]}, 2], got {shape}")
        if image_sizes.dtype == torch.bool or image_sizes.is_complex():
            raise TypeError(f"{_NAME}: image_sizes must count pixels, got {image_sizes.dtype}")
        if image_sizes.device != images.device:
            devices = f"{images.device}, as images are, got {image_sizes.device}"
            raise ValueError(f"{_NAME}: image_sizes must be on {devices}")
