"""The ROI ops on both sides of every size at which the kernels change method."""

import math

import pytest
import torch

from tests.support.checks import assert_same_bits, assert_within
from tests.support.inputs import (
    NCHW,
    NHWC,
    each_dtype,
    each_layout,
    floats,
    noise,
    split_by_image,
)
from tests.support.operators import each_align_op, each_roi_op, each_upright_roi_op
from tests.support.variants import expecting, forcing, recording


def check_both_layouts(op, tensors):
    """Check NCHW against the reference, then channels-last against NCHW."""
    results = op.check(tensors)
    *maps, rois = tensors
    maps = [feature.contiguous(memory_format=NHWC) for feature in maps]
    grad = op.upstream(tensors).contiguous(memory_format=NHWC)
    assert_same_bits(op.results([*maps, rois], grad), results)
    with torch.no_grad():
        assert_same_bits([op(*tensors), op(*maps, rois)], [results[0]] * 2)


@each_roi_op
@each_dtype()
@pytest.mark.parametrize("channels", [1, 3, 8, 33, 45, 64, 130])
def test_channel_blocks(device, op, channels, dtype):
    # The CPU takes 32, 8, 4, 3 or 1 channels at once. CUDA takes 8 from NCHW, or 16 adjacent bytes.
    check_both_layouts(op, op.inputs(device, dtype, channels=channels, count=12))


@each_roi_op
@each_layout()
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
def test_a_channel_does_not_depend_on_its_neighbours(device, op, dtype, layout):
    *maps, rois = tensors = op.inputs(device, dtype, layout, channels=64)
    grad = op.upstream(tensors)
    whole = op.results(tensors, grad)
    for part in (slice(0, 1), slice(3, 12), slice(8, 48)):
        results = op.check([*(feature[:, part] for feature in maps), rois], grad[:, part])
        # On CUDA, the channel count picks the backward kernel, and so the order of the sums.
        same = 1 if device == "cuda" else len(whole)
        assert_same_bits(results[:same], [result[:, part] for result in whole[:same]])


@each_roi_op
@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize(
    "size", [(1, 1), (7, 7), (14, 14), (16, 17), (28, 28), (8, 32), (70, 50)], ids=str
)
def test_bin_tiles(device, op, size, channels):
    op = op.but(size=size)
    check_both_layouts(op, op.inputs(device, channels=channels, count=6))


@each_upright_roi_op
@each_dtype()
@pytest.mark.parametrize("channels", [8, 45, 136])
def test_staged_maps(device, op, channels, dtype):
    # From 2^23 outputs on, CUDA transposes NCHW maps first. The CPU copies them when that pays.
    op = op.but(size=(8, 8))
    tensors = op.inputs(device, dtype, channels=channels, count=12)
    repeats = 2 ** (23 if device == "cuda" else 18) // (12 * channels * 64) + 1
    few = op.check(tensors)[0]
    variants = {"cuda.roi.transpose_features": True, "cpu.roi.forward_staging": dtype.itemsize > 2}
    with expecting(device, variants):
        many = op(*tensors[:-1], tensors[-1].repeat(repeats, 1))
    assert_same_bits(many, few.repeat(repeats, 1, 1, 1))


@each_upright_roi_op
@each_dtype(dtypes=[torch.float16, torch.float32])
def test_staged_maps_that_the_rois_barely_cover(device, op, dtype):
    # The CPU stages only what the ROIs reach, so a missed border would be read uninitialised.
    op = op.but(size=(16, 16))
    *maps, rois = op.inputs(device, dtype, images=3, channels=64, shape=(70, 150), count=20)
    rois[:, 0] = rois[:, 0].clamp(min=1)
    rois[:, 3:] = rois[:, 1:3] + (rois[:, 3:] - rois[:, 1:3]) / 8
    check_both_layouts(op, [*maps, rois])


