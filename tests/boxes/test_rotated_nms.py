"""The NMS ops on rotated boxes. test_rotated_nms_paths.py takes them through each kernel."""

import math

import pytest
import torch

import detection_ops as ops
from tests.boxes import reference_box_iou
from tests.boxes.descriptor_rotated_iou import each_precision
from tests.boxes.descriptor_rotated_nms import (
    ROTATED_BATCHED_NMS,
    ROTATED_MULTICLASS_NMS,
    ROTATED_NMS,
    ROTATED_SOFT_NMS,
    each_rotated_metric,
)
from tests.boxes.rotated_inputs import (
    degenerate_boxes,
    each_rotated_format,
    harbour,
    rotated_clusters,
    written_as,
)
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_dtype, falling_scores, floats, random_groups
from tests.support.operators import each_of


def test_crossing_ships_are_both_kept(device):
    ships = floats([[50, 50, 100, 10, 45], [50, 50, 100, 10, -45], [51, 49, 100, 10, 46]], device)
    assert ops.nms(ships, falling_scores(3, device), 0.1, fmt="cxcywhr").tolist() == [0, 1]


@each_rotated_format
@each_rotated_metric
@pytest.mark.parametrize("scene", [rotated_clusters, harbour])
def test_the_greedy_result_by_an_independent_overlap(device, scene, fmt, metric):
    boxes = written_as(scene(48)[0], fmt)
    overlap = reference_box_iou.box_iou(boxes, boxes, fmt, metric=metric)
    assert ((overlap - 0.45).abs() > 1e-5).all()  # so rounding decides nothing
    kept = []
    for box in range(len(boxes)):
        if not (overlap[kept, box] > 0.45).any():
            kept.append(box)
    assert 2 < len(kept) < 40
    found = ops.nms(boxes.to(device), falling_scores(48, device), 0.45, fmt=fmt, metric=metric)
    assert found.tolist() == kept


@each_rotated_metric
@each_precision
def test_the_threshold_applies_to_the_bits_of_box_iou(device, metric, dtype):
    boxes = rotated_clusters(60, per_object=61)[0].to(device, dtype)
    options = {"fmt": "cxcywhr", "metric": metric}
    for pair in boxes.split(2):
        value = ops.box_iou(pair[:1], pair[1:], **options)
        for threshold, kept in ((value, [0, 1]), (value.nextafter(value * 0), [0])):
            found = ops.nms(pair, falling_scores(2, device), threshold.item(), **options)
            assert found.tolist() == kept


@each_of(ROTATED_NMS, ROTATED_BATCHED_NMS)
@each_dtype()
def test_ties_special_scores_and_max_output(device, op, dtype):
    palette = floats([math.nan, -math.inf, -1, -0.0, 0.0, 0.5, math.inf], dtype=dtype)
    scores = palette[random_groups(300, len(palette), seed=2)]
    tensors = op.scene(device, rotated_clusters(300, per_object=30)[0], scores, dtype)
    (full,) = op.check(tensors)
    for limit in (0, 1, 33, len(full) - 1, len(full) + 1):
        assert_equal(op.but(max_output=limit)(*tensors), full[:limit])


@each_rotated_format
@each_rotated_metric
def test_degenerate_boxes_neither_drop_nor_are_dropped(device, fmt, metric):
    odd, proper = degenerate_boxes(fmt), written_as(floats([[4, 4, 6, 5, 30]]), fmt)
    boxes = torch.cat([odd, proper, odd, proper]).to(device)
    found = ops.nms(boxes, falling_scores(len(boxes), device), 0, fmt=fmt, metric=metric)
    assert found.tolist() == list(range(len(boxes) - 1))


@each_rotated_format
@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_soft_nms(device, fmt, method):
    op = ROTATED_SOFT_NMS.but(fmt=fmt, method=method, score_threshold=0.05)
    boxes, scores = harbour(120)
    boxes, scores, groups = op.scene(device, boxes, (scores * 16).ceil() / 16)
    odd = degenerate_boxes(fmt)
    boxes[: 3 * len(odd) : 3] = odd
    op.check([boxes, scores, groups])
    op.but(max_output=20).check([boxes, scores.double()])


@each_rotated_format
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "probiou", "multi_label": False},
        {"metric": "ios", "class_agnostic": True},
        {"pre_nms_top_k": 50, "max_detections": 9},
    ],
    ids=["best-label", "agnostic", "limits"],
)
def test_multiclass_nms(device, fmt, options):
    op = ROTATED_MULTICLASS_NMS.but(box_format=fmt, **options)
    boxes, scores = op.inputs(device, count=70)
    op.check([boxes, (scores * 16).round() / 16])
    for_each_class = op.inputs(device, count=70 * 3)[0].view(2, 70, 3, -1)
    op.check([for_each_class, scores])


@each_rotated_format
@each_dtype(dtypes=[torch.bfloat16, torch.float64])
def test_multiclass_nms_returns_boxes_as_they_came(device, fmt, dtype):
    odd = floats([[9, 9, 3, 8, 1000], [-0.0, 40, 8, 3, -270]])
    boxes = torch.cat([degenerate_boxes(fmt, dtype), written_as(odd, fmt, dtype)]).to(device)
    op = ROTATED_MULTICLASS_NMS.but(box_format=fmt, max_detections=len(boxes) + 1)
    found = op(boxes[None], falling_scores(len(boxes), device)[None, :, None])
    assert_same_bits(found.boxes[0], torch.cat([boxes, torch.zeros_like(boxes[:1])]))
