"""Keypoints from their heat maps, with one wait for all the boxes."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


@torch.compiler.disable  # its graph would hold a resize, with two free sizes, for each box
def locate_keypoints(heat_maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The peaks of [N, K, h, w] maps, each resized to its box's pixels.

    Returns:
        [N, K, 3] rows of (x, y, 1), and their [N, K] scores, both in float32.
    """
    if len(boxes) == 0:
        scores = heat_maps.new_zeros(heat_maps.shape[:2], dtype=torch.float32)
        return scores.new_zeros(*scores.shape, 3), scores
    corners, far_corners = boxes[:, None].chunk(2, -1)
    sides = (far_corners - corners).clamp(min=1)
    pixels = sides.ceil().long()
    peaks = [
        functional.interpolate(maps, (height, width), mode="bicubic").flatten(1).max(1)
        for maps, (width, height) in zip(heat_maps[:, :, None], pixels[:, 0].tolist(), strict=True)
    ]
    places = torch.stack([peak.indices for peak in peaks])
    widths = pixels[..., 0]
    cells = torch.stack([places % widths, places // widths], -1)
    points = ((cells.float() + 0.5) * (sides / pixels) + corners).float()
    scores = torch.stack([peak.values for peak in peaks]).float()
    return functional.pad(points, (0, 1), value=1), scores
