"""ROIPool with exact bin edges, in plain PyTorch, for ROIs that start inside the image.

It works on many ROIs at once and on their device, as a loop over a slide's ROIs takes a minute.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

_VALUES_AT_ONCE = 1 << 24


def roi_pool(features: Tensor, rois: Tensor, bins: tuple[int, int], scale: float) -> Tensor:
    """Pool differentiably. The first maximum in row-major order wins, and an empty bin gives 0."""
    _, channels, height, width = features.shape
    # A row for each pixel, then one of zeros for the empty bins.
    table = functional.pad(features.permute(0, 2, 3, 1).reshape(-1, channels), (0, 0, 0, 1))
    image, x1, y1, x2, y2 = _windows(rois, scale)
    top, heights = _bins(y1, y2, bins[0], height)
    left, widths = _bins(x1, x2, bins[1], width)
    winners = image.new_empty(len(rois), bins[0] * bins[1], channels)

    # ROIs whose largest bins are of one size go together.
    sizes = heights.amax(1).clamp(min=1) * (width + 1) + widths.amax(1).clamp(min=1)
    for size in sizes.unique().tolist():
        tall, wide = divmod(size, width + 1)
        step = max(_VALUES_AT_ONCE // (bins[0] * bins[1] * tall * wide * channels), 1)
        for part in (sizes == size).nonzero()[:, 0].split(step):
            rows = _pixels(top[part], heights[part], tall) + image[part, None, None] * height
            columns = _pixels(left[part], widths[part], wide)
            pixels = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
            empty = (heights[part, :, None] == 0) | (widths[part, None, :] == 0)
            pixels = pixels.masked_fill(empty[..., None, None], len(table) - 1)
            pixels = pixels.reshape(len(part), -1, tall * wide)
            winners[part] = pixels.gather(2, table.detach()[pixels].argmax(2))
    pooled = table.gather(0, winners.view(-1, channels))
    return pooled.view(len(rois), *bins, channels).permute(0, 3, 1, 2)


def pixels_covered(features: Tensor, rois: Tensor, scale: float) -> int:
    """Count the pixels in any ROI, by summing up marks at the ROIs' corners."""
    images, _, height, width = features.shape
    image, x1, y1, x2, y2 = _windows(rois, scale)
    marks = image.new_zeros(images, height + 1, width + 1)
    for y, x, sign in ((y1, x1, 1), (y1, x2, -1), (y2, x1, -1), (y2, x2, 1)):
        corner = image, y.clamp(max=height), x.clamp(max=width)
        marks.index_put_(corner, torch.full_like(image, sign), accumulate=True)
    return int(marks.cumsum(1).cumsum(2).count_nonzero())


def _windows(rois: Tensor, scale: float) -> tuple[Tensor, ...]:
    """Return each ROI's image, its first column and row, and those past its last."""
    x1, y1, x2, y2 = (rois[:, 1:] * scale + 0.5).floor().long().unbind(1)
    return rois[:, 0].long(), x1, y1, x2 + 1, y2 + 1


def _bins(start: Tensor, end: Tensor, count: int, limit: int) -> tuple[Tensor, Tensor]:
    """Return the first pixel and the length of each bin along one axis, within the map."""
    edges = (end - start)[:, None] * torch.arange(count + 1, device=start.device)
    first = (start[:, None] + edges[:, :-1] // count).clamp(max=limit)
    past = (start[:, None] + (edges[:, 1:] + count - 1) // count).clamp(max=limit)
    return first, past - first


def _pixels(first: Tensor, lengths: Tensor, count: int) -> Tensor:
    """Return `count` pixels of each bin. A short one repeats its last, which changes no winner."""
    return first[..., None] + torch.arange(count, device=first.device).minimum(
        lengths[..., None] - 1
    )
