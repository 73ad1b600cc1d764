"""`paste_masks`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.roi_heads import paste_masks_in_image

from benchmarks.harness.checks import WrongResultError, compare_values
from benchmarks.harness.implementations import LIBRARIES, backward, random_gradient, ready, widened
from benchmarks.harness.proposals import Boxes, draw_proposals
from benchmarks.harness.results import BASELINE, OURS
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

_LEAST_SIDE = 1e-6  # `grid_sample` gives NaN for an empty box


class Paste(SingleRow):
    """Pasting one mask into an image for each of `boxes`."""

    section = "paste"
    position = 5

    image_size: ImageSize
    boxes: Boxes
    mask_size: Count = 28
    threshold: Fraction | None = None
    aligned: bool = False
    direction: Literal["fwd", "bwd"] = "fwd"
    max_fills: Positive | None = None  # a target: our time relative to `zeros()`

    def __post_init__(self) -> None:
        if self.direction == "bwd" and (self.threshold is not None or self.max_fills):
            raise ValueError("direction: bwd takes neither threshold nor max_fills")
        check_size({"boxes.count": self.boxes.count, "image_size": self.image_size})
        check_size({"boxes.count": self.boxes.count, "mask_size": self.mask_size**2})

    def generate(self, rng: torch.Generator, device: str) -> tuple[Tensor, Tensor]:
        masks = torch.rand(self.boxes.count, 1, self.mask_size, self.mask_size, generator=rng)
        boxes = draw_proposals(self.boxes, self.image_size, rng).boxes
        return masks.to(device), boxes.to(device)

    def case(self, inputs: tuple[Tensor, Tensor], variant: Variant, seed: int) -> Case:
        masks, boxes = inputs
        forwards = pasters(boxes, self.image_size, self.threshold, self.aligned)
        shape = (len(masks), 1, *self.image_size)
        if self.direction == "bwd":
            gradient = random_gradient(masks, shape, seed)
            builders = {
                name: partial(backward, f, [masks], gradient) for name, f in forwards.items()
            }
            check = partial(self._check_gradient, masks, boxes, gradient)
            return Case("paste_masks", len(masks), None, check, builders)
        dtype = masks.dtype if self.threshold is None else torch.bool
        return Case(
            "paste_masks",
            len(masks),
            masks.nbytes + math.prod(shape) * dtype.itemsize,
            partial(self._check, masks, boxes),
            ready(partial(forwards[OURS], masks), partial(forwards[BASELINE], masks)),
            zeros=partial(masks.new_zeros, shape, dtype=dtype),
            max_time_over_zeros=self.max_fills,
        )

    def _reference(self, box: Tensor, mask: Tensor) -> Tensor:
        """Paste one float64 mask of [1, h, w], differentiably."""
        if not self.aligned:
            image: Tensor = paste_masks_in_image(mask[None], box[None], self.image_size)[0]
            return image
        x1, y1, x2, y2 = box.double()
        height, width = self.image_size
        return (
            _tents(y1, y2, height, self.mask_size) @ mask @ _tents(x1, x2, width, self.mask_size).T
        )

    def _check(self, masks: Tensor, boxes: Tensor, results: Sequence[Tensor], exact: bool) -> None:
        """Compare every pixel with its float64 value, an image at a time."""
        (images,) = results
        if images.shape != (len(masks), 1, *self.image_size):
            raise WrongResultError(f"the shape is {list(images.shape)}")
        for image, mask, box in zip(images, masks.double(), boxes, strict=True):
            expected = self._reference(box, mask)
            if self.threshold is not None:  # a value within rounding of it may go either way
                is_close = (expected - self.threshold).abs() < 1e-5
                expected = torch.where(is_close, image, expected > self.threshold)
            compare_values(image, expected, exact)

    def _check_gradient(
        self, masks: Tensor, boxes: Tensor, gradient: Tensor, results: Sequence[Tensor], exact: bool
    ) -> None:
        (found,) = results
        if found.shape != masks.shape:
            raise WrongResultError(f"the shape is {list(found.shape)}")
        expected = torch.empty_like(masks, dtype=torch.float64)
        for i, (mask, box) in enumerate(zip(masks.double(), boxes, strict=True)):
            (expected[i],) = backward(partial(self._reference, box), [mask], gradient[i])()
        compare_values(found, expected, exact)


def _tents(low: Tensor, high: Tensor, pixels: int, cells: int) -> Tensor:
    """Return the [pixels, cells] bilinear weights of cells stretched from `low` to `high`."""
    places = (_centres(0, pixels, low) - low) / (high - low) * cells
    return (1 - (places[:, None] - _centres(0, cells, low)).abs()).relu().nan_to_num(0)


def _centres(start: int, end: int, like: Tensor) -> Tensor:
    return torch.arange(start, end, dtype=like.dtype, device=like.device) + 0.5


def pasters(
    boxes: Tensor, image_size: tuple[int, int], threshold: float | None, aligned: bool
) -> dict[str, Callable[[Tensor], Tensor]]:
    """Return each library's function of the masks."""
    return {
        name: partial(
            paste, boxes=boxes, image_size=image_size, threshold=threshold, aligned=aligned
        )
        for name, paste in ((OURS, LIBRARIES[OURS].paste_masks), (BASELINE, _usual_paste))
    }


def _usual_paste(
    masks: Tensor,
    boxes: Tensor,
    image_size: tuple[int, int],
    *,
    threshold: float | None,
    aligned: bool,
) -> Tensor:
    """The baseline: torchvision's function or, as it cannot align, detectron2's method."""
    images: Tensor = (_sampled if aligned else paste_masks_in_image)(masks, boxes, image_size)
    return images if threshold is None else images > threshold


def _sampled(masks: Tensor, boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    """`grid_sample`: of whole images on a GPU, and of each mask's surroundings on a CPU."""
    height, width = image_size
    if not masks.is_cpu:
        return _sample(masks, boxes, (0, height), (0, width))
    images = []
    for mask, box, (x1, y1, x2, y2) in zip(masks, boxes, boxes.tolist(), strict=True):
        (top, bottom), (left, right) = _reach(y1, y2, mask, height), _reach(x1, x2, mask, width)
        patch = _sample(mask[None], box[None], (top, bottom), (left, right))
        images.append(functional.pad(patch, (left, width - right, top, height - bottom)))
    return torch.cat(images) if images else masks.new_zeros(0, 1, height, width)


def _reach(low: float, high: float, mask: Tensor, pixels: int) -> tuple[int, int]:
    """A mask fades out over half a cell beyond its box."""
    margin = (high - low) / mask.shape[-1] / 2 + 1
    return max(math.floor(low - margin), 0), min(math.ceil(high + margin), pixels)


def _sample(
    masks: Tensor, boxes: Tensor, rows: tuple[int, int], columns: tuple[int, int]
) -> Tensor:
    x1, y1, x2, y2 = boxes[:, :, None, None].unbind(1)
    x = (_centres(*columns, boxes) - x1) / (x2 - x1).clamp(min=_LEAST_SIDE) * 2 - 1
    y = (_centres(*rows, boxes)[:, None] - y1) / (y2 - y1).clamp(min=_LEAST_SIDE) * 2 - 1
    grid = torch.stack(torch.broadcast_tensors(x, y), 3)
    return functional.grid_sample(widened(masks), grid, align_corners=False).to(masks.dtype)
