"""How NMS chooses its BVH on the CPU, and how `multiclass_nms` selects and batches candidates."""

import math

import pytest
import torch

import detection_ops as ops
from detection_ops import _C
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS, each_metric
from tests.support.checks import assert_equal
from tests.support.inputs import (
    clustered_boxes,
    dense_head,
    disjoint_boxes,
    each_dtype,
    falling_scores,
    floats,
    random_groups,
    seeded,
)
from tests.support.modes import flushing_denormals, simd_path, threads
from tests.support.variants import expecting, forcing

BVH = "cpu.nms.bvh"
SELECT = "cpu.multiclass_nms.streaming_select"
EVERYTHING = MULTICLASS_NMS.but(score_threshold=-math.inf)
each_labelling = pytest.mark.parametrize("multi_label", [True, False], ids=["multi", "best"])
each_order = pytest.mark.parametrize("by_class", [False, True], ids=["by-row", "by-class"])


def laid_out(scores, by_class):
    return scores.mT.contiguous().mT if by_class else scores


@pytest.mark.parametrize(
    ("count", "per_object", "limit", "bvh"),
    [
        (1000, 1, None, False),
        (4000, 1, None, True),
        (4000, 1, 900, False),
        (9000, 900, None, False),
    ],
)
def test_the_bvh_is_chosen_by_the_pairs_ahead(count, per_object, limit, bvh):
    with threads(1), expecting("cpu", {BVH: bvh}):
        NMS.but(max_output=limit).check(clustered_boxes(count, per_object=per_object))


def test_small_groups_take_a_bvh_each():
    with threads(3), expecting("cpu", {BVH: True}):
        BATCHED_NMS.check([*clustered_boxes(9000, per_object=2), random_groups(9000, 3)])


def test_threads_share_the_pairwise_tests_of_a_large_group():
    with threads(3), forcing({BVH: False}):
        NMS.check(clustered_boxes(6000, per_object=2))


@pytest.mark.parametrize("stretch", [2.0**-30, 2.0**11, 2.0**40])
def test_the_units_of_an_axis_do_not_matter(device, stretch):
    # With square cells, these would take 1e11 comparisons.
    boxes = disjoint_boxes(500_000)[torch.randperm(500_000, generator=seeded(0))].double()
    boxes = boxes * floats([stretch, 1, stretch, 1], dtype=torch.float64)
    result = ops.nms(boxes.to(device), torch.ones(500_000, device=device), 0)
    assert_equal(result, torch.arange(500_000))


def crossing_lines(count, apart):
    """Return page-wide lines, 1 thick, in no order. Every second one is upright."""
    low = (torch.randperm(count, generator=seeded(0)) * apart).double()
    lines = torch.stack([low * 0, low, low * 0 + count * apart, low + 1], 1)
    lines[::2] = lines[::2, [1, 0, 3, 2]]
    return lines


def test_page_wide_lines_of_both_orientations(device):
    lines = crossing_lines(500_000, apart=1).to(device)
    assert_equal(ops.nms(lines, torch.ones(500_000, device=device), 0.5), torch.arange(500_000))
    with forcing({BVH: True}), expecting("cpu", {BVH: True}):
        NMS.check([crossing_lines(3000, apart=0.1), falling_scores(3000)])


@each_labelling
@each_order
@each_dtype(dtypes=[torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("pre_nms_top_k", [None, 100, 2999])
def test_scan_after_scan_reaches_every_candidate(multi_label, by_class, dtype, pre_nms_top_k):
    # Forced on, the first scan holds only 512. In bfloat16 its cut falls among ties.
    boxes, scores = dense_head(2, 4500, 3, per_object=300)
    op = EVERYTHING.but(multi_label=multi_label, pre_nms_top_k=pre_nms_top_k, iou_threshold=0.3)
    with forcing({SELECT: True}), expecting("cpu", {SELECT: True}):
        op.check([boxes, laid_out(scores.to(dtype), by_class)])


@each_order
@pytest.mark.parametrize("path", _C._simd_paths())
@pytest.mark.parametrize(
    "values", [[0.5], [-0.0, 0.0], [math.inf, 3e38, math.nan], [-3.4028234e38, -math.inf]], ids=str
)
def test_a_cut_among_ties(path, by_class, values):
    boxes, scores = dense_head(1, 2500, 3, per_object=200)
    scores = floats(values)[random_groups(scores.numel(), len(values))].view_as(scores)
    with simd_path(path), forcing({SELECT: True}), expecting("cpu", {SELECT: True}):
        EVERYTHING.check([boxes, laid_out(scores, by_class)])


def test_a_cut_at_zero_while_subnormals_are_flushed():
    boxes, scores = dense_head(1, 2500, 3, per_object=200)
    tensors = [boxes, laid_out(scores * 0, by_class=True)]
    expected = EVERYTHING.reference_results(tensors)
    with threads(1), flushing_denormals(), forcing({SELECT: True}):
        results = EVERYTHING.results(tensors)
    EVERYTHING.compare(tensors, results, expected)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("count", "selects"), [(16_384, False), (16_385, True), (90_000, True)])
def test_scores_that_rise_or_fall_through_the_scan(direction, count, selects):
    boxes = dense_head(1, count, 1, per_object=count // 10)[0]
    with expecting("cpu", {SELECT: selects}):
        EVERYTHING.check([boxes, direction * falling_scores(count)[None, :, None]])


@each_metric
@pytest.mark.parametrize("class_agnostic", [False, True], ids=["by-class", "agnostic"])
@pytest.mark.parametrize("max_detections", [9000, 20_000])
def test_many_detections_are_found_in_batches(metric, class_agnostic, max_detections):
    op = EVERYTHING.but(metric=metric, class_agnostic=class_agnostic, max_detections=max_detections)
    with threads(1), expecting("cpu", {} if metric == "ios" else {BVH: True}):
        op.check(dense_head(1, 9000, 2, per_object=2))


@each_dtype(dtypes=[torch.float16, torch.int32])
@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh"])
def test_batches_from_the_first_candidate(dtype, box_format):
    boxes, scores = dense_head(3, 900, 4, per_object=30)
    op = MULTICLASS_NMS.but(box_format=box_format, max_detections=150)
    with threads(2), forcing({BVH: True}), expecting("cpu", {BVH: True}):
        op.check([boxes.to(dtype), scores])


def test_half_a_million_detections():
    # One by one, they would take 1e11 comparisons. Each box has a twin, ranked just after it.
    boxes = disjoint_boxes(500_000).repeat_interleave(2, 0)
    scores = -torch.arange(1_000_000.0)
    with expecting("cpu", {BVH: True}):
        found = EVERYTHING.but(max_detections=500_000)(boxes[None], scores[None, :, None])
    assert_equal(found.indices[0], torch.arange(0, 1_000_000, 2))
