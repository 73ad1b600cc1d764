"""ROIAlign and ROIPool in float64. `boxes` is a [K, 5] tensor and `output_size` a pair."""

import math
from fractions import Fraction

import numpy as np
import torch


def sort_rows(boxes, images):
    """Return {row: (image, x1, y1, x2, y2)} for the rows to pool, and a [K, 1, 1, 1] filler.

    The filler is NaN for a broken row and zero for any other.
    """
    live, filler = {}, torch.zeros(len(boxes), 1, 1, 1, dtype=torch.float64)
    for row, (index, *corners) in enumerate(boxes.double().tolist()):
        image = int(index) if math.isfinite(index) else images
        if image == -1:
            continue
        if 0 <= image < images and all(map(math.isfinite, corners)):
            live[row] = (image, *corners)
        else:
            filler[row] = math.nan
    return live, filler


def axis_weights(start, end, bins, pixels, sampling_ratio, aligned):
    """Return [bins, pixels]: the mean, over a bin's samples, of each pixel's linear weight."""
    if aligned:
        start, end = start - 0.5, end - 0.5
    length = end - start if aligned else max(end - start, 1.0)
    step = length / bins
    samples = sampling_ratio if sampling_ratio > 0 else math.ceil(step)
    weights = np.zeros((bins, pixels))
    if samples <= 0 or pixels == 0:
        return weights
    bin_, sample = np.indices((bins, samples))
    position = start + bin_ * step + (sample + 0.5) * step / samples
    inside = (position >= -1) & (position <= pixels)
    bin_, position = bin_[inside], position[inside].clip(0, pixels - 1)
    low, high = np.floor(position).astype(int), np.ceil(position).astype(int)
    np.add.at(weights, (bin_, low), 1 - (position - low))
    np.add.at(weights, (bin_, high), position - low)
    return weights / samples


def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    input = input.cpu().double()
    images, channels, height, width = input.shape
    live, filler = sort_rows(boxes, images)
    down = np.zeros((len(boxes), output_size[0], height))
    across = np.zeros((len(boxes), output_size[1], width))
    for row, (_, *corners) in live.items():
        x1, y1, x2, y2 = (corner * spatial_scale for corner in corners)
        down[row] = axis_weights(y1, y2, output_size[0], height, sampling_ratio, aligned)
        across[row] = axis_weights(x1, x2, output_size[1], width, sampling_ratio, aligned)

    # The empty sum keeps the result attached to `input` when no row is live.
    output = filler.expand(-1, channels, *output_size) + input[:0].sum()
    for image in range(images):
        rows = [row for row in live if live[row][0] == image]
        partial = torch.einsum("kph,chw->kcpw", torch.from_numpy(down[rows]), input[image])
        output[rows] = torch.einsum("kcpw,kqw->kcpq", partial, torch.from_numpy(across[rows]))
    return output


def round_half_away(value):
    return int(Fraction(value) + Fraction(1 if value > 0 else -1, 2))


def axis_bins(start, end, bins, pixels):
    """Return each bin's first pixel and the one past its last, in exact integers."""
    start, end = round_half_away(start), round_half_away(end)
    length = max(end - start + 1, 1)
    edges = [
        (start + i * length // bins, start - (-(i + 1) * length // bins))  # floor and ceiling
        for i in range(bins)
    ]
    return [(min(max(low, 0), pixels), min(max(high, 0), pixels)) for low, high in edges]


def winners(window):
    """Return per channel the first maximum of a [C, n] array, or its last NaN."""
    nan = np.isnan(window)
    if not nan.any():
        return window.argmax(1)
    return np.where(nan.any(1), window.shape[1] - 1 - nan[:, ::-1].argmax(1), window.argmax(1))


def roi_pool_argmax(input, boxes, output_size, spatial_scale=1.0):
    """Return `y * width + x` of the pixel that each bin takes, or -1 where it takes none."""
    values = input.detach().cpu().double().numpy()
    images, channels, height, width = values.shape
    pixel = np.arange(height * width).reshape(height, width)
    argmax = np.full((len(boxes), channels, *output_size), -1)
    for row, (image, *corners) in sort_rows(boxes, images)[0].items():
        x1, y1, x2, y2 = (corner * spatial_scale for corner in corners)
        columns = axis_bins(x1, x2, output_size[1], width)
        for p, (top, bottom) in enumerate(axis_bins(y1, y2, output_size[0], height)):
            for q, (left, right) in enumerate(columns):
                if top < bottom and left < right:
                    window = values[image, :, top:bottom, left:right].reshape(channels, -1)
                    argmax[row, :, p, q] = pixel[top:bottom, left:right].flat[winners(window)]
    return torch.from_numpy(argmax)


def roi_pool(input, boxes, output_size, spatial_scale=1.0):
    argmax = roi_pool_argmax(input, boxes, output_size, spatial_scale)
    live, filler = sort_rows(boxes, len(input))
    image = torch.tensor([live[row][0] if row in live else 0 for row in range(len(boxes))]).long()
    channel = torch.arange(input.shape[1])
    taken = input.cpu().double().flatten(2)[image.view(-1, 1, 1, 1), channel.view(-1, 1, 1), argmax]
    return torch.where(argmax >= 0, taken, filler)
