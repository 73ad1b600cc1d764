"""CUDA memory comes from PyTorch's allocator, in bounded amounts."""

import contextlib
import gc

import pytest
import torch

from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.boxes.descriptor_rotated_iou import ROTATED_IOU, each_precision
from tests.boxes.descriptor_rotated_nms import (
    ROTATED_BATCHED_NMS,
    ROTATED_MULTICLASS_NMS,
    ROTATED_NMS,
)
from tests.support.inputs import each_dtype, each_layout
from tests.support.operators import (
    each_nms_op,
    each_of,
    each_op,
    each_op_with,
    each_roi_op,
    each_variable_length_op,
)

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def nothing_else_frees_memory():
    """Neither the garbage collector nor autograd's own thread may move the counters."""
    gc.disable()
    with torch.autograd.set_multithreading_enabled(False):
        yield
    gc.enable()


@contextlib.contextmanager
def little_memory():
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**26) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def requested(statistic):
    """Bytes as asked for, before the allocator rounds them up to its blocks."""
    return torch.cuda.memory_stats()[f"requested_bytes.all.{statistic}"]


def scratch_of(function):
    """Return `function()`, and the most memory that it took and then gave back."""
    torch.cuda.reset_peak_memory_stats()
    result = function()
    return result, requested("peak") - requested("current")


@each_roi_op
def test_running_out_in_the_forward_pass(op):
    *maps, rois = tensors = op.inputs("cuda", channels=64)
    with little_memory(), pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        op.but(size=(64, 64))(*maps, rois[:1].expand(16_000, -1))
    op.check(tensors)


@each_roi_op
def test_running_out_in_the_backward_pass(op):
    *maps, rois = tensors = op.inputs("cuda", channels=64, count=2)
    vast = maps[0][:, :, :1, :1].expand(-1, -1, 6000, 6000).requires_grad_()
    output = op(vast, *maps[1:], rois)
    with little_memory(), pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        output.sum().backward()
    op.check(tensors)


@each_variable_length_op
@pytest.mark.parametrize("max_output", [None, 1], ids=["for-the-result", "for-scratch"])
def test_running_out_in_nms(op, max_output):
    tensors = op.inputs("cuda")
    vast = [tensor[:1].expand(10**9, *tensor.shape[1:]) for tensor in tensors]
    with little_memory(), pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        op.where_taken(max_output=max_output)(*vast)
    op.check(tensors)


@each_roi_op
@each_layout()
@each_dtype(dtypes=[torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("channels", "shape", "count"),
    [(64, (50, 84), 500), (64, (100, 168), 8), (1, (200, 336), 64), (8, (3, 9000), 300)],
    ids=["crowded", "sparse", "masks", "long"],
)
def test_scratch_is_at_most_one_copy_of_input_and_output(op, channels, shape, count, dtype, layout):
    op = op.but(size=(7, 7))
    *maps, rois = op.inputs("cuda", dtype, layout, channels=channels, shape=shape, count=count)
    maps = [feature.requires_grad_() for feature in maps]
    output, forward = scratch_of(lambda: op(*maps, rois))
    grad = torch.ones_like(output)
    _, backward = scratch_of(lambda: torch.autograd.grad(output, maps, grad, retain_graph=True))
    elements = output.numel() + sum(feature.numel() for feature in maps)
    bound = elements * max(dtype.itemsize, 4)
    assert forward <= bound
    assert backward <= bound


@each_op
def test_nothing_is_left_allocated(op):
    tensors = op.inputs("cuda", count=3000)
    if op.multiplies_matrices:
        op.results(tensors)  # PyTorch keeps a workspace for cuBLAS
    before = requested("current")
    op.results(tensors)
    assert requested("current") == before


@each_nms_op
@pytest.mark.parametrize("count", [32_768, 100_000, 1_000_000])
def test_nms_scratch_is_linear(op, count):
    tensors = op.inputs("cuda", count=count)
    assert scratch_of(lambda: op(*tensors))[1] <= 2**20 + 112 * count


def test_multiclass_nms_scratch_does_not_grow_with_the_candidates():
    tensors = MULTICLASS_NMS.inputs("cuda", images=4, count=8400, classes=80)
    assert scratch_of(lambda: MULTICLASS_NMS(*tensors))[1] <= 4 * (2**18 + 44 * 400)


@each_of(ROTATED_NMS, ROTATED_BATCHED_NMS)
@each_precision
@pytest.mark.parametrize("count", [32_768, 100_000, 1_000_000])
def test_rotated_nms_scratch_is_linear(op, count, dtype):
    tensors = op.inputs("cuda", dtype, count=count)
    assert scratch_of(lambda: op(*tensors))[1] <= 2**20 + 50 * dtype.itemsize * count


@each_precision
def test_rotated_multiclass_nms_adds_scratch_for_a_batch_and_the_detections(dtype):
    def scratch(op):
        tensors = op.inputs("cuda", dtype, images=4, count=8400, classes=80)
        return scratch_of(lambda: op(*tensors))[1]

    added = 4 * (1024 + 400) * 16 * dtype.itemsize
    assert scratch(ROTATED_MULTICLASS_NMS) <= scratch(MULTICLASS_NMS) + added


@each_precision
def test_rotated_box_iou_takes_scratch_for_boxes_and_not_for_pairs(dtype):
    sets = ROTATED_IOU.crowd(3072, "cuda", dtype, seed=0).split([1024, 2048])
    assert scratch_of(lambda: ROTATED_IOU(*sets))[1] <= 12 * dtype.itemsize * 3072


@each_op_with(needs_scratch=False)
def test_no_scratch(op):
    tensors = [tensor.requires_grad_(tensor.is_floating_point()) for tensor in op.inputs("cuda")]
    assert scratch_of(lambda: op(*tensors))[1] == 0
    grad = op.upstream(tensors)
    assert scratch_of(lambda: op.results(tensors, grad))[1] == 0
