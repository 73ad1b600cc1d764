"""What `nms` and `batched_nms` compute."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS
from tests.support import strategies
from tests.support.checks import assert_equal
from tests.support.inputs import (
    chained_boxes,
    clustered_boxes,
    disjoint_boxes,
    each_dtype,
    falling_scores,
    floats,
    random_groups,
    seeded,
)
from tests.support.operators import each_nms_op

NAN, INF = math.nan, math.inf
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def kept(device, boxes, threshold=0.5, dtype=torch.float32, **options):
    """Run NMS on boxes listed from best to worst."""
    boxes = torch.tensor(boxes, dtype=dtype, device=device)
    return ops.nms(boxes, falling_scores(len(boxes), device), threshold, **options).tolist()


@each_nms_op
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("threshold", [0, 0.3, 0.7, 1])
def test_matches_the_reference(device, op, threshold, offset):
    op.but(iou_threshold=threshold, offset=offset).check(op.inputs(device))


@given(
    strategies.boxes_scores_and_groups(),
    st.sampled_from([0, 0.2, 0.25, 1 / 3, 0.5, 1]) | st.floats(0, 1),
    st.none() | st.integers(0, 10),
    st.sampled_from([0, 1]),
)
def test_matches_the_reference_on_any_input(device, tensors, threshold, max_output, offset):
    tensors = [tensor.to(device) for tensor in tensors]
    options = {"iou_threshold": threshold, "max_output": max_output, "offset": offset}
    NMS.but(**options).check(tensors[:2])
    BATCHED_NMS.but(**options).check(tensors)


def test_a_dropped_box_drops_nothing(device):
    assert kept(device, chained_boxes(5).tolist()) == [0, 2, 4]


@each_dtype()
def test_order_is_by_score_then_index_with_nan_last(device, dtype):
    scores = floats([NAN, -0.0, 1, -INF, 0.0, -NAN, INF, -0.0, 1, -2], device, dtype)
    order = ops.nms(disjoint_boxes(10).to(device), scores, 0.5)
    assert order.tolist() == [6, 2, 8, 1, 4, 7, 9, 3, 0, 5]


@each_dtype()
def test_the_smallest_difference_in_score_counts(device, dtype):
    info = torch.finfo(dtype)
    subnormal = info.smallest_normal * info.eps
    scores = floats([-subnormal, 0, subnormal, 1, 1 + info.eps], device, dtype)
    assert ops.nms(disjoint_boxes(5).to(device), scores, 0.5).tolist() == [4, 3, 2, 1, 0]


@each_dtype()
def test_the_threshold_is_rounded_to_the_type_of_the_arithmetic(device, dtype):
    boxes = [[0, 0, 10, 10], [0, 0, 10, 3]]
    assert kept(device, boxes, 0.3, dtype) == [0, 1]
    assert kept(device, boxes, 0.3 - 1e-12, dtype) == ([0] if dtype == torch.float64 else [0, 1])
    assert kept(device, boxes, 0.3 - 1e-7, dtype) == [0]


def test_float64_scores_do_not_widen_the_arithmetic(device):
    boxes = floats([[0, 0, 10, 10], [0, 0, 10, 3]], device)
    assert ops.nms(boxes, falling_scores(2, device).double(), 0.3).tolist() == [0, 1]


@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("offset", [0, 1])
def test_overlaps_within_a_rounding_of_the_threshold(device, offset, dtype):
    # Each pair overlaps by 0.4 before rounding, so a fused multiply-add or a product in place of
    # the division flips many of the decisions.
    pairs = 400
    width, height = torch.rand(2, pairs, generator=seeded(0), dtype=torch.float64) * 50 + 10
    zero = torch.zeros_like(width)
    outer = torch.stack([zero, zero, width - offset, height - offset], 1)
    inner = torch.stack([zero, zero, width - offset, height * 0.4 - offset], 1)
    groups = torch.arange(pairs).repeat(2)
    tensors = [torch.cat([outer, inner]).to(dtype), falling_scores(2 * pairs), groups]
    op = BATCHED_NMS.but(iou_threshold=0.4, offset=offset)
    (result,) = op.check([tensor.to(device) for tensor in tensors])
    assert pairs < len(result) < 2 * pairs, "the pairs should fall on both sides"


@pytest.mark.parametrize("threshold", [1, 2.5, 1e300, INF])
def test_a_threshold_of_one_or_more_keeps_everything(device, threshold):
    assert kept(device, [[0, 0, 4, 4]] * 3, threshold) == [0, 1, 2]


def test_boxes_that_touch_overlap_only_with_an_offset(device):
    boxes = [[0, 0, 4, 4], [4, 0, 8, 4]]
    assert kept(device, boxes, 0) == [0, 1]
    assert kept(device, boxes, 0, offset=1) == [0]


def test_an_offset_gives_a_point_the_area_of_a_pixel(device):
    assert kept(device, [[3, 3, 3, 3]] * 2) == [0, 1]
    assert kept(device, [[3, 3, 3, 3]] * 2, offset=1) == [0]


@pytest.mark.parametrize(
    "odd",
    [
        [2, 0, 2, 9],
        [9, 0, 0, 9],
        [9, 9, 0, 0],
        [NAN, 0, 9, 9],
        [0, 0, 9, NAN],
        [0, 0, INF, 9],
        [-INF, -INF, INF, INF],
    ],
    ids=str,
)
def test_zero_area_flipped_and_non_finite_boxes_overlap_nothing(device, odd):
    assert kept(device, [odd, [0, 0, 9, 9], odd, [0, 0, 9, 9]], 0) == [0, 1, 2]


@each_nms_op
@each_dtype(dtypes=INTEGERS)
def test_integer_boxes(device, op, dtype):
    boxes, scores = clustered_boxes(100)
    op.check(op.tensors(device, (boxes + 40).clamp(0, 127).to(dtype), scores))


@pytest.mark.parametrize(("dtype", "origin"), [(torch.int32, 2**30), (torch.int64, 2**50)], ids=str)
def test_integer_boxes_are_exact_beyond_float32(device, dtype, origin):
    boxes = (chained_boxes(5).long() + origin).tolist()
    assert kept(device, boxes, dtype=dtype) == [0, 2, 4]


@each_nms_op
@pytest.mark.parametrize("max_output", [0, 1, 7, 33, 300, 2**31, 2**62])
def test_max_output_is_a_prefix_of_the_full_result(device, op, max_output):
    tensors = op.inputs(device)
    assert_equal(op.but(max_output=max_output)(*tensors), op(*tensors)[:max_output])


@each_nms_op
def test_inputs_may_require_a_gradient(device, op):
    tensors = op.inputs(device)
    tensors[0].requires_grad_()
    tensors[1].requires_grad_()
    op.check(tensors)


def test_one_group_is_plain_nms(device):
    boxes, scores = NMS.inputs(device)
    groups = torch.tensor(7, device=device).expand(len(boxes))
    assert_equal(ops.batched_nms(boxes, scores, groups, 0.5), ops.nms(boxes, scores, 0.5))


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [
        (torch.int64, [-(2**63), -1, 0, 2**32, 2**53, 2**53 + 1, 2**63 - 1]),
        (torch.int32, [-(2**31), 2**24, 2**24 + 1]),
        (torch.int16, [-300, 0, 256]),
        (torch.int8, [-128, 0, 127]),
        (torch.uint8, [0, 128, 255]),
        (torch.uint16, [0, 256, 65535]),
        (torch.uint32, [0, 2**31, 2**32 - 1]),
        (torch.uint64, [0, 2**32, 2**63 - 1]),
        (torch.bool, [False, True]),
        (torch.float16, [-0.0, 0.0, 0.25, 0.5]),
        (torch.bfloat16, [-1, 1, 1.5]),
        (torch.float32, [-0.0, 0.0, 0.25, 1e30, INF]),
        (torch.float64, [1, 1 + 2**-52, -1e300]),
    ],
    ids=lambda value: str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else "",
)
def test_group_ids_are_arbitrary(device, dtype, ids):
    groups = torch.tensor([ids[i] for i in random_groups(300, len(ids))], dtype=dtype)
    BATCHED_NMS.check([*NMS.inputs(device), groups.to(device)])