@pytest.mark.cuda
@each_roi_op
@pytest.mark.parametrize("size", [(7, 7), (14, 14), (39, 41)], ids=str)
def test_transposed_maps_for_each_size_of_output_tile(op, size):
    op = op.but(size=size)
    tensors = op.inputs("cuda", channels=44, count=8)
    few = op.check(tensors)[0]
    repeats = 2**23 // few.numel() + 1
    variants = {"cuda.roi.transpose_features": True}
    with forcing(variants), expecting("cuda", variants):
        many = op(*tensors[:-1], tensors[-1].repeat(repeats, 1))
    assert_same_bits(many, few.repeat(repeats, 1, 1, 1))


@each_upright_roi_op
@each_dtype(dtypes=[torch.float16, torch.float32])
@pytest.mark.parametrize(("size", "count"), [((2, 3), 520), ((7, 7), 41), ((20, 17), 48)], ids=str)
def test_many_tiles_of_which_some_are_crowded_and_some_empty(device, op, size, count, dtype):
    # With over 256 ROIs or 2,048 bins, CUDA's backward pass orders its tiles.
    op = op.but(size=size)
    *maps, rois = op.inputs(device, dtype, channels=132, shape=(85, 100), count=count)
    rois[8:, 1:] = rois[8:, 1:] / 16 + 40
    tensors = [*maps, rois]
    grad = op.upstream(tensors).contiguous(memory_format=NHWC)
    grad[0, :2, 0, 0] = floats([math.inf, math.nan])
    with expecting(device, {"cuda.roi.work_list": count * math.prod(size) > 2048}):
        whole = op.results([*(x.contiguous(memory_format=NHWC) for x in maps), rois], grad)
    assert_same_bits(op.results(tensors, grad), whole)
    # The other channels' gradient is finite.
    rest = [*(feature[:, 2:] for feature in maps), rois]
    for result, exact, allowance in zip(whole, *op.expected(rest, grad[:, 2:]), strict=True):
        assert_within(result[:, 2:], exact, allowance)


@each_align_op
@pytest.mark.parametrize("sampling_ratio", [1, 2, 3, -1])
def test_bins_of_every_count_of_taps(device, op, sampling_ratio):
    # CUDA has a loop for each of two to four taps, and lists the columns of an ROI that skips some.
    op = op.but(size=(4, 4), sampling_ratio=sampling_ratio)
    *maps, _ = op.inputs(device, images=1, channels=8, shape=(40, 40))
    sides = torch.cartesian_prod(*[floats([0.5, 3, 8, 13, 16, 23, 30, 50, 76, 120])] * 2)
    corners = floats([0, 2.0, 0.7]).expand(len(sides), 3)
    check_both_layouts(op, [*maps, torch.cat([corners, corners[:, 1:] + sides], 1).to(device)])


@each_upright_roi_op
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
def test_output_bound_calls(device, op, dtype):
    # From 16 MiB of output for one map, the CPU stages all its channels at once.
    op = op.but(size=(16, 16))
    *maps, rois = op.inputs(device, dtype, channels=77, count=6)
    few = op.check([*maps, rois])[0]
    repeats = 2**24 // few[0].nbytes + 1
    with expecting(device, {"cpu.roi.staged_map": True}):
        many = op(*maps, rois.repeat(repeats, 1))
    assert_same_bits(many, few.repeat(repeats, 1, 1, 1))


@each_upright_roi_op
@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [3, 45])
def test_gradients_of_maps_with_few_rois(device, op, channels, dtype):
    # The CPU adds these in place. More ROIs, even with no gradient, make it stage deep ones.
    op = op.but(size=(2, 3))
    tensors = op.inputs(device, dtype, images=3, channels=channels, shape=(70, 150), count=5)
    check_both_layouts(op, tensors)
    if device == "cuda":
        return
    *maps, rois = tensors
    grad = op.upstream(tensors)
    padded = torch.cat([grad, torch.zeros_like(grad).repeat(900, 1, 1, 1)])
    with expecting(device, {"cpu.roi.backward_staging": channels >= 8}):
        staged = op.results([*maps, rois.repeat(901, 1)], padded)
    in_place = {"cpu.roi.backward_staging": False}
    with forcing(in_place), expecting(device, in_place):
        assert_same_bits(staged[1:], op.results(tensors, grad)[1:])


