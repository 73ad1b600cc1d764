"""Rotated ROIAlign in float64, sample by sample. `boxes` is a tensor and `output_size` a pair."""

import math

import numpy as np
import torch

from tests.roi.reference_multilevel import default_levels
from tests.roi.reference_single_level import sort_rows

# A sample exactly on the map's limit counts, wherever rounding has put it.
SLACK = 2.0**-32


def rectangle(fields, fmt):
    """Return the centre, the sides, and the unit vectors along them, with points as (x, y)."""
    if fmt == "xyxyxyxy":
        a, b, c, _ = np.reshape(fields, (4, 2))
        width, height = math.dist(a, b), math.dist(b, c)
        return (a + c) / 2, width, height, (b - a) / width, (c - b) / height
    x, y, width, height, angle = fields
    angle = -angle if fmt == "cxcywha" else math.radians(math.remainder(angle, 360))
    u = np.array([math.cos(angle), -math.sin(angle)])
    v = np.array([math.sin(angle), math.cos(angle)])
    to_centre = (width * u + height * v) / 2 if fmt == "xywhr" else 0
    return np.array([x, y]) + to_centre, width, height, u, v


def axis_samples(side, bins, sampling_ratio):
    """Return [bins, samples]: each sample's distance from the centre."""
    samples = sampling_ratio if sampling_ratio > 0 else max(math.ceil(side / bins), 0)
    bin_, sample = np.indices((bins, samples))
    return -side / 2 + (bin_ + (sample + 0.5) / max(samples, 1)) * side / bins


def weights_of(fields, fmt, shape, output_size, scale, sampling_ratio, aligned):
    """Return some pixels, as `y * width + x`, and [pixels, bins]: their weights in each bin."""
    centre, width, height, u, v = rectangle(fields, fmt)
    centre, width, height = centre * scale - 0.5 * aligned, width * scale, height * scale
    if not aligned:
        width, height = max(width, 1.0), max(height, 1.0)
    t = axis_samples(height, output_size[0], sampling_ratio)[:, None, :, None]
    s = axis_samples(width, output_size[1], sampling_ratio)[None, :, None, :]
    x, y = (centre[i] + s * u[i] + t * v[i] for i in (0, 1))
    count = max(x[0, 0].size, 1)
    inside = (y >= -1 - SLACK) & (y <= shape[0] + SLACK) & (x >= -1 - SLACK)
    inside &= (x <= shape[1] + SLACK) & (min(shape) > 0)
    row, column, _, _ = inside.nonzero()
    y, x = y[inside].clip(0, shape[0] - 1), x[inside].clip(0, shape[1] - 1)
    down = [(np.floor(y), 1 - y % 1), (np.ceil(y), y % 1)]
    across = [(np.floor(x), 1 - x % 1), (np.ceil(x), x % 1)]
    taps = [(py * shape[1] + px, wy * wx) for py, wy in down for px, wx in across]
    pixel, weight = map(np.concatenate, zip(*taps, strict=True))
    pixels, place = np.unique(pixel.astype(int), return_inverse=True)
    weights = np.zeros((len(pixels), math.prod(output_size)))
    np.add.at(weights, (place, np.tile(row * output_size[1] + column, 4)), weight / count)
    return torch.from_numpy(pixels), torch.from_numpy(weights)


def roi_align_rotated(
    input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=True, *, fmt="cxcywhr"
):
    maps = input.cpu().double().flatten(2).unbind()
    live, filler = sort_rows(boxes, len(input))
    settings = input.shape[2:], output_size, spatial_scale, sampling_ratio, aligned
    # The empty sum keeps the result attached to `input` when no row is live.
    output = filler.expand(-1, input.shape[1], *output_size) + input[:0].cpu().sum()
    pooled = []
    for image, *fields in live.values():
        pixels, weights = weights_of(fields, fmt, *settings)
        pooled.append((maps[image][:, pixels] @ weights).unflatten(1, output_size))
    if live:
        output[list(live)] = torch.stack(pooled)
    return output


def multilevel_roi_align(features, boxes, output_size, spatial_scales, *, fmt, **options):
    """With `canonical_scale`, `canonical_level` and `aligned` among the options."""
    boxes = boxes.cpu().double()
    sides = [rectangle(fields, fmt)[1:3] for _, *fields in boxes.tolist()]
    upright = torch.tensor([[0, 0, 0, *pair] for pair in sides], dtype=torch.float64)
    canonical = options.pop("canonical_scale"), options.pop("canonical_level")
    levels = default_levels(upright, spatial_scales, *canonical)
    output = torch.zeros(len(boxes), features[0].shape[1], *output_size, dtype=torch.float64)
    for level, (maps, scale) in enumerate(zip(features, spatial_scales, strict=True)):
        rows = levels == level
        output[rows] = roi_align_rotated(maps, boxes[rows], output_size, scale, fmt=fmt, **options)
    return output
