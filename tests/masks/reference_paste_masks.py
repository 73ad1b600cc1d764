"""Pasting masks one by one in float64, for autograd to differentiate."""

import torch


def paste_masks(masks, boxes, image_size, *, threshold=None, aligned=False):
    images = (sampled if aligned else resized)(masks, boxes, image_size)
    return images if threshold is None else images > threshold


def sampled(masks, boxes, image_size):
    """Samples each mask at the pixels' centres."""
    height, width = image_size
    x1, y1, x2, y2 = boxes.detach().cpu().double().T[:, :, None, None]
    y, x = (torch.arange(size, dtype=torch.float64) + 0.5 for size in image_size)
    places = torch.broadcast_tensors((x - x1) / (x2 - x1), (y[:, None] - y1) / (y2 - y1))
    proper = (x2 > x1) & (y2 > y1) & (x2 - x1 + y2 - y1).isfinite()
    grid = (2 * torch.stack(places, 3) - 1).where(proper[..., None], 9)
    planes = masks.cpu().double().reshape(len(masks), 1, *masks.shape[-2:])
    images = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
    return images.view(*masks.shape[:-2], height, width)


def resized(masks, boxes, image_size):
    height, width = image_size
    bordered = torch.nn.functional.pad(masks.cpu().double(), (1, 1, 1, 1))
    zero = bordered[..., :0].sum()  # in the graph, even with no masks
    images = zero.repeat(*masks.shape[:-2], height, width)
    for i, (x1, y1, x2, y2) in enumerate(grown_corners(boxes, masks.shape[-1]).tolist()):
        down = weights(y1, y2, height, bordered.shape[-2])
        across = weights(x1, x2, width, bordered.shape[-1])
        images[i] = down @ bordered[i] @ across.T
    return images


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
