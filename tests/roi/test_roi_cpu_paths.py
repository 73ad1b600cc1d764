"""The ways in which the CPU's ROI kernels order and share out their work give the same bits."""

import math

import pytest
import torch

from detection_ops import _C, roi_pool
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support.checks import assert_same_bits
from tests.support.descriptors import registered
from tests.support.inputs import NHWC, each_dtype, each_layout, floats, noise, random_groups, seeded
from tests.support.modes import deterministic, flushing_denormals, simd_path, threads
from tests.support.operators import each_align_op, each_roi_op, each_upright_roi_op
from tests.support.variants import expecting, forcing


def scattered_rois(count, shape, tallest):
    """Return ROIs in no order on image 0, in a map's pixels. Some are flipped or off the map."""
    g = seeded(0)
    corners = (torch.rand(count, 2, generator=g) * 1.2 - 0.1) * floats(shape[::-1])
    sides = (torch.rand(count, 2, generator=g) * 1.1 - 0.1) * floats([40, tallest])
    return torch.cat([torch.zeros(count, 1), corners, corners + sides], 1)


def one_at_a_time(op, maps, rois):
    return torch.cat([op(*maps, roi[None]) for roi in rois])


@each_upright_roi_op
@each_layout()
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
@pytest.mark.parametrize("tallest", [6, 30, 400])
@pytest.mark.parametrize("shape", [(331, 70), (21, 2100)], ids=str)
def test_rois_sorted_by_row(op, shape, tallest, dtype, layout):
    # From 2 MiB in a block of 32 channels, its copy holds only as many rows as the tallest ROI.
    *maps, _ = op.inputs("cpu", dtype, layout, images=1, channels=72, shape=shape)
    rois = scattered_rois(120, shape, tallest) / op.scales[0]
    rois[5, 0] = -1
    rois[6, 2] = math.nan
    in_place = layout == NHWC and dtype == torch.float32
    variants = {"cpu.roi.row_sort": True}
    if in_place or tallest == 6:
        variants["cpu.roi.ring_buffer"] = not in_place
    with threads(2), deterministic():
        with forcing({"cpu.roi.forward_staging": True}), expecting("cpu", variants):
            together = op(*maps, rois)
        assert_same_bits(together, one_at_a_time(op, maps, rois))


@each_upright_roi_op
@each_dtype(dtypes=[torch.float16, torch.float32])
def test_a_ring_buffer_of_rows_that_are_not_contiguous(op, dtype):
    *maps, _ = op.inputs("cpu", dtype, images=1, channels=64, shape=(300, 90))
    maps = [feature[..., 3:-4] for feature in maps]
    staged = forcing({"cpu.roi.forward_staging": True})
    with threads(2), staged, expecting("cpu", {"cpu.roi.ring_buffer": True}):
        op.check([*maps, scattered_rois(60, (300, 83), 20) / op.scales[0]])


def test_the_row_sort_costs_nothing_for_rows_that_no_roi_reads():
    op = ROI_ALIGN.but(size=(2, 2), scales=(1.0,))
    pixel = noise(1, 8, 1, 1)
    rois = floats([[0, 1, 2**29, 9, 2**29 + 128], [0, 1, 1, 9, 9]])
    pooled = op(pixel.expand(1, 8, 2**30, 4096), rois)
    torch.testing.assert_close(pooled, pixel.expand(2, 8, 2, 2))


@each_align_op
@pytest.mark.parametrize("sampling_ratio", [2, -1])
def test_taps_that_blocks_of_channels_share(op, sampling_ratio):
    # Many NCHW channels share one table of taps, filled by several tasks. A few channels do not.
    op = op.but(size=(7, 7), sampling_ratio=sampling_ratio)
    *maps, rois = tensors = op.inputs("cpu", channels=200, count=150)
    rois[70, 0] = -1
    rois[71, 3] = math.inf
    grad = op.upstream(tensors)
    with expecting("cpu", {"cpu.roi_align.shared_taps": False}):
        few = op.results([*(feature[:, -9:] for feature in maps), rois], grad[:, -9:])
    with expecting("cpu", {"cpu.roi_align.shared_taps": True}):
        many = op.results(tensors, grad)
    assert_same_bits([result[:, -9:] for result in many], few)


@each_align_op
@pytest.mark.parametrize("channels", [8, 32, 100, 1100])
def test_line_buffers(op, channels):
    # From all rows of bins at once down to one, and then too long a line to keep.
    op = op.but(size=(9, 5), sampling_ratio=-1)
    *maps, _ = op.inputs("cpu", layout=NHWC, images=1, channels=channels, shape=(12, 80))
    rois = floats([[0, 0.3, 0.6, width, 11] for width in (1, 4, 13, 30, 79)])
    with expecting("cpu", {"cpu.roi_align.separable_nhwc": True}):
        op.check([*maps, rois / op.scales[0]])


