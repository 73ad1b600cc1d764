"""Rotated ROIAlign where its kernels plan by upright hulls, or change method."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.roi.descriptor_roi_align_rotated import ROI_ALIGN_ROTATED
from tests.roi.test_cuda_backward import check_gradients
from tests.roi.test_roi_paths import check_both_layouts
from tests.support.checks import assert_same_bits
from tests.support.inputs import NCHW, NHWC, each_dtype, each_layout, floats, seeded
from tests.support.modes import deterministic, threads
from tests.support.variants import expecting, forcing

ROTATED = ROI_ALIGN_ROTATED.but(scales=(1.0,))


def scattered_rois(count, shape, longest, device="cpu"):
    """On image 0. Some are flipped or off the map, and a third have their samples on a grid."""
    g = seeded(0)
    centres = (torch.rand(count, 2, generator=g) * 1.2 - 0.1) * floats(shape[::-1])
    sides = (torch.rand(count, 2, generator=g) * 1.1 - 0.1) * longest
    angles = torch.rand(count, 1, generator=g) * 360
    rois = torch.cat([torch.zeros(count, 1), centres, sides, angles], 1)
    rois[::3] = rois[::3].round()
    rois[::3, 5] = rois[::3, 5] % 4 * 90
    return rois.to(device)


@each_dtype(dtypes=[torch.bfloat16, torch.float32])
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_a_ring_buffer_holds_every_pixel_that_is_read(sampling_ratio, dtype):
    op, shape = ROTATED.but(sampling_ratio=sampling_ratio), (150, 70)
    *maps, _ = op.inputs("cpu", dtype, images=1, channels=40, shape=shape)
    ring = {"cpu.roi.row_sort": True, "cpu.roi.ring_buffer": True, "cpu.roi.staged_map": False}
    with threads(2), forcing(ring | {"cpu.roi.forward_staging": True}), expecting("cpu", ring):
        op.check([*maps, scattered_rois(60, shape, 12)])


@each_layout()
@pytest.mark.parametrize("channels", [1, 3, 43])
@pytest.mark.parametrize("staged", [False, True], ids=["in-place", "staged"])
def test_bands_of_rows_change_no_bit(staged, channels, layout):
    op, shape = ROTATED.but(sampling_ratio=3), (43, 19)
    *maps, _ = op.inputs("cpu", layout=layout, channels=channels, shape=shape)
    tensors = [*maps, scattered_rois(30, shape, 20)]
    bands = {"cpu.roi.backward_bands": True}
    choices = {"cpu.roi.backward_staging": staged, "cpu.roi.all_channels": False}
    with threads(3), deterministic():
        with forcing(choices | bands), expecting("cpu", bands):
            banded = op.check(tensors)
        with forcing({"cpu.roi.backward_bands": False}):
            assert_same_bits(banded, op.results(tensors))


@pytest.mark.parametrize("sampling_ratio", [-1, 3])
def test_taps_that_blocks_of_channels_share(sampling_ratio):
    # The largest ROIs have too many to store, and others fill the buffer several times.
    op, shape = ROTATED.but(size=(7, 20), sampling_ratio=sampling_ratio), (40, 50)
    *maps, _ = op.inputs("cpu", images=1, channels=200, shape=shape)
    tensors = [*maps, scattered_rois(70, shape, 70)]
    tensors[1][1, 0], tensors[1][2, 5] = -1, math.nan
    results = []
    for shared in (False, True):
        choices = {"cpu.roi_align.shared_taps": shared, "cpu.roi.backward_bands": shared}
        with forcing(choices), expecting("cpu", choices):
            results.append(op.results(tensors))
    assert_same_bits(*results)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(1, 1), (1, 2)], ids=str)
def test_small_rois_that_are_prefetched(size, channels):
    op, shape = ROTATED.but(size=size, sampling_ratio=1), (300, 500)
    *maps, _ = op.inputs("cpu", images=1, channels=channels, shape=shape)
    rois = scattered_rois(40, shape, 4)
    rois[20:23, 1:3] = floats([[-1e30], [1e30], [0]])
    op.check([*maps, rois])


@pytest.mark.parametrize("channels", [2, 32])
@pytest.mark.parametrize("size", [(1, 1), (2, 5), (1, 300), (300, 1)], ids=str)
def test_long_lattices_that_cross_the_map(device, size, channels):
    # The CPU takes 32 samples of a row at a time, and CUDA clips a bin of over 1,024.
    op = ROTATED.but(size=size)
    *maps, _ = op.inputs(device, images=1, channels=channels, shape=(40, 90))
    sides = [(200, 3, 20), (3, 200, 70), (130, 70, 0), (65, 64, 45), (32, 32, 1), (33, 32, 1)]
    check_both_layouts(op, [*maps, floats([[0, 44, 21, *box] for box in sides], device)])


@pytest.mark.cuda
@each_dtype()
@pytest.mark.parametrize("channels", [1, 5, 16, 136, 264])
@pytest.mark.parametrize("size", [(1, 1), (7, 7), (9, 31)], ids=str)
def test_every_forward_kernel_gives_the_same_bits(size, channels, dtype):
    op = ROTATED.but(size=size)
    feature, _ = op.inputs("cuda", dtype, images=1, channels=channels, shape=(50, 60))
    rois = scattered_rois(12, (50, 60), 70, "cuda")
    rois[1, 0], rois[2, 5] = -1, math.nan
    with forcing({"cuda.roi.transpose_features": False, "cuda.roi.nhwc": False}):
        direct = op.check([feature, rois])[0]
    for layout, kernel in ((NCHW, "cuda.roi.transpose_features"), (NHWC, "cuda.roi.nhwc")):
        for vectors in (False, True):
            choices = {kernel: True, "cuda.roi.nhwc_vectors": vectors}
            ran = choices if channels % 8 == 0 else {}
            with forcing(choices), expecting("cuda", ran):
                assert_same_bits(op(feature.contiguous(memory_format=layout), rois), direct)


@pytest.mark.cuda
@settings(max_examples=30)
@given(data=st.data())
def test_any_mixture_of_backward_variants(data):
    names = [f"roi.{name}" for name in ("binning", "work_list", "splits", "clear_first", "narrow")]
    names += ["roi_align.transpose_grad", "roi_align.backward_vectors"]
    choices = {f"cuda.{name}": data.draw(st.booleans(), label=name) for name in names}
    op = ROTATED.but(
        size=data.draw(st.tuples(st.integers(1, 7), st.integers(1, 7))),
        sampling_ratio=data.draw(st.sampled_from([0, 1, 2, 3])),
        aligned=data.draw(st.booleans()),
    )
    shape = data.draw(st.tuples(st.integers(1, 100), st.integers(1, 100)))
    *maps, _ = op.inputs(
        "cuda",
        data.draw(st.sampled_from([torch.bfloat16, torch.float32, torch.float64])),
        channels=data.draw(st.sampled_from([1, 3, 9, 24, 45, 72, 264])),
        shape=shape,
    )
    rois = scattered_rois(data.draw(st.sampled_from([3, 40, 300, 1300])), shape, 25, "cuda")
    rois[::5, 0] = 1
    rois[1, 0], rois[2, 2] = -1, math.nan
    check_gradients(op, [*maps, rois], choices)


@pytest.mark.cuda
@pytest.mark.parametrize("vectors", [False, True])
def test_an_infinite_gradient_changes_no_bit_of_other_channels(vectors):
    tensors = ROTATED.inputs("cuda", layout=NHWC, channels=40)
    grad = ROTATED.upstream(tensors).contiguous(memory_format=NHWC)
    choices = {"cuda.roi_align.backward_vectors": vectors}
    with forcing(choices), expecting("cuda", choices):
        finite = ROTATED.results(tensors, grad)[1]
        grad[::2, 0] = math.inf
        assert_same_bits(ROTATED.results(tensors, grad)[1][:, 1:], finite[:, 1:])


@pytest.mark.cuda
@pytest.mark.parametrize("channels", [3, 40])
def test_a_crowd_is_split_among_blocks(channels):
    # The device decides that, so it shows only in the order of the sums.
    *maps, _ = ROTATED.inputs("cuda", channels=channels, shape=(40, 48))
    tensors = [*maps, scattered_rois(1100, (6, 6), 5, "cuda")]
    gradients = []
    for on in (True, False):
        with forcing({"cuda.roi.splits": on}):
            gradients.append(ROTATED.check(tensors)[1])
    assert not torch.equal(*gradients)
