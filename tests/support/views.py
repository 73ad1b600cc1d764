"""The same values in awkward memory. Gaps hold poison, so a stray read spoils the result."""

import math

import torch


def poison(shape, like):
    return like.new_full(shape, math.nan if like.is_floating_point() else 99)


def strided(tensor):
    """Every other element along every dimension."""
    storage = poison([2 * size + 1 for size in tensor.shape], tensor)
    return storage[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)


def cropped(tensor):
    """Strides in the tensor's own order, with a gap at both ends of every dimension."""
    storage = poison([size + 2 for size in tensor.shape], tensor)
    if tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last):
        storage = storage.contiguous(memory_format=torch.channels_last)
    return storage[(slice(1, -1),) * tensor.dim()].copy_(tensor)


def transposed(tensor):
    """The first dimension moves fastest."""
    backwards = tuple(reversed(range(tensor.dim())))
    return tensor.permute(backwards).contiguous().permute(backwards)


def misaligned(tensor):
    """Dense, but one element past a 16-byte boundary."""
    storage = poison([tensor.numel() + 2], tensor)
    return storage.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)


VIEWS = (strided, cropped, transposed, misaligned)
