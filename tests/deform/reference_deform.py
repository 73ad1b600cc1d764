"""Both deformable ops, in float64, for autograd to differentiate. Positions must be finite."""

import itertools

import torch


def bilinear(maps, y, x):
    """Samples [..., H, W, C] maps at [..., N] positions in pixels, as [..., N, C]."""
    height, width, channels = maps.shape[-3:]
    # One more pixel, of zeros, stands for all those outside.
    zeros = maps.new_zeros(*maps.shape[:-3], 1, channels)
    pixels = torch.cat([maps.flatten(-3, -2), zeros], -2)
    total = 0
    for below, right in itertools.product((0, 1), repeat=2):
        row, column = y.detach().floor() + below, x.detach().floor() + right
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        index = torch.where(inside, row * width + column, height * width).long()
        values = pixels.gather(-2, index[..., None].expand(*index.shape, channels))
        share = (y - row + 1 if below else row + 1 - y) * (
            x - column + 1 if right else column + 1 - x
        )
        total = total + values * share[..., None]
    return total


def in_float64(*tensors):
    return [None if tensor is None else tensor.cpu().double() for tensor in tensors]


def ms_deform_attn(
    value, spatial_shapes, sampling_locations, attention_weights, points_per_level=None
):
    """One point at a time."""
    value, locations, weights = (
        x.transpose(1, 2) for x in in_float64(value, sampling_locations, attention_weights)
    )
    shapes = torch.as_tensor(spatial_shapes).tolist()
    if points_per_level is None:
        points_per_level = [weights.shape[4]] * len(shapes)
        locations, weights = locations.flatten(3, 4), weights.flatten(3, 4)
    maps = value.split([height * width for height, width in shapes], 2)
    levels = [level for level, count in enumerate(points_per_level) for _ in range(count)]
    output = 0
    for point, level in enumerate(levels):
        height, width = shapes[level]
        x, y = locations[:, :, :, point].unbind(-1)
        samples = bilinear(
            maps[level].unflatten(2, (height, width)), y * height - 0.5, x * width - 0.5
        )
        output = output + samples * weights[:, :, :, point, None]
    return output.transpose(1, 2).flatten(2)


def deform_conv2d(input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None):
    """One tap at a time."""
    input, offset, weight, bias, mask = in_float64(input, offset, weight, bias, mask)
    stride, padding, dilation = (
        (each, each) if isinstance(each, int) else each for each in (stride, padding, dilation)
    )
    (images, channels), (out_h, out_w) = input.shape[:2], offset.shape[2:]
    _, group_channels, kernel_h, kernel_w = weight.shape
    groups, offset_groups = channels // group_channels, offset.shape[1] // (2 * kernel_h * kernel_w)
    maps = input.unflatten(1, (offset_groups, -1)).movedim(2, -1)
    offset = offset.unflatten(1, (offset_groups, kernel_h, kernel_w, 2))
    rows, columns = torch.arange(out_h), torch.arange(out_w)
    output = 0
    for i, j in itertools.product(range(kernel_h), range(kernel_w)):
        dy, dx = offset[:, :, i, j].unbind(2)
        y = rows[:, None] * stride[0] - padding[0] + i * dilation[0] + dy
        x = columns * stride[1] - padding[1] + j * dilation[1] + dx
        samples = bilinear(maps, y.flatten(2), x.flatten(2)).mT
        if mask is not None:
            factors = mask.unflatten(1, (offset_groups, kernel_h, kernel_w))[:, :, i, j]
            samples = samples * factors.flatten(2)[:, :, None]
        samples = samples.reshape(images, groups, group_channels, out_h * out_w)
        output = output + weight[:, :, i, j].unflatten(0, (groups, -1)) @ samples
    output = output.flatten(1, 2).unflatten(2, (out_h, out_w))
    return output if bias is None else output + bias[:, None, None]
