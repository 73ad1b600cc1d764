"""The input of this family's examples for `doctor`."""

import torch
from torch import Tensor


def three_boxes(device: str) -> tuple[Tensor, Tensor]:
    """Boxes and scores. The first two have an IoU of 0.75, and the third meets neither."""
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]], device=device)
    return boxes, torch.tensor([0.8, 0.9, 0.7], device=device)
