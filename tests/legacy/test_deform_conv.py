"""The five functions of deformable convolution."""

import math
from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch

from detection_ops.legacy._maskrcnn_benchmark import interface as _C
from tests.legacy.reference_deformable import deform_conv
from tests.legacy.support import assert_all_close, exact_results
from tests.support.checks import assert_equal
from tests.support.inputs import each_dtype, noise
from tests.support.processes import run_python
from tests.support.views import strided

# Positions are float32 too, so a sample up to 16 pixels out moves by 8 roundings on each axis.
ROUNDINGS = 64
UNUSED = torch.empty(0)


@dataclass(frozen=True)
class Conv:
    """Pairs are (height, width), and differ so that a swap shows."""

    kernel: tuple = (3, 2)
    stride: tuple = (2, 1)
    padding: tuple = (1, 2)
    dilation: tuple = (1, 2)
    groups: int = 2
    deformable_groups: int = 3
    images: int = 2

    def inputs(self, device="cpu", dtype=torch.float32):
        """Returns the upstream gradient, and input, offset, weight, mask and bias."""
        input, weight = (self.images, 6, 7, 6), (4, 6 // self.groups, *self.kernel)
        plain = torch.conv2d(
            *map(torch.zeros, (input, weight)), None, *self.geometry.values(), self.groups
        )
        taps, size = self.deformable_groups * math.prod(self.kernel), plain.shape[2:]
        offset, mask = (self.images, 2 * taps, *size), (self.images, taps, *size)
        upstream, *tensors = (
            noise(*shape, dtype=dtype, device=device, seed=seed)
            for seed, shape in enumerate([plain.shape, input, offset, weight, mask, (4,)])
        )
        # Bilinear sampling has no derivative on a whole pixel.
        tensors[1][(tensors[1] - tensors[1].round()).abs() < 1e-3] = 0.25
        return upstream, tensors

    @property
    def geometry(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    def settings(self, order):
        pairs = self.kernel, *self.geometry.values()
        return *(n for pair in pairs for n in pair[::order]), self.groups, self.deformable_groups

    def exact(self, upstream, *tensors):
        return exact_results(partial(deform_conv, **self.geometry), upstream, *tensors)

    def plain(self, upstream, input, offset, weight, start=0, scale=1):
        """The output and gradients, written into tensors that begin as `start`."""
        results = [strided(torch.full_like(t, start)) for t in (upstream, input, offset, weight)]
        output, d_input, d_offset, d_weight = results
        settings = self.settings(order=-1)
        _C.deform_conv_forward(input, weight, offset, output, UNUSED, UNUSED, *settings, 1)
        _C.deform_conv_backward_input(
            input, offset, upstream, d_input, d_offset, weight, UNUSED, *settings, 1
        )
        _C.deform_conv_backward_parameters(
            input, offset, upstream, d_weight, UNUSED, UNUSED, *settings, scale, 1
        )
        return results

    def modulated(self, upstream, *tensors, with_bias=True, start=0):
        input, offset, weight, mask, bias = tensors
        results = [torch.full_like(t, start) for t in (upstream, *tensors)]
        output, d_input, d_offset, d_weight, d_mask, d_bias = results
        shared = input, weight, bias, UNUSED, offset, mask
        settings = *self.settings(order=1), with_bias
        _C.modulated_deform_conv_forward(*shared, output, UNUSED, *settings)
        gradients = d_input, d_weight, d_bias, d_offset, d_mask
        _C.modulated_deform_conv_backward(*shared, UNUSED, *gradients, upstream, *settings)
        return results


CONV = Conv()
each_conv = pytest.mark.parametrize(
    "conv", [CONV, Conv((3, 3), (1, 1), (1, 1), (1, 1), 1, 1, 1)], ids=["uneven", "usual"]
)


@each_conv
@each_dtype()
def test_plain_output_and_gradients(device, dtype, conv):
    upstream, tensors = conv.inputs(device, dtype)
    tensors = [strided(t).requires_grad_() for t in tensors[:3]]
    assert_all_close(conv.plain(upstream, *tensors), conv.exact(upstream, *tensors), ROUNDINGS)


@each_conv
@each_dtype()
def test_modulated_output_and_gradients(device, dtype, conv):
    upstream, tensors = conv.inputs(device, dtype)
    assert_all_close(conv.modulated(upstream, *tensors), conv.exact(upstream, *tensors), ROUNDINGS)


@each_conv
def test_a_sample_at_minus_one_gives_its_offset_no_gradient(device, conv):
    """As in the originals, it has the slope from below, and any other whole pixel from above."""
    upstream, (input, offset, *others) = conv.inputs(device, torch.float64)
    offset.round_()
    axes = (torch.arange(-p, n + p) for n, p in zip(input.shape[2:], conv.padding, strict=True))
    padded = torch.stack(torch.meshgrid(*axes, indexing="ij"))[:, None].to(offset)
    grid = torch.nn.functional.unfold(padded, conv.kernel, conv.dilation, 0, conv.stride)
    grid = grid.transpose(0, 1).repeat(conv.deformable_groups, 1, 1).view(offset.shape[1:])
    nudged = offset + torch.where(grid + offset == -1, -1e-10, 1e-10)
    for run, rest in ((conv.plain, others[:1]), (conv.modulated, others)):
        expected = conv.exact(upstream, input, nudged, *rest)[2]
        torch.testing.assert_close(run(upstream, input, offset, *rest)[2].cpu(), expected)


def test_without_bias_its_placeholder_is_left_alone(device):
    upstream, (*tensors, _) = CONV.inputs(device)
    *actual, d_bias = CONV.modulated(upstream, *tensors, upstream.new_ones(1), with_bias=False)
    assert_all_close(actual, CONV.exact(upstream, *tensors), ROUNDINGS)
    assert d_bias.tolist() == [0]


def test_offsets_and_masks_overwrite_and_other_gradients_add(device):
    upstream, tensors = CONV.inputs(device, torch.float64)
    fresh = CONV.modulated(upstream, *tensors)
    expected = [t + adds for t, adds in zip(fresh, [0, 1, 0, 1, 0, 1], strict=True)]
    torch.testing.assert_close(CONV.modulated(upstream, *tensors, start=1), expected)
    output, d_input, d_offset, d_weight = CONV.plain(upstream, *tensors[:3])
    torch.testing.assert_close(
        CONV.plain(upstream, *tensors[:3], start=1, scale=0.5),
        [output, d_input + 1, d_offset, d_weight / 2 + 1],
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_oversized_offsets_and_masks_are_read_flat(device, layout):
    upstream, (input, offset, weight, mask, bias) = CONV.inputs(device, torch.float64)

    def oversized(maps, filler):
        large = maps.new_full((*maps.shape[:2], 9, 11), filler)
        for image, values in zip(large, maps, strict=True):
            image.view(-1)[: values.numel()] = values.flatten()
        return large.contiguous(memory_format=layout)

    exact = CONV.exact(upstream, input, offset, weight, mask, bias)
    exact[2], exact[4] = oversized(exact[2], 0), oversized(exact[4], 0)
    offset, mask = oversized(offset, math.nan), oversized(mask, math.nan)
    assert_all_close(CONV.modulated(upstream, input, offset, weight, mask, bias), exact, ROUNDINGS)


def test_autocast_features_meet_float32_weights(device):
    upstream, (input, offset, _, mask, _) = CONV.inputs(device, torch.float16)
    _, (_, _, weight, _, bias) = CONV.inputs(device)
    tensors = input, offset, weight, mask, bias
    with torch.autocast(device, torch.float16):
        actual = CONV.modulated(upstream, *tensors)
    assert_all_close(actual, CONV.exact(upstream, *tensors), ROUNDINGS)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_a_wild_offset_samples_nothing_and_shows_unless_it_is_finite(device, value):
    upstream, (input, offset, weight, *_) = CONV.inputs(device)
    input = input[..., :5]  # an odd width takes an overflowed index far from the map
    upstream, offset = upstream[..., :-1], offset[..., :-1]
    offset[0, ::2, 1, 2] = 1000
    output, _, d_offset, d_weight = expected = CONV.plain(upstream, input, offset, weight)
    assert not output[0, :, 1, 2].any()
    if not math.isfinite(value):
        output[0, :, 1, 2] = d_offset[0, :, 1, 2] = d_weight[:] = math.nan
    offset[0, ::2, 1, 2] = value
    torch.testing.assert_close(
        CONV.plain(upstream, input, offset, weight), expected, equal_nan=True
    )


def test_no_images(device):
    conv = replace(CONV, images=0)
    upstream, tensors = conv.inputs(device)
    zeros = [torch.zeros_like(t) for t in (upstream, *tensors)]
    assert_equal(conv.modulated(upstream, *tensors), zeros)


def test_bad_input_is_named():
    upstream, (input, offset, weight, mask, bias) = CONV.inputs()
    with pytest.raises(ValueError, match=r"offset must be at least as large as the output"):
        CONV.modulated(upstream, input, offset[..., 1:], weight, mask, bias)
    with pytest.raises(ValueError, match=r"mask must be of shape \[2, 18, \*, \*\]"):
        CONV.modulated(upstream, input, offset, weight, mask[:, 1:], bias)
    with pytest.raises(ValueError, match=r"offset must be of shape \[2, 36, 4, 8\]"):
        CONV.plain(upstream, input, offset.repeat(1, 1, 2, 1), weight)
    with pytest.raises(ValueError, match=r"output must be of shape \[2, 4, 4, 8\]"):
        CONV.plain(upstream[:1], input, offset, weight)
    with pytest.raises(ValueError, match=r"weight must be of shape \[\*, 3, 3, 2\]"):
        CONV.plain(upstream, input, offset, weight.mT)
    with pytest.raises(ValueError, match="stride_w must be at least 1, got 0"):
        replace(CONV, stride=(1, 0)).plain(upstream, input, offset, weight)
    with pytest.raises(ValueError, match="deformable_groups must be a divisor of the 6 channels"):
        replace(CONV, deformable_groups=4).plain(upstream, input, offset, weight)
    with pytest.raises(TypeError, match="expected 11 numbers after the tensors, got 1"):
        _C.deform_conv_forward(input, weight, offset, upstream, UNUSED, UNUSED, 3)


def test_it_needs_no_torchvision():
    script = """
import sys
sys.modules["torchvision"] = None
from tests.legacy.test_deform_conv import CONV, test_modulated_output_and_gradients, torch
test_modulated_output_and_gradients("cpu", torch.float32, CONV)
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
