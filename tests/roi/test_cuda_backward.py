"""How CUDA's backward pass divides its work. The CPU twin, in float64, stands in for the
reference where that would be slow."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_same_bits, assert_within, rounding_allowance
from tests.support.inputs import NHWC, each_dtype, floats, seeded
from tests.support.modes import deterministic
from tests.support.operators import each_align_op, each_of, each_upright_roi_op
from tests.support.variants import expecting, forcing, recording

pytestmark = pytest.mark.cuda


def check_gradients(op, tensors, *mixtures):
    """Against the CPU twin, and then in the other layout, with each mixture of variants."""
    *maps, rois = tensors
    grad = op.upstream(tensors)
    wide = [*(feature.cpu().double() for feature in maps), rois.cpu()]
    exact, sizes = (op.results(wide, x.cpu().double())[1:] for x in (grad, grad.abs()))
    other = [*(feature.contiguous(memory_format=NHWC) for feature in maps), rois]
    extent = 4 * max(*maps[0].shape[2:], 16)
    for choices in mixtures or [{}]:
        with forcing(choices), deterministic():  # which fills fresh memory with NaN
            ours = op.results(tensors, grad)[1:]
            assert_same_bits(op.results(other, grad.contiguous(memory_format=NHWC))[1:], ours)
        for gradient, twin, size in zip(ours, exact, sizes, strict=True):
            assert_within(gradient, twin, rounding_allowance(twin, size, grad.dtype, extent=extent))


def shrunk(rois, most):
    """Each side by its own factor, of 1 to `most`."""
    factors = most ** torch.rand(len(rois), 2, generator=seeded(0)).to(rois.device)
    return torch.cat([rois[:, :3], rois[:, 1:3] + (rois[:, 3:] - rois[:, 1:3]) / factors], 1)


@each_upright_roi_op
@settings(max_examples=30)
@given(data=st.data())
def test_any_mixture_of_variants(op, data):
    names = [f"roi.{name}" for name in ("binning", "work_list", "splits", "clear_first", "narrow")]
    names += ["roi_align.transpose_grad", "roi_align.stored_taps", "roi.sorted_scatter"]
    choices = {f"cuda.{name}": data.draw(st.booleans(), name) for name in names}
    *maps, rois = op.inputs(
        "cuda",
        data.draw(st.sampled_from([torch.bfloat16, torch.float32, torch.float64])),
        channels=data.draw(st.sampled_from([1, 3, 9, 16, 24, 45, 72, 264])),
        shape=data.draw(st.tuples(st.integers(1, 100), st.integers(1, 100))),
        count=data.draw(st.sampled_from([3, 40, 300, 1300])),
    )
    rois[1, 0], rois[2, 2] = -1, math.nan
    op = op.but(size=data.draw(st.tuples(st.integers(1, 7), st.integers(1, 7))))
    if not op.selects:
        op = op.but(sampling_ratio=data.draw(st.sampled_from([0, 1, 2, 3])))
    check_gradients(op, [*maps, shrunk(rois, 30)], choices)


@each_upright_roi_op
@each_dtype(dtypes=[torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("channels", "shape"), [(1, (1301, 1733)), (24, (300, 350)), (136, (130, 401))], ids=str
)
@pytest.mark.parametrize("count", [5, 700])
def test_large_maps(op, count, channels, shape, dtype):
    # ROIAlign's tiles are several strips tall, and the crowd takes several tables.
    *maps, rois = op.inputs("cuda", dtype, channels=channels, shape=shape, count=count)
    rois = shrunk(rois, 100)
    rois[100:, 1:] = rois[100:, 1:] / 50 + 90
    by_tiles = {"cuda.roi.work_list": False, "cuda.roi.sorted_scatter": False}
    with recording() as ran:
        check_gradients(op, [*maps, rois], {}, by_tiles | {"cuda.roi.clear_first": count > 5})
    assert ran & {"cuda.roi.clear_first", "cuda.roi.sorted_scatter"}


@each_upright_roi_op
def test_many_rois_on_a_large_map_are_binned(op):
    op = op.but(size=(2, 2))
    *maps, rois = op.inputs("cuda", images=1, channels=2, shape=(1000, 1300), count=66_000)
    rois[9:, 3:] = rois[9:, 1:3] + (rois[9:, 3:] - rois[9:, 1:3]) / 100
    with expecting("cuda", {"cuda.roi.binning": True}):
        check_gradients(op, [*maps, rois], {"cuda.roi.sorted_scatter": False})


@each_align_op
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [1, 3])
def test_samples_that_skip_tiles(op, sampling_ratio, aligned):
    op = op.but(size=(1, 2), sampling_ratio=sampling_ratio, aligned=aligned)
    *maps, rois = op.inputs("cuda", channels=32, shape=(70, 200), count=1500)
    rois[::2] = rois[::2].round()  # samples on the tiles' edges
    check_gradients(op, [*maps, rois])


@each_of(ROI_POOL, *(ROI_ALIGN.but(sampling_ratio=ratio) for ratio in (1, 2, 3)))
@each_dtype(dtypes=[torch.bfloat16, torch.float64])
def test_long_segments_after_sorting(op, dtype):
    feature, rois = op.inputs("cuda", dtype, channels=3, count=400)
    rois[99:200], rois[200:] = rois[8], 0
    rois[1, 0], rois[2, 2] = -1, math.nan
    sorts = {"cuda.roi.sorted_scatter": True}
    with expecting("cuda", sorts):
        check_gradients(op, [feature, rois], sorts)


@each_align_op
@pytest.mark.parametrize("size", [(5, 6), (130, 300)], ids=str)
@each_dtype(dtypes=[torch.float32, torch.float64])
def test_flipped_and_empty_rois(op, size, dtype):
    # The larger output takes several windows of bins.
    op = op.but(size=size, aligned=True, sampling_ratio=2)
    *maps, _ = op.inputs("cuda", dtype, images=1, channels=3, shape=(50, 70))
    wide = {"cuda.roi.narrow": False, "cuda.roi_align.stored_taps": True}
    corners = [[90, 9, 7, 80], [7, 80, 90, 9], [66, 65, 62, 61], [64, 9, 64, 80], [5, 5, 5, 5]]
    check_gradients(op, [*maps, floats([[0, *row] for row in corners], "cuda")], {}, wide)
