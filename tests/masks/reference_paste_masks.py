"""Pasting masks one by one in float64, for autograd to differentiate."""

import torch


def paste_masks(masks, boxes, image_size, *, threshold=None):
    height, width = image_size
    bordered = torch.nn.functional.pad(masks.cpu().double(), (1, 1, 1, 1))
    images = bordered.new_zeros(*masks.shape[:-2], height, width)
    for i, (x1, y1, x2, y2) in enumerate(grown_corners(boxes, masks.shape[-1]).tolist()):
        down = weights(y1, y2, height, bordered.shape[-2])
        across = weights(x1, x2, width, bordered.shape[-1])
        images[i] = down @ bordered[i] @ across.T
    return images if threshold is None else images > threshold


def grown_corners(boxes, cells):
    narrow = boxes.is_floating_point() and boxes.dtype != torch.float64
    low, high = boxes.detach().cpu().to(torch.float32 if narrow else torch.float64).split(2, 1)
    centre, reach = (high + low) / 2, (high - low) / 2 * ((cells + 2) / cells)
    return torch.cat([centre - reach, centre + reach], 1).trunc()


def weights(first, last, pixels, cells):
    """Return the [pixels, cells] tent weights of cells stretched from pixel `first` to `last`."""
    pixel = torch.arange(pixels, dtype=torch.float64)[:, None]
    place = ((pixel - first + 0.5) / (last - first + 1) * cells - 0.5).clamp(0, cells - 1)
    tents = (1 - (place - torch.arange(cells)).abs()).relu()
    return tents.where((pixel >= first) & (pixel <= last), 0).nan_to_num(0)
