"""Boxes to and from their offsets from reference boxes, both axes at a time and with no wait.

Every step rounds where the stock coder's does, also under autocast. One bit of a box can decide
whether NMS keeps it, and so which boxes training then samples.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder

from detection_ops._runtime.naming import stored_as


@stored_as("detection_ops._models")
class AcceleratedBoxCoder(BoxCoder):
    def encode_single(self, reference_boxes: Tensor, proposals: Tensor) -> Any:
        if not self._weighs_axes_alike():
            return super().encode_single(reference_boxes, proposals)
        shift_weight, _, growth_weight, _ = self.weights
        centres, sides = _centres_and_sides(proposals)
        goal_centres, goal_sides = _centres_and_sides(reference_boxes)
        shift = (goal_centres - centres) * shift_weight / sides
        growth = (goal_sides / sides).log() * growth_weight
        return torch.cat([shift, growth], 1)

    def decode_single(self, rel_codes: Tensor, boxes: Tensor) -> Any:
        deltas = rel_codes.unflatten(1, (-1, 4))
        return decoded(self, deltas, boxes.to(deltas.dtype)[:, None]).flatten(1)

    def _weighs_axes_alike(self) -> bool:
        x, y, width, height = self.weights
        return bool(x == y and width == height)


def decoded(coder: BoxCoder, deltas: Tensor, references: Tensor) -> Tensor:
    """The boxes that [..., 4] deltas give, from reference boxes that broadcast to them."""
    shift, growth = deltas.chunk(2, -1)
    centres, sides = _centres_and_sides(references)
    centres = _unweighted(shift, *coder.weights[:2]) * sides + centres
    sides = _unweighted(growth, *coder.weights[2:]).clamp(max=coder.bbox_xform_clip).exp() * sides
    return torch.cat([centres.sub(sides, alpha=0.5), centres.add(sides, alpha=0.5)], -1)


def _unweighted(pairs: Tensor, x_weight: float, y_weight: float) -> Tensor:
    if x_weight != y_weight:
        return torch.stack([pairs[..., 0] / x_weight, pairs[..., 1] / y_weight], -1)
    return pairs if x_weight == 1 else pairs / x_weight


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes.chunk(2, -1)
    sides = high - low
    return low.add(sides, alpha=0.5), sides
