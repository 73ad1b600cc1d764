"""The same input gives the same bits: twice in a row, on any thread count, from any thread."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.checks import assert_same_bits
from tests.support.inputs import clustered_boxes, each_dtype, each_layout
from tests.support.modes import deterministic, threads
from tests.support.operators import (
    each_nms_op,
    each_non_roi_op,
    each_op,
    each_roi_op,
)


def assert_thread_count_does_not_matter(op, tensors):
    with threads(1):
        expected = op.results(tensors)
    for count in (2, 3, 7):
        with threads(count):
            op.assert_alike(op.results(tensors), expected)


@each_roi_op
@each_layout()
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("images", "channels"), [(1, 1), (1, 32), (3, 75)])
def test_roi_ops_on_any_thread_count(op, images, channels, dtype, layout):
    op = op.but(size=(7, 7))
    sizes = {"images": images, "channels": channels, "shape": (40, 50), "count": 150}
    assert_thread_count_does_not_matter(op, op.inputs("cpu", dtype, layout, **sizes))


@each_nms_op
@pytest.mark.parametrize("max_output", [None, 5000])
def test_nms_on_any_thread_count(op, max_output):
    tensors = op.tensors("cpu", *clustered_boxes(12_000, per_object=3), groups=5)
    assert_thread_count_does_not_matter(op.but(max_output=max_output), tensors)


@each_non_roi_op
def test_other_ops_on_any_thread_count(op):
    assert_thread_count_does_not_matter(op, op.inputs("cpu", count=3500))


@each_roi_op
@each_layout()
def test_gradients_repeat_where_rois_crowd(device, op, layout):
    op = op.but(size=(7, 7))
    tensors = op.inputs(device, layout=layout, channels=16, count=1500)
    # ROIPool promises this only in deterministic mode.
    with deterministic() if op.selects else contextlib.nullcontext():
        first = op.results(tensors)
        for _ in range(3):
            assert_same_bits(op.results(tensors), first)


@each_op
def test_calls_from_several_threads(device, op):
    # Different sizes, so that scratch memory shared between calls would show.
    problems = [op.inputs(device, count=100 + 150 * i, seed=i) for i in range(4)]
    expected = [op.results(tensors) for tensors in problems]

    def work(tensors):
        if device == "cpu":
            return [op.results(tensors) for _ in range(10)]
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            runs = [op.results(tensors) for _ in range(10)]
        stream.synchronize()
        return runs

    if device == "cuda":
        torch.cuda.synchronize()
    with ThreadPoolExecutor(len(problems)) as pool:
        outcomes = list(pool.map(work, problems))
    for runs, results in zip(outcomes, expected, strict=True):
        for run in runs:
            assert_same_bits(run, results)


@each_op
def test_nothing_is_cached_between_calls(device, op):
    tensors, others = op.inputs(device), op.inputs(device, seed=7)
    op.results(tensors)
    for tensor, other in zip(tensors, others, strict=True):
        tensor.data.copy_(other)  # same address, same version counter
    assert_same_bits(op.results(tensors), op.results(others))
