"""Deformable convolution and pooling, in float64 on the CPU, for autograd to differentiate."""

import itertools
import math

import torch
from torch.nn.functional import grid_sample


def deform_conv(input, offset, weight, mask=None, bias=None, *, stride, padding, dilation):
    """One kernel tap of one input channel at a time. The groups follow from the shapes."""
    images, channels, height, width = input.shape
    filters, per_group, kernel_h, kernel_w = weight.shape
    out_h, out_w = offset.shape[2:]
    offset = offset.reshape(images, -1, kernel_h, kernel_w, 2, out_h, out_w)
    filter_group = torch.arange(filters) // (filters * per_group // channels)
    output = 0 if bias is None else bias.view(-1, 1, 1)
    for c, i, j in itertools.product(range(channels), range(kernel_h), range(kernel_w)):
        field = c * offset.shape[1] // channels
        dy, dx = offset[:, field, i, j].unbind(1)
        y = torch.arange(out_h)[:, None] * stride[0] - padding[0] + i * dilation[0] + dy
        x = torch.arange(out_w) * stride[1] - padding[1] + j * dilation[1] + dx
        grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
        sample = grid_sample(input[:, c, None], grid, align_corners=False)
        if mask is not None:
            sample = sample * mask[:, (field * kernel_h + i) * kernel_w + j, None]
        tap = weight[:, c % per_group, i, j] * (filter_group == c // per_group)
        output = output + sample * tap.view(-1, 1, 1)
    return output


def deform_psroi_pool(input, rois, trans, scale, output_dim, groups, size, parts, samples, std):
    """One sample at a time. Returns each bin's mean and count. `trans` may be None."""
    height, width = input.shape[2:]
    means, counts = [], []
    for k, c, row, column in itertools.product(*map(range, (len(rois), output_dim, size, size))):
        image, *corners = rois[k].tolist()
        x1, y1, x2, y2 = (math.copysign(math.floor(abs(v) + 0.5), v) for v in corners)
        w, h = max((x2 + 1 - x1) * scale, 0.1), max((y2 + 1 - y1) * scale, 0.1)
        dx = dy = input.new_zeros(())
        if trans is not None:
            first = 2 * (c * (trans.shape[1] // 2) // output_dim)
            dx, dy = trans[k, first : first + 2, row * parts // size, column * parts // size] * std
        channel = (c * groups + row * groups // size) * groups + column * groups // size
        values = []
        for i, j in itertools.product(range(samples), repeat=2):
            y = y1 * scale - 0.5 + h * (dy + (row + i / samples) / size)
            x = x1 * scale - 0.5 + w * (dx + (column + j / samples) / size)
            if -0.5 <= y <= height - 0.5 and -0.5 <= x <= width - 0.5:
                values.append(tent(y, height) @ input[int(image), channel] @ tent(x, width))
        means.append(sum(values) / len(values) if values else input.new_zeros(()))
        counts.append(len(values))
    shape = (len(rois), output_dim, size, size)
    return torch.stack(means).view(shape), torch.tensor(counts).view(shape)


def tent(position, extent):
    """Every pixel's bilinear weight along one axis."""
    return (1 - (position.clamp(0, extent - 1) - torch.arange(extent)).abs()).relu()
