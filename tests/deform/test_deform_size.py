"""Counts past a CUDA grid's 65,535, and offsets past 32 bits."""

import pytest
import torch

from tests.contract.test_size import MANY, room  # noqa: F401 (a fixture)
from tests.deform.descriptor_attention import ATTENTION
from tests.deform.descriptor_convolution import CONVOLUTION
from tests.support.inputs import NHWC


@pytest.mark.parametrize("axis", ["images", "count", "heads"])
def test_attention_with_a_long_axis(device, axis):
    op = ATTENTION.but(spatial_shapes=[(2, 3)])
    sizes = {"images": 1, "count": 1, "heads": 1, "channels": 2, "points": 2} | {axis: MANY}
    op.check(op.inputs(device, **sizes))


def test_a_convolution_of_many_images(device):
    sizes = {"channels": 2, "filters": 2, "kernel": (1, 1), "shape": (1, 2)}
    CONVOLUTION.check(CONVOLUTION.inputs(device, count=MANY, **sizes))


def spread_out(tensor, axis):
    """The last index of `axis` lies over 2^31 elements in. The gaps are never touched."""
    strides = list(tensor.stride())
    strides[axis] = 2**12 * (2**19 // (tensor.shape[axis] - 1) + 1)
    storage = tensor.new_empty((tensor.shape[axis] - 1) * strides[axis] + tensor.numel())
    return storage.as_strided(tensor.shape, strides).copy_(tensor)


@pytest.mark.large
@pytest.mark.usefixtures("room")
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_value_past_32_bits(device, axis):
    value, *points = ATTENTION.inputs(device, torch.float16)
    ATTENTION.check([spread_out(value, axis), *points])


@pytest.mark.large
@pytest.mark.usefixtures("room")
@pytest.mark.parametrize("place", [0, 1, 4], ids=["input", "offset", "mask"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_maps_past_32_bits(device, place, axis):
    tensors = CONVOLUTION.inputs(device, torch.float16, NHWC)
    tensors[place] = spread_out(tensors[place], axis)
    CONVOLUTION.check(tensors)
