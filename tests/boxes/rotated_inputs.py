"""Seeded rotated boxes. They are drawn as "cxcywhr" in float64, and then written in a format."""

import math

import pytest
import torch

from tests.support.inputs import clustered_boxes, floats, seeded

ROTATED_FORMATS = ("cxcywhr", "xywhr", "xyxyxyxy", "cxcywha")

each_rotated_format = pytest.mark.parametrize("fmt", ROTATED_FORMATS)


def axes(boxes):
    """Unit vectors along the width and the height."""
    angle = boxes[..., 4].remainder(360).deg2rad()
    return torch.stack([angle.cos(), -angle.sin()], -1), torch.stack([angle.sin(), angle.cos()], -1)


def written_as(boxes, fmt, dtype=torch.float32):
    boxes = boxes.double()
    centre, size, angle = boxes.split(2, -1)
    along, across = (axis * side for axis, side in zip(axes(boxes), size.split(1, -1), strict=True))
    corner = centre - along / 2 - across / 2
    fields = {
        "cxcywhr": [boxes],
        "xywhr": [corner, size, angle],
        "xyxyxyxy": [corner, corner + along, corner + along + across, corner + across],
        "cxcywha": [centre, size, -angle.deg2rad()],
    }
    return torch.cat(fields[fmt], -1).to(dtype)


def rotated_clusters(count, per_object=12, seed=0):
    """Return boxes and scores that crowd around objects. Neighbours have similar angles."""
    boxes, scores = clustered_boxes(count, per_object, seed)
    low, high = boxes.double().split(2, 1)
    centre = (low + high) / 2
    angle = centre.sum(1, keepdim=True) + 10 * torch.randn(count, 1, generator=seeded(seed + 1))
    return torch.cat([centre, high - low, angle], 1), scores


def rotated_head(images, count, classes, per_object=12, seed=0):
    """As `dense_head`."""
    boxes, _ = rotated_clusters(images * count, per_object * max(images, 1), seed)
    scores = torch.rand(images, count, classes, generator=seeded(seed)) ** 4
    return boxes.view(images, count, 5), scores


def harbour(count, per_ship=4):
    """Ships side by side at 45 degrees, whose upright hulls overlap far more than they do."""
    g = seeded(0)
    berth = torch.arange(count) // per_ship
    jitter = torch.randn(count, 5, generator=g).double() * floats([2, 2, 20, 1, 0.5])
    ships = floats([0, 0, 400, 10, 45]) + (berth * 9)[:, None] * floats([1, 1, 0, 0, 0])
    return ships + jitter, torch.rand(count, generator=g)


def degenerate_boxes(fmt, dtype=torch.float32):
    """Each would overlap a box around (4, 4), if it overlapped anything."""
    sides = [[0, 6], [6, 0], [0, 0], [-0.0, 6]]
    if fmt != "xyxyxyxy":  # where they are another winding
        sides += [[-6, 6], [6, -6], [-6, -6]]
    flat = written_as(floats([[4, 4, *pair, 30] for pair in sides]), fmt, dtype)
    proper = written_as(floats([4, 4, 6, 5, 30]), fmt, dtype)
    each_field = torch.eye(len(proper), dtype=torch.bool)
    spoiled = [proper.masked_fill(each_field, value) for value in (math.nan, math.inf, -math.inf)]
    return torch.cat([flat, *spoiled])
