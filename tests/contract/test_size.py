"""Counts past a CUDA grid's 65,535, and offsets past 32 bits."""

import os

import pytest
import torch
from filelock import FileLock

from tests.boxes.descriptor_box_iou import BOX_IOU
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_equal, assert_same_bits, assert_within
from tests.support.inputs import NHWC, each_layout, floats, noise
from tests.support.operators import each_of, each_roi_op, each_variable_length_op
from tests.support.variants import forcing

MANY = 66_000
LARGE_TEST_BYTES = 14 * 2**30

# A pyramid is addressed level by level, by the code that `roi_align` runs.
each_single_level_op = each_of(ROI_ALIGN, ROI_POOL)


@pytest.fixture
def room(device, tmp_path_factory):
    """Let one large test run at a time, however many workers there are."""
    with FileLock(tmp_path_factory.getbasetemp().parent / f"detection_ops-large-{device}.lock"):
        if device == "cuda":
            torch.cuda.empty_cache()
            memory = torch.cuda.mem_get_info()[0]
        else:
            pages = os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0
            memory = pages and pages * os.sysconf("SC_PAGE_SIZE")
        if memory < LARGE_TEST_BYTES * 1.25:
            pytest.skip(f"needs {LARGE_TEST_BYTES >> 30} GiB of memory and some to spare")
        yield
        if device == "cuda":
            torch.cuda.empty_cache()


@pytest.fixture
def fixed_order(device):
    """These order the sums by the whole call, so two calls' bits could not be compared."""
    choices = {"cuda.roi.splits": False, "cuda.roi.sorted_scatter": False, "cuda.roi.narrow": True}
    with forcing(choices if device == "cuda" else {}):
        yield


@each_roi_op
@each_layout()
def test_many_rois(device, fixed_order, op, layout):
    op = op.but(size=(1, 2))
    *maps, rois = tensors = op.inputs(device, layout=layout, channels=8, shape=(9, 12), count=20)
    # ROIPool's sums of whole numbers are exact, however CUDA shares the ROIs among its warps.
    grad = (op.upstream(tensors) * 8).round()
    output, *gradients = op.check(tensors, grad)
    repeats = MANY // len(rois)
    # Only the last ROIs get a gradient, and adding zeros changes no sum.
    many_grad = torch.cat([torch.zeros_like(grad).repeat(repeats - 1, 1, 1, 1), grad])
    results = op.results([*maps, rois.repeat(repeats, 1)], many_grad)
    assert_equal(results[0], output.repeat(repeats, 1, 1, 1))
    if op.rotated and device == "cuda":  # whose subtotals run on from one ROI into the next
        (_, exact), (_, allowance) = op.expected(tensors, grad)
        assert_within(results[1], exact, allowance)
    else:
        assert_equal(results[1:], gradients)


@each_roi_op
@each_layout()
def test_many_images(device, fixed_order, op, layout):
    op = op.but(size=(32, 32))  # enough output for the maps to be staged
    *maps, rois = op.inputs(device, layout=layout, images=3, channels=8, shape=(2, 3), count=32)
    output, *gradients = op.results([*maps, rois])
    images = torch.tensor([0, 65_535, MANY - 1], device=device)

    def spread(tensor):
        batch = tensor.new_zeros(MANY, *tensor.shape[1:]).contiguous(memory_format=layout)
        return batch.index_copy_(0, images, tensor)

    rois[:, 0] = images[rois[:, 0].long()]
    assert_equal(op.results([*map(spread, maps), rois]), [output, *map(spread, gradients)])


@each_roi_op
@each_layout()
def test_many_channels(device, op, layout):
    op = op.but(size=(2, 1))
    op.check(op.inputs(device, layout=layout, images=1, channels=MANY, shape=(2, 3), count=3))


@pytest.mark.large
@each_single_level_op
@each_layout()
def test_one_image_past_2_to_the_31(device, room, op, layout):
    # Only the far corner is written or read, so the CPU never maps the rest of the input.
    channels, side, corner = 40, 7424, 32
    shape = (1, channels, side, side)
    feature = torch.empty(shape, dtype=torch.bfloat16, device=device, memory_format=layout)
    assert feature[0, -1, -corner, -corner].storage_offset() > 2**31
    patch = noise(1, channels, corner, corner, dtype=torch.bfloat16, device=device)
    feature[..., -corner:, -corner:] = patch
    rois = floats([[0, 4, 4, 20, 28], [0, 16, 8, 32, 32]], device)
    moved = rois + floats([0, 1, 1, 1, 1], device) * (side - corner)

    op = op.but(size=(64, 64), scales=(1.0,))
    output, gradient = op.results([feature, moved])
    assert_same_bits([output, gradient[..., -corner:, -corner:]], op.results([patch, rois]))
    # An offset that wrapped would land near the start.
    assert not gradient[:, :2, :256].any()


@pytest.mark.large
@each_single_level_op
@each_layout()
def test_an_output_past_2_to_the_31(device, room, op, layout):
    op = op.but(size=(32, 32))
    feature, rois = op.inputs(device, torch.bfloat16, layout, channels=64, count=4)
    padding = floats([-1, 0, 0, 0, 0], device).expand(2**31 // (64 * 32 * 32), 5)
    feature.requires_grad_()
    output = op(feature, torch.cat([padding, rois]))
    # The output serves as its own gradient, which saves 4 GiB.
    (gradient,) = torch.autograd.grad(output, feature, output.detach())
    tail = output.detach()[-4:]
    assert_same_bits([tail, gradient], op.results([feature, rois], tail.clone()))
    assert not output[:4].any()


@pytest.mark.large
@each_roi_op
def test_strides_past_2_to_the_31(device, room, op):
    *maps, rois = op.inputs(device, torch.bfloat16, NHWC, channels=8)
    storage = torch.empty(2**31 + 2**20, dtype=torch.bfloat16, device=device)
    far = storage.as_strided(maps[0].shape, (2**31 + 8, *maps[0].stride()[1:])).copy_(maps[0])
    assert_same_bits(op(far, *maps[1:], rois), op(*maps, rois))


@pytest.mark.large
@each_variable_length_op
def test_boxes_spread_past_2_to_the_31(device, room, op):
    boxes, scores, *groups = op.inputs(device, torch.bfloat16, count=260)
    table = torch.empty(len(boxes), 2**23, dtype=torch.bfloat16, device=device)
    fields = boxes.shape[1]
    table[:, :fields], table[:, fields] = boxes, scores
    assert table[-1].storage_offset() > 2**31
    op.check([table[:, :fields], table[:, fields], *groups])


@pytest.mark.large
def test_a_batch_of_scores_spread_past_2_to_the_31(device, room):
    boxes, scores = MULTICLASS_NMS.inputs(device, torch.bfloat16)
    storage = torch.empty(2**31 + 2**20, dtype=torch.bfloat16, device=device)
    far = storage.as_strided(scores.shape, (2**31 + 8, *scores.stride()[1:])).copy_(scores)
    assert_same_bits(MULTICLASS_NMS(boxes, far), MULTICLASS_NMS(boxes, scores))


@pytest.mark.large
def test_more_than_2_to_the_31_pairs(device, room):
    first, second = BOX_IOU.inputs(device, count=46_400)
    assert_same_bits(BOX_IOU(first, second)[-9:], BOX_IOU(first[-9:], second))
