"""merge_boxes, against the reference and against sahi."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.boxes.descriptor_merge_boxes import MERGE_BOXES
from tests.boxes.descriptor_nms import each_metric
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import clustered_boxes, floats
from tests.support.variants import each_variant, expecting, forcing

each_method = pytest.mark.parametrize("method", ["union", "weighted"])


def test_a_fragment_with_the_better_score_gives_the_whole_object(device):
    boxes = floats([[450, 100, 600, 200], [450, 100, 512, 200]], device)
    merged = ops.merge_boxes(boxes, floats([0.85, 0.9], device), 0.5, metric="ios")
    assert merged.boxes.tolist() == [[450, 100, 600, 200]]
    assert_equal(merged.scores, floats([0.9]))
    assert (merged.indices.tolist(), merged.owners.tolist()) == ([1], [0, 0])


def test_a_weighted_mean(device):
    boxes = floats([[0, 0, 10, 10], [50, 50, 60, 60], [1, 0, 14, 10]], device)
    merged = ops.merge_boxes(boxes, floats([0.75, 0.5, 0.25], device), 0.5, method="weighted")
    assert merged.boxes.tolist() == [[0.25, 0, 11, 10], [50, 50, 60, 60]]


def test_a_box_goes_to_the_best_that_suppresses_it_and_not_the_nearest(device):
    boxes = floats([[0, 0, 10, 10], [9, 0, 19, 10], [7, 0, 17, 10]], device)
    assert ops.merge_boxes(boxes, floats([3, 2, 1], device), 0.1).owners.tolist() == [0, 1, 0]


@each_method
@each_metric
@given(st.integers(1, 400), st.sampled_from([0, 0.2, 0.5, 1]), st.booleans(), st.integers(0, 1000))
def test_any_scene(device, metric, method, count, threshold, grouped, seed):
    op = MERGE_BOXES.but(metric=metric, method=method, iou_threshold=threshold)
    boxes, scores, idxs = op.inputs(device, count=count, seed=seed)
    op.check([boxes, scores.round(decimals=1), idxs][: 2 + grouped])


@each_method
def test_improper_boxes_and_scores(device, method):
    boxes, scores, idxs = MERGE_BOXES.inputs(device, torch.float64)
    boxes[::7, 2], boxes[1::11, 1], boxes[2::13, 3] = math.nan, -math.inf, -5
    scores[::3] -= 0.5
    scores[1::5], scores[2::17], scores[3::19], scores[4::23] = 0, math.nan, math.inf, -math.inf
    MERGE_BOXES.but(method=method).check([boxes, scores, idxs])


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_the_mean_is_precise_in_any_units(device, scale):
    boxes, scores, idxs = MERGE_BOXES.inputs(device, torch.float64)
    MERGE_BOXES.check([boxes * scale, scores * scale, idxs])


@each_variant("nms", "merge_boxes")
@pytest.mark.parametrize("grouped", [False, True])
def test_a_variant_runs_when_forced_and_changes_no_result(device, variant, grouped):
    op = MERGE_BOXES.but(iou_threshold=0.2)
    tensors = op.inputs(device, count=2100)[: 2 + grouped]
    expected = op.check(tensors)
    for on in (True, False):
        runs = on and (grouped or variant != "cuda.nms.group_sort")
        with forcing({variant: on}), expecting(device, {variant: runs}):
            assert_same_bits(op.results(tensors), expected)


@pytest.mark.cuda
@each_method
def test_the_twins_agree_on_a_large_scene(method):
    op = MERGE_BOXES.but(method=method)
    boxes, scores = clustered_boxes(200_000)
    with expecting("cuda", {"cuda.merge_boxes.bvh": True}):
        assert_same_bits(op.results([boxes.cuda(), scores.cuda()]), op.results([boxes, scores]))


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_the_groups_are_sahis(metric):
    combine = pytest.importorskip("sahi.postprocess.combine")
    boxes, scores = clustered_boxes(600)
    rows = torch.cat([boxes, scores[:, None], torch.zeros(600, 1)], 1).numpy()
    expected = combine.greedy_nmm(rows, metric.upper(), 0.5)
    _, _, indices, owners = ops.merge_boxes(boxes, scores, 0.5, metric=metric)
    groups = {k: (owners == i).nonzero()[:, 0].tolist() for i, k in enumerate(indices.tolist())}
    assert groups == {kept: sorted([kept, *others]) for kept, others in expected.items()}


def test_a_derivative_is_refused(device):
    boxes, scores, _ = MERGE_BOXES.inputs(device)
    merged = ops.merge_boxes(boxes.requires_grad_(), scores, 0.5)
    with pytest.raises(NotImplementedError, match="merge_boxes has no derivative"):
        merged.boxes.sum().backward()
