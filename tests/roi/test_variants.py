"""Each variant of the ROI kernels, forced on and off. The other tests meet them by their sizes."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from detection_ops import _C
from tests.support.checks import assert_same_bits
from tests.support.inputs import NCHW, NHWC, each_dtype
from tests.support.modes import deterministic
from tests.support.operators import each_roi_op, each_upright_roi_op, ops_with
from tests.support.variants import each_variant, forcing, recording

OPS = ("roi", "roi_align", "roi_pool")
# What must be on for a variant to be reached at these sizes.
NEEDS = {
    "cpu.roi.staged_map": ["cpu.roi.forward_staging"],
    "cpu.roi.ring_buffer": ["cpu.roi.forward_staging", "cpu.roi.row_sort"],
    "cuda.roi_align.backward_vectors": ["cuda.roi_align.transpose_grad"],
    "cuda.roi.splits": ["cuda.roi.work_list"],
}
MOVE_THE_ROUNDING = {
    "cuda.roi.binning",
    "cuda.roi.work_list",
    "cuda.roi.splits",
    "cuda.roi.narrow",
    "cuda.roi.sorted_scatter",
}
# Chosen by shared memory's size alone. test_roi_paths.py reaches it.
UNFORCED = {"cuda.roi.nchw_spill"}


def problems(device, dtype):
    for op in ops_with(pools_rois=True, rotated=False):
        for layout in (NCHW, NHWC):
            for channels in (2, 40):
                *maps, rois = op.inputs(
                    device, dtype, layout, channels=channels, shape=(150, 61), count=150
                )
                rois[:, 3:] = rois[:, 1:3] + (rois[:, 3:] - rois[:, 1:3]) / 6
                rois[50:, 1:] = rois[50:, 1:] / 16 + 20  # a crowd
                rois[3, 0] = -1
                yield op, [*maps, rois]


@each_variant(*OPS)
@each_dtype(dtypes=[torch.bfloat16, torch.float32, torch.float64])
def test_a_variant_runs_when_forced_and_changes_no_result(device, variant, dtype):
    if variant in UNFORCED:
        pytest.skip("cannot be forced")
    ran = {}
    results = {}
    for on in (True, False):
        choices = dict.fromkeys(NEEDS.get(variant, ()), True) | {variant: on}
        with forcing(choices), recording() as ran[on]:
            results[on] = []
            for op, tensors in problems(device, dtype):
                run = op.check if variant in MOVE_THE_ROUNDING else op.results
                with deterministic():
                    results[on] += run(tensors)
    assert variant not in ran[False]
    # Some have no form for half types, for float64 or for short vectors.
    if dtype == torch.float32 and (variant != "cpu.roi_pool.masked_scatter" or has_wide_vectors()):
        assert variant in ran[True]
    if variant not in MOVE_THE_ROUNDING:
        assert_same_bits(results[True], results[False])


def has_wide_vectors():
    return _C._simd_path() in ("avx2", "avx512")


@pytest.mark.cuda
@each_upright_roi_op
def test_a_crowd_is_really_split(op):
    # The device decides that, so it shows only in the order of the sums.
    *maps, rois = op.inputs("cuda", channels=40, shape=(40, 48), count=1100)
    rois[:, 1:] = rois[:, 1:] / 8 + 10
    gradients = []
    for on in (True, False):
        with forcing({"cuda.roi.splits": on}):
            gradients.append(op.check([*maps, rois])[1])
    assert not torch.equal(*gradients)


@each_roi_op
@settings(max_examples=25)
@given(data=st.data())
def test_any_mixture_of_variants_gives_the_usual_bits(device, op, data):
    names = [name for name in _C._variants() if name.startswith(f"{device}.roi")]
    choices = {name: data.draw(st.booleans()) for name in sorted(set(names) - MOVE_THE_ROUNDING)}
    tensors = op.inputs(
        device,
        data.draw(st.sampled_from([torch.float16, torch.float32, torch.float64])),
        data.draw(st.sampled_from([NCHW, NHWC])),
        channels=data.draw(st.sampled_from([1, 3, 8, 12, 45, 72])),
        shape=data.draw(st.tuples(st.integers(1, 90), st.integers(1, 90))),
        count=data.draw(st.integers(2, 40)),
    )
    tensors[-1][1, 2] = math.nan
    op = op.but(size=data.draw(st.tuples(st.integers(1, 9), st.integers(1, 9))))
    with forcing(choices), deterministic():
        results = op.results(tensors)
    assert_same_bits(results, op.results(tensors))