@each_roi_op
@pytest.mark.parametrize("channels", [8, 200])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (7, 9), (8, 8), (32, 33)], ids=str)
def test_pixel_tiles(device, op, shape, channels):
    # CUDA's backward pass owns from 2 x 16 to 32 x 32 pixels at a time, by the channels.
    check_both_layouts(op, op.inputs(device, channels=channels, shape=shape, count=12))


@each_upright_roi_op
@pytest.mark.parametrize("channels", [1, 40])
@pytest.mark.parametrize("shape", [(3, 9000), (9000, 3)], ids=str)
def test_long_maps(device, op, shape, channels):
    # Adaptive sampling on these has more taps than CUDA's shared memory holds.
    op = op if op.name == "roi_pool" else op.but(sampling_ratio=-1)
    *maps, rois = op.inputs(device, images=1, channels=channels, shape=shape, count=4)
    rois[0] = floats([0, 0, 0, 2 * shape[1], 2 * shape[0]])
    check_both_layouts(op, [*maps, rois])


@each_align_op
@pytest.mark.parametrize("sampling_ratio", [-1, 2**24])
def test_the_gradient_of_one_very_long_bin(device, op, sampling_ratio):
    # Were each of CUDA's tiles to walk the whole bin, this would take minutes.
    length = 2**21
    maps = torch.zeros(1, 1, 1, length, device=device, requires_grad=True)
    box = floats([[0, 0, 0, length, 1]], device)
    op = op.but(size=(1, 1), scales=(1.0,), sampling_ratio=sampling_ratio, aligned=True)
    (gradient,) = torch.autograd.grad(op(maps, box), maps, maps.new_full([1, 1, 1, 1], length))
    torch.testing.assert_close(gradient, torch.ones_like(maps))


@each_upright_roi_op
def test_few_rois_on_a_map_too_large_for_shared_memory(device, op):
    op = (
        op.but(size=(30, 30)) if op.name == "roi_pool" else op.but(size=(30, 30), sampling_ratio=-1)
    )
    with expecting(device, {"cuda.roi.nchw_spill": True}):
        op.check(op.inputs(device, images=1, channels=9, shape=(12, 6200), count=2))


@each_upright_roi_op
@pytest.mark.parametrize("size", [(1, 5000), (5000, 1)], ids=str)
def test_long_outputs(device, op, size):
    op = op.but(size=size)
    check_both_layouts(op, op.inputs(device, channels=8, shape=(9, 12), count=2))


@each_align_op
def test_the_longest_output(device, op):
    op = op.but(size=(1, 32768))
    op.check(op.inputs(device, channels=1, count=2))


@each_roi_op
@pytest.mark.parametrize("count", [1023, 1024, 1025, 2100])
def test_many_rois_in_no_order(device, op, count):
    # CUDA's backward pass scans 1,024 ROIs at a time.
    op = op.but(size=(2, 2))
    check_both_layouts(op, op.inputs(device, images=3, channels=4, shape=(12, 19), count=count))


@each_upright_roi_op
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
def test_many_rois_on_one_pixel(device, op, dtype):
    op = op.but(size=(2, 2))
    *maps, _ = op.inputs(device, dtype, channels=8)
    jitter = noise(1100, 5, device=device) * floats([0, 0.2, 0.2, 0.2, 0.2], device)
    check_both_layouts(op, [*maps, floats([1, 15, 15, 17, 17], device) + jitter])


