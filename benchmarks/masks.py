"""`paste_masks`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

from benchmarks.harness.checks import WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES, ready
from benchmarks.harness.proposals import Boxes, draw_proposals
from benchmarks.harness.results import OURS
from benchmarks.harness.workload import (
    Case,
    Count,
    Fraction,
    ImageSize,
    Positive,
    SingleRow,
    Variant,
    check_size,
)


class Paste(SingleRow):
    """Pasting one mask into an image for each of `boxes`."""

    section = "paste"
    position = 5

    image_size: ImageSize
    boxes: Boxes
    mask_size: Count = 28
    threshold: Fraction | None = None
    max_fills: Positive | None = None  # a target: our time relative to `zeros()`

    def __post_init__(self) -> None:
        check_size({"boxes.count": self.boxes.count, "image_size": self.image_size})
        check_size({"boxes.count": self.boxes.count, "mask_size": self.mask_size**2})

    def generate(self, rng: torch.Generator, device: str) -> tuple[Tensor, Tensor]:
        masks = torch.rand(self.boxes.count, 1, self.mask_size, self.mask_size, generator=rng)
        boxes = draw_proposals(self.boxes, self.image_size, rng).boxes
        return masks.to(device), boxes.to(device)

    def case(self, inputs: tuple[Tensor, Tensor], variant: Variant, seed: int) -> Case:
        masks, boxes = inputs
        ours = partial(
            LIBRARIES[OURS].paste_masks, masks, boxes, self.image_size, threshold=self.threshold
        )
        shape = (len(masks), 1, *self.image_size)
        dtype = masks.dtype if self.threshold is None else torch.bool
        return Case(
            "paste_masks",
            len(masks),
            masks.nbytes + math.prod(shape) * dtype.itemsize,
            partial(self._check, masks, boxes),
            ready(ours, partial(self._baseline, masks, boxes)),
            zeros=partial(masks.new_zeros, shape, dtype=dtype),
            max_time_over_zeros=self.max_fills,
        )

    def _baseline(self, masks: Tensor, boxes: Tensor) -> Tensor:
        images: Tensor = paste_masks_in_image(masks, boxes, self.image_size)
        return images if self.threshold is None else images > self.threshold

    def _check(self, masks: Tensor, boxes: Tensor, results: Sequence[Tensor], exact: bool) -> None:
        """Compare every pixel with torchvision's float64 value, an image at a time."""
        (images,) = results
        if images.shape != (len(masks), 1, *self.image_size):
            raise WrongResultError(f"the shape is {list(images.shape)}")
        for image, mask, box in zip(images, masks.double(), boxes, strict=True):
            expected = paste_masks_in_image(mask[None], box[None], self.image_size)[0]
            if self.threshold is not None:  # a value within rounding of it may go either way
                is_close = (expected - self.threshold).abs() < 1e-5
                expected = torch.where(is_close, image, expected > self.threshold)
            compare_values(image, expected, exact)