@each_roi_op
@each_dtype(dtypes=[torch.float32, torch.float64])
def test_channels_last_gradients_taken_whole_or_by_blocks(op, dtype):
    # One thread takes each map whole. Many share its channels, as they do for NCHW.
    *maps, rois = tensors = op.inputs("cpu", dtype, channels=77, count=60)
    grad = op.upstream(tensors)
    expected = op.check(tensors, grad)
    maps = [feature.contiguous(memory_format=NHWC) for feature in maps]
    for count in (1, 2, 16):
        variants = {} if count == 2 else {"cpu.roi.all_channels": count == 1}
        forced = forcing(variants if count == 16 else {})  # a level with few ROIs is taken whole
        with threads(count), deterministic(), forced, expecting("cpu", variants):
            results = op.results([*maps, rois], grad.contiguous(memory_format=NHWC))
        assert_same_bits(results, expected)


def scattered_in_order(grad, argmax, shape):
    """Return one map's gradient, with each ROI's bins added in turn to the pixels named."""
    area = math.prod(shape)
    pixels = argmax.long().where((argmax >= 0) & (argmax < area), area)
    sums = grad.new_zeros(grad.shape[1], area + 1)
    by_bin = [x.transpose(0, 1).flatten(1).split(1, 1) for x in (pixels, grad)]
    for pixel, value in zip(*by_bin, strict=True):
        sums.scatter_add_(1, pixel, value)
    return sums[:, :area].reshape(1, -1, *shape)


@each_layout()
@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [8, 32, 77])
@pytest.mark.parametrize("tallest", [5, 100], ids=["small-bins", "large-bins"])
@pytest.mark.parametrize("strays", [False, True])
def test_roi_pool_adds_masked_vectors_or_scalars(strays, tallest, channels, dtype, layout):
    shape, channels_last = (40, 45), layout == NHWC
    feature = noise(1, channels, *shape, dtype=dtype).contiguous(memory_format=layout)
    boxes = [scattered_rois(200, shape, tallest)], False, 1.0
    pooled, argmax = registered("roi_pool")(feature, 3, 2, channels_last, *boxes, True)
    grad = noise(*pooled.shape, dtype=dtype).contiguous(memory_format=layout)
    # These must reach their winners alone, and no other pixel of their bins.
    grad[::7, ::3, 0, 0], grad[::9, 1::3, 1, 1], grad[::2, :, 2, 0] = math.nan, math.inf, -0.0
    if strays:  # pixels outside their bins, and outside the map
        some = argmax[::3, ::5]
        some.copy_(random_groups(some.numel(), 2200).view_as(some) - 200)
    expected = scattered_in_order(grad, argmax, shape)
    backward = registered("roi_pool_backward")
    for path in _C._simd_paths():
        masks = path == "avx512" or (path == "avx2" and dtype == torch.float32)
        for count, on in ((1, True), (2, False), (16, True)):
            choices = {"cpu.roi.backward_staging": True, "cpu.roi_pool.masked_scatter": on}
            ran = expecting("cpu", {"cpu.roi_pool.masked_scatter": on and masks})
            with simd_path(path), threads(count), forcing(choices), ran:
                gradient = backward(grad, argmax, 1, *shape, channels_last, *boxes)
            assert_same_bits(gradient, expected)


@each_layout()
@pytest.mark.parametrize("path", _C._simd_paths())
def test_roi_pool_keeps_a_negative_zero_at_pixels_that_lose(path, layout):
    # The first two ROIs' sum is flushed to -0.0. The third covers that pixel, but does not take it.
    feature = torch.tensor([0.0, 1.0]).repeat(1, 8, 20, 10).contiguous(memory_format=layout)
    rois = torch.tensor([[0.0, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 0, 0, 1, 0]])
    values = torch.tensor([2e-38, -2.5e-38, 1])
    pooled = roi_pool(feature.requires_grad_(), rois, 1)
    with simd_path(path), threads(1), flushing_denormals():
        (gradient,) = torch.autograd.grad(
            pooled, feature, values.view(3, 1, 1, 1).expand_as(pooled)
        )
        expected = (values[0] + values[1]).expand(8)
    assert_same_bits(gradient[0, :, 0, 0], expected)


@each_roi_op
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("shape", [(5, 7), (61, 67), (211, 223)], ids=str)
def test_empty_maps_are_cleared_around_a_crowded_one(op, shape, count):
    # Neighbouring empty maps are cleared as one region, in pieces of 256 KiB to 2 MiB.
    tensors = op.inputs("cpu", images=6, channels=9, shape=shape, count=40)
    tensors[-1][:, 0] = 2
    with threads(count), deterministic():
        gradients = op.results(tensors)[1:]
    for gradient in gradients:
        assert not gradient[[0, 1, 3, 4, 5]].any()
        assert gradient[2].isfinite().all()