@each_upright_roi_op
@each_dtype(dtypes=[torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(("channels", "count"), [(3, 2200), (40, 300), (40, 1100)])
def test_crowds_that_are_split_among_blocks(device, op, channels, count, dtype):
    # On CUDA. The largest crowds want more blocks than there is memory for.
    op = op.but(size=(4, 3))
    *maps, rois = op.inputs(device, dtype, channels=channels, shape=(40, 48), count=count)
    rois[8:, 1:] = rois[8:, 1:] / 8 + 10
    with expecting(device, {"cuda.roi.splits": True}):
        check_both_layouts(op, [*maps, rois])


@each_upright_roi_op
@each_dtype()
@pytest.mark.parametrize(
    ("size", "channels"), [((1, 4), 1), ((7, 7), 1), ((5, 9), 5), ((1, 255), 1)], ids=str
)
def test_thousands_of_small_outputs(device, op, size, channels, dtype):
    # From 2,048 ROIs, a CUDA block takes several, each with under 256 outputs.
    op = op.but(size=size)
    *maps, rois = op.inputs(device, dtype, channels=channels, count=13)
    few = op.check([*maps, rois])[0]
    rois[1, 0], few[1] = -1, 0
    rois[2, 1], few[2] = math.nan, math.nan
    for layout in (NCHW, NHWC):
        # ROIAlign's table for 255 columns is too large for several to share a block.
        with expecting(device, {"cuda.roi.small_output": op.selects or size != (1, 255)}):
            many = op(*(x.contiguous(memory_format=layout) for x in maps), rois.repeat(159, 1))
        assert_same_bits(many, few.repeat(159, 1, 1, 1))


@pytest.mark.cuda
@each_upright_roi_op
@each_dtype(dtypes=[torch.bfloat16, torch.float64])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_crowded_map_of_few_channels(op, channels, dtype):
    op = op.but(size=(17, 16))
    *maps, rois = op.inputs("cuda", dtype, channels=channels, count=13)
    few = op.check([*maps, rois])[0]
    repeats = 2**23 // few.numel() + 1
    for layout in (NCHW, NHWC):
        with recording() as ran:
            many = op(*(x.clone(memory_format=layout) for x in maps), rois.repeat(repeats, 1))
        assert ran & {"cuda.roi.nhwc", "cuda.roi.transpose_features"}
        assert_same_bits(many, few.repeat(repeats, 1, 1, 1))


@each_upright_roi_op
@each_dtype(dtypes=[torch.float16, torch.float64])
def test_thousands_of_small_outputs_from_a_large_map(device, op, dtype):
    # A CUDA thread then works without tables, and its warp helps with a large bin of ROIPool's.
    op = op if op.selects else op.but(sampling_ratio=-1)
    *maps, rois = op.inputs(device, dtype, channels=2, shape=(60, 900), count=40)
    if op.selects:
        maps = [maps[0].round().where(maps[0] < 3.5, math.nan)]  # ties
    rois[20:, 3:] = rois[20:, 1:3] + 9
    rois[1, 0], rois[2, 1] = -1, math.nan
    grad = op.upstream([*maps, rois]).round()  # whose sums of maxima are exact
    few = op.results([*maps, rois], grad)
    direct = {"cuda.roi.small_output": False, "cuda.roi.direct": True}
    with forcing(direct if device == "cuda" else {}), expecting(device, direct):
        many = op.results(
            [*maps, rois.repeat(53, 1)], torch.cat([grad, grad.repeat(52, 1, 1, 1) * 0])
        )
    assert_same_bits(many[0], few[0].repeat(53, 1, 1, 1))
    if op.selects:
        assert_same_bits(many[1], few[1])


@each_roi_op
@pytest.mark.parametrize("images", [1, 32, 33, 70])
def test_long_lists_of_boxes(device, op, images):
    # One CUDA launch takes 32 tensors of boxes. With over 256 ROIs, the launches merge their costs.
    *maps, rois = op.inputs(device, images=images, channels=2, count=8 * images)
    boxes, rois = split_by_image(rois, images)
    assert_same_bits(op.results([*maps, boxes]), op.check([*maps, rois]))
