"""ROIAlign over a feature pyramid: choose a level, then pool level by level."""

import math

import torch

from tests.roi.reference_single_level import roi_align


def default_levels(boxes, spatial_scales, canonical_scale=224, canonical_level=4):
    """Return each ROI's index into the pyramid, by equation 1 of the FPN paper."""
    finest, coarsest = (int(-math.log2(spatial_scales[i])) for i in (0, -1))
    levels = []
    for _, x1, y1, x2, y2 in boxes.double().tolist():
        area, level = (x2 - x1) * (y2 - y1), finest
        if 0 < area < math.inf:
            octaves = math.log2(math.sqrt(area) / canonical_scale)
            level = min(max(math.floor(canonical_level + octaves + 1e-6), finest), coarsest)
        levels.append(min(level - finest, len(spatial_scales) - 1))
    return torch.tensor(levels, dtype=torch.int64)


def multilevel_roi_align(
    features,
    boxes,
    output_size,
    spatial_scales,
    sampling_ratio=-1,
    aligned=False,
    *,
    levels=None,
    canonical_scale=224,
    canonical_level=4,
):
    boxes = boxes.cpu()
    if levels is None:
        levels = default_levels(boxes, spatial_scales, canonical_scale, canonical_level)
    shape = (len(boxes), features[0].shape[1], *output_size)
    output = torch.full(shape, math.nan, dtype=torch.float64)
    for level, (feature, scale) in enumerate(zip(features, spatial_scales, strict=True)):
        rows = levels.cpu() == level
        output[rows] = roi_align(feature, boxes[rows], output_size, scale, sampling_ratio, aligned)
    return output
