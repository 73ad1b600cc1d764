"""mmcv's functions that only move values, in PyTorch's indexing."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from detection_ops.legacy._checks import Checks


@torch.no_grad()
def masked_im2col_forward(
    im: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    col: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
) -> None:
    """For guided anchoring's masked convolution: a column for the window of each listed pixel."""
    checks = Checks("masked_im2col_forward")
    checks.floats("im", im, (1, None, None, None))
    checks.floats("col", col, (im.shape[1] * kernel_h * kernel_w, len(mask_h_idx)))
    padded = pad(im[0], (pad_w, pad_w, pad_h, pad_h))
    windows = padded.unfold(1, kernel_h, 1).unfold(2, kernel_w, 1)
    col.copy_(windows[:, mask_h_idx, mask_w_idx].movedim(1, -1).flatten(0, 2))


@torch.no_grad()
def masked_col2im_forward(
    col: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    im: Tensor,
    height: int,
    width: int,
    channels: int,
) -> None:
    checks = Checks("masked_col2im_forward")
    checks.floats("col", col, (channels, len(mask_h_idx)))
    checks.floats("im", im, (1, channels, height, width))
    im[0][:, mask_h_idx, mask_w_idx] = col.to(im.dtype)


@torch.no_grad()
def active_rotated_filter_forward(input: Tensor, indices: Tensor, output: Tensor) -> None:
    """For S2ANet's oriented convolution: each filter, permuted once for each rotation."""
    places = _places(Checks("active_rotated_filter_forward"), indices, input=input, output=output)
    output.view(places.shape).scatter_(3, places, input.flatten(2)[:, None].expand_as(places))


@torch.no_grad()
def active_rotated_filter_backward(grad_out: Tensor, indices: Tensor, grad_in: Tensor) -> None:
    checks = Checks("active_rotated_filter_backward")
    places = _places(checks, indices, grad_in=grad_in, grad_out=grad_out)
    grad_in.copy_(grad_out.reshape(places.shape).gather(3, places).sum(1).view(grad_in.shape))


def _places(checks: Checks, indices: Tensor, **tensors: Tensor) -> Tensor:
    """[filters, rotations, channels, entries]: where each entry goes. `indices` count from 1.

    `tensors` are the filters and then the rotated ones, or their gradients.
    """
    (name, filters), (rotated_name, rotated) = tensors.items()
    checks.floats(name, filters, (None,) * 5)
    count, channels, orientations, *size = filters.shape
    checks.tensor("indices", indices, (orientations, *size, None))
    rotations = indices.shape[3]
    checks.floats(rotated_name, rotated, (count * rotations, channels * orientations, *size))
    return (indices.flatten(0, 2).T.long() - 1)[:, None].expand(count, -1, channels, -1)
