"""The input of this family's examples for `doctor`."""

import torch
from torch import Tensor


def one_roi(device: str) -> tuple[Tensor, Tensor]:
    """A 2 x 2 map that requires grad, and an ROI from its first pixel to its last."""
    maps = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]], device=device, requires_grad=True)
    return maps, torch.tensor([[0.0, 0, 0, 1, 1]], device=device)


def one_rotated_roi(device: str) -> tuple[Tensor, Tensor]:
    """The same map, and an ROI over all of it that is turned by a quarter."""
    return one_roi(device)[0], torch.tensor([[0.0, 1, 1, 2, 2, 90]], device=device)