BANDS = "cpu.roi.backward_bands"


@each_upright_roi_op
@each_layout()
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
@pytest.mark.parametrize("channels", [1, 3, 5, 43])
@pytest.mark.parametrize("staged", [False, True], ids=["in-place", "staged"])
def test_bands_of_rows_with_and_without_rois(op, staged, channels, dtype, layout):
    # Forced on, bands have 4 rows. The last is short, and those in the middle get no ROI.
    *maps, _ = op.inputs("cpu", dtype, layout, channels=channels, shape=(103, 19))
    rois = scattered_rois(40, (20, 19), 12)
    rois[::2, 2::2] += 85
    tensors = [*maps, rois / op.scales[0]]
    choices = {"cpu.roi.backward_staging": staged, "cpu.roi.all_channels": False}
    with threads(3), deterministic():
        with forcing(choices | {BANDS: True}), expecting("cpu", {BANDS: True}):
            banded = op.check(tensors)
        with forcing({BANDS: False}):
            assert_same_bits(banded, op.results(tensors))


@each_upright_roi_op
@pytest.mark.parametrize(
    ("shape", "channels", "count", "banded"),
    [((200, 300), 1, 1, False), ((200, 300), 1, 4, True), ((400, 300), 32, 1, True)],
)
def test_bands_are_for_idle_threads_and_for_the_cache(op, shape, channels, count, banded):
    op = op.but(size=(7, 7), scales=op.scales[:1])
    *maps, _ = op.inputs("cpu", images=1, channels=channels, shape=shape)
    rois = scattered_rois(200, shape, 6) / op.scales[0]
    with threads(count), deterministic(), expecting("cpu", {BANDS: banded}):
        op.check([*maps, rois])


@each_layout("argmax_layout")
@pytest.mark.parametrize("channels", [1, 3, 40])
def test_an_argmax_may_stray_into_any_band(channels, argmax_layout):
    shape = (40, 45)
    boxes = [scattered_rois(100, shape, 5)], False, 1.0
    pooled, argmax = registered("roi_pool")(noise(1, channels, *shape), 3, 2, False, *boxes, True)
    some = argmax[::3, :, 1]
    some.copy_(random_groups(some.numel(), 2200).view_as(some) - 200)
    argmax[4], argmax[5] = 2**31 - 1, -(2**31)
    argmax, grad = argmax.contiguous(memory_format=argmax_layout), noise(*pooled.shape)
    for staged in (False, True):
        choices = {BANDS: True, "cpu.roi.backward_staging": staged}
        with threads(2), forcing(choices), expecting("cpu", choices):
            gradient = registered("roi_pool_backward")(grad, argmax, 1, *shape, False, *boxes)
        assert_same_bits(gradient, scattered_in_order(grad, argmax, shape))


@each_upright_roi_op
@each_layout()
@pytest.mark.parametrize("channels", [1, 3])
def test_small_rois_that_are_prefetched(op, channels, layout):
    op = op.but(size=(1, 2))
    *maps, _ = op.inputs("cpu", layout=layout, images=1, channels=channels, shape=(300, 500))
    rois = scattered_rois(200, (300, 500), 6) / op.scales[0]
    rois[20:23, 1:] = floats([[-1e30], [1e30], [0]])
    op.check([*maps, rois])


def test_the_first_bad_row_is_reported_whichever_thread_decodes_it():
    rois = floats([[0, 1, 1, 2, 2]]).repeat(20_000, 1)
    rois[[9000, 17_000], 0] = floats([7, 8])
    with threads(4), pytest.raises(IndexError, match=r"row 9000 .* got 7"):
        roi_pool(noise(1, 1, 4, 4), rois, 1)


@each_upright_roi_op
@each_layout()
@pytest.mark.parametrize("channels", [1, 3, 41])
@pytest.mark.parametrize("banded", [False, True])
def test_a_sparse_gradient_is_written_only_where_it_is_not_zero(op, banded, channels, layout):
    op = op.but(size=(2, 2))
    *maps, _ = op.inputs("cpu", torch.float16, layout, channels=channels, shape=(45, 301))
    rois = floats([[0, 0, 0, 3, 3], [0, 250, 9, 262, 14], [0, 297, 41, 301, 45]]) / op.scales[0]
    with deterministic(), forcing({BANDS: banded}), expecting("cpu", {BANDS: banded}):
        op.check([*maps, rois])


@each_upright_roi_op
@each_layout()
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (7, 7)], ids=str)
def test_threads_share_one_staged_map_of_few_channels(op, size, count, layout):
    op = op.but(size=size, scales=op.scales[:1])
    tensors = op.inputs("cpu", torch.bfloat16, layout, images=1, channels=3, count=2500)
    with threads(count), expecting("cpu", {"cpu.roi.staged_map": count > 1}):
        op.check(tensors)
