"""The CPU kernels' bits depend on neither the threads, the SIMD path nor the variant."""

import itertools

import pytest
import torch

import detection_ops as ops
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_dtype, noise
from tests.support.modes import deterministic, simd_path, threads
from tests.support.variants import expecting, forcing

PATHS = ops._C._simd_paths()
STAGED_VALUES = "cpu.ms_deform_attn.staged_values"
STAGED_SUMS = "cpu.ms_deform_attn.staged_sums"
BINNED_SCATTER = "cpu.deform.binned_scatter"
LEVELS = [(13, 17), (5, 1), (3, 4)]
LENGTH = sum(height * width for height, width in LEVELS)


def results(op, tensors):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    with deterministic():
        output = op(*leaves)
        grad = noise(*output.shape, dtype=output.dtype, seed=9)
        return [output.detach(), *torch.autograd.grad(output, leaves, grad)]


def attend(value, locations, weights):
    return ops.ms_deform_attn(value, LEVELS, locations, weights)


def attention_inputs(dtype=torch.float32, *, heads, channels, queries, points=2):
    wide = torch.promote_types(dtype, torch.float32)
    shape = (1, queries, heads, len(LEVELS), points)
    locations = 0.5 + 0.4 * noise(*shape, 2, dtype=wide, seed=1)
    locations.view(-1)[5] = torch.nan
    return (
        noise(1, LENGTH, heads, channels, dtype=dtype),
        locations,
        noise(*shape, dtype=wide, seed=2),
    )


def convolve(maps, offset, weight, mask):
    return ops.deform_conv2d(maps, offset, weight, padding=1, mask=mask)


def convolution_inputs(channels, groups, offset_groups, size=(19, 23)):
    shapes = [
        (1, channels, *size),
        (1, 18 * offset_groups, *size),
        (groups, channels // groups, 3, 3),
        (1, 9 * offset_groups, *size),
    ]
    return [noise(*shape, seed=i) for i, shape in enumerate(shapes)]


@each_dtype()
@pytest.mark.parametrize(
    ("heads", "channels", "queries", "points"),
    [(3, 32, 90, 4), (1, 1, 3000, 2), (2, 63, 300, 1), (2, 5, 3, 100)],
    ids=["usual", "one-channel", "every-pack", "queries-span-tiles"],
)
def test_attention(dtype, heads, channels, queries, points):
    tensors = attention_inputs(
        dtype, heads=heads, channels=channels, queries=queries, points=points
    )
    with threads(1), simd_path("portable"):
        expected = results(attend, tensors)
    names = [STAGED_VALUES, BINNED_SCATTER, *[STAGED_SUMS] * (dtype.itemsize > 2)]
    for flags in itertools.product([False, True], repeat=len(names)):
        choices = dict(zip(names, flags, strict=True))
        with threads(3), forcing(choices), expecting("cpu", choices):
            assert_same_bits(results(attend, tensors), expected)
    for path, staged in itertools.product(PATHS, [False, True]):
        with simd_path(path), forcing({STAGED_VALUES: staged}):
            assert_same_bits(results(attend, tensors), expected)


@pytest.mark.parametrize(
    ("channels", "groups", "offset_groups"),
    [(40, 1, 1), (12, 12, 1), (60, 10, 4), (6, 2, 6)],
    ids=["plain", "depthwise", "groups-cut-across", "one-channel"],
)
def test_convolution(channels, groups, offset_groups):
    tensors = convolution_inputs(channels, groups, offset_groups)
    # PyTorch's matrix products may depend on the threads. tests/native varies those.
    with threads(3):
        with simd_path("portable"), forcing({BINNED_SCATTER: False}):
            expected = results(convolve, tensors)
        for path, binned in itertools.product(PATHS, [False, True]):
            choices = {BINNED_SCATTER: binned}
            with simd_path(path), forcing(choices), expecting("cpu", choices):
                assert_same_bits(results(convolve, tensors), expected)


@pytest.mark.parametrize(("count", "binned"), [(1, False), (4, True)])
def test_threads_share_the_gradient_of_one_head_or_offset_group(count, binned):
    with threads(count):
        with expecting("cpu", {BINNED_SCATTER: binned}):
            results(attend, attention_inputs(heads=1, channels=32, queries=2000))
        with expecting("cpu", {BINNED_SCATTER: binned}):
            results(convolve, convolution_inputs(32, 1, 1, size=(30, 40)))


@pytest.mark.parametrize(("queries", "staged"), [(2, False), (LENGTH, True)])
def test_values_are_staged_only_if_they_are_sampled_often(queries, staged):
    with expecting("cpu", {STAGED_VALUES: staged, STAGED_SUMS: staged}):
        results(attend, attention_inputs(heads=2, channels=8, queries=queries))


@each_dtype(dtypes=[torch.float16, torch.bfloat16])
def test_every_half_value_is_read_exactly(dtype):
    value = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 1, 1, -1)
    centre, one = torch.full((1, 1, 1, 1, 1, 2), 0.5), torch.ones(1, 1, 1, 1, 1)
    for path in PATHS:
        with simd_path(path), forcing({STAGED_VALUES: False}):
            assert_equal(ops.ms_deform_attn(value, [(1, 1)], centre, one), value[0])
