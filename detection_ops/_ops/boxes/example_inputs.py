"""The input of this family's examples for `doctor`."""

import torch
from torch import Tensor


def three_boxes(device: str) -> tuple[Tensor, Tensor]:
    """Boxes and scores. The first two have an IoU of 0.75, and the third meets neither."""
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]], device=device)
    return boxes, torch.tensor([0.8, 0.9, 0.7], device=device)


def three_rotated_boxes(device: str) -> tuple[Tensor, Tensor]:
    """Likewise, in "cxcywhr", but the third crosses the first with an IoU of 1/7."""
    boxes = torch.tensor([[0.0, 0, 8, 2, 30], [0, 0, 6, 2, 30], [0, 0, 8, 2, -60]], device=device)
    return boxes, torch.tensor([0.8, 0.9, 0.7], device=device)
