"""The overlap of rotated boxes in float64, for autograd to differentiate and for many pairs.

test_rotated_references.py holds it to reference_exact.py.
"""

import math

import torch

EPSILON = 1e-7  # ProbIoU's


def overlap(a, b, fmt, metric):
    """Of float64 boxes that broadcast together."""
    a, b = torch.broadcast_tensors(a, b)
    proper = is_proper(a, fmt) & is_proper(b, fmt)
    (centre_a, *axes_a), (centre_b, *axes_b) = rectangle(a[proper], fmt), rectangle(b[proper], fmt)
    measure = probiou if metric == "probiou" else ratio
    values = measure(centre_b - centre_a, axes_a, axes_b, metric)
    return a.new_zeros(proper.shape).masked_scatter(proper, values)


def is_proper(boxes, fmt):
    sides = boxes[..., 2:4]
    if fmt == "xyxyxyxy":
        sides = (boxes[..., 2:6] - boxes[..., :4]).unflatten(-1, (2, 2)).norm(dim=-1)
    return boxes.isfinite().all(-1) & (sides > 0).all(-1)


def rectangle(boxes, fmt):
    """The centres, and the vectors from there to the middles of two edges."""
    point, winding = boxes[:, :2], 1
    if fmt == "xyxyxyxy":
        first, second = boxes[:, 2:4] - point, boxes[:, 4:6] - boxes[:, 2:4]
        width, height = first.norm(dim=1, keepdim=True), second.norm(dim=1, keepdim=True)
        cos, sin = (first / width).split(1, 1)
        winding = torch.where(cross(first, second) < 0, -1, 1)[:, None]
    else:
        width, height, angle = boxes[:, 2:].split(1, 1)
        clockwise = angle if fmt == "cxcywha" else -angle * (math.pi / 180)
        cos, sin = clockwise.cos(), clockwise.sin()
    u, v = torch.cat([cos, sin], 1) * width / 2, torch.cat([-sin, cos], 1) * height / 2
    return point if fmt.startswith("c") else point + u + winding * v, u, v


def cross(p, q):
    return p[..., 0] * q[..., 1] - p[..., 1] * q[..., 0]


def corners(u, v):
    return torch.stack([-u - v, u - v, u + v, v - u], 1)


def ratio(offset, axes_a, axes_b, metric):
    polygon, window = corners(*axes_a), corners(*axes_b) + offset[:, None]
    for side in range(4):
        polygon = clipped(polygon, window[:, side, None], window[:, (side + 1) % 4, None])
    shared = cross(polygon, polygon.roll(-1, 1)).sum(1) / 2
    area_a, area_b = 4 * cross(*axes_a), 4 * cross(*axes_b)
    divisors = {"iou": area_a + area_b - shared, "ios": area_a.minimum(area_b), "iof": area_a}
    return shared / divisors[metric]


def clipped(polygon, start, end):
    """Sutherland and Hodgman's step, in a fixed shape: what it would drop goes onto the line."""
    depth = cross(end - start, polygon - start)[..., None]
    next_point, next_depth = polygon.roll(-1, 1), depth.roll(-1, 1)
    crosses = (depth < 0) != (next_depth < 0)
    crossing = polygon + depth / (depth - next_depth).where(crosses, 1) * (next_point - polygon)
    own = polygon.where(depth >= 0, start)
    return torch.stack([own, crossing.where(crosses, own)], 2).flatten(1, 2)


def probiou(offset, axes_a, axes_b, _metric):
    first, second = (
        sum(axis[:, :, None] * axis[:, None] for axis in axes) / 3 for axes in (axes_a, axes_b)
    )
    (xx, xy, _, yy), (dx, dy) = (first + second).flatten(1).T, offset.T
    determinant = xx * yy - xy * xy
    apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (determinant + EPSILON) / 4
    unlike = determinant / (4 * (first.det() * second.det()).sqrt() + EPSILON) + EPSILON
    distance = (apart + unlike.log() / 2).clamp(EPSILON, 100)
    return (1 - (1 - (-distance).exp() + EPSILON).sqrt()).relu()
