"""What ROIAlign and ROIPool share: their boxes in autograd and TorchScript, and fake results."""

from __future__ import annotations

from torch import Tensor

from detection_ops._runtime.fake_maps import empty_maps


def boxes_to_save(boxes: list[Tensor], per_image: bool) -> list[Tensor]:
    """Lists are copied, as torchvision's are by joining, so callers may then clip them in place."""
    boxes = [box.detach() if box.requires_grad else box for box in boxes]
    return [box.clone() for box in boxes] if per_image else boxes


def empty_pooled(
    maps: Tensor, boxes: list[Tensor], height: int, width: int, channels_last: bool
) -> Tensor:
    count = sum(tensor.shape[0] for tensor in boxes)
    return empty_maps(maps, (count, maps.shape[1], height, width), channels_last)


def empty_gradients(
    grad: Tensor, images: int, heights: list[int], widths: list[int], channels_last: list[int]
) -> list[Tensor]:
    """One for each level."""
    return [
        empty_maps(grad, (images, grad.shape[1], height, width), bool(layout))
        for height, width, layout in zip(heights, widths, channels_last, strict=True)
    ]


def box_arguments(boxes: Tensor | list[Tensor]) -> tuple[list[Tensor], bool]:
    """The ops' `boxes` and `per_image`, for TorchScript."""
    if isinstance(boxes, Tensor):
        return [boxes], False
    return boxes, True
