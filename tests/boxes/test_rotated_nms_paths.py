"""Rotated NMS through each kernel, none of whose shortcuts may skip a pair that matters."""

import functools

import pytest
import torch

import detection_ops as ops
from tests.boxes.descriptor_rotated_iou import each_precision
from tests.boxes.descriptor_rotated_nms import (
    ROTATED_BATCHED_NMS,
    ROTATED_MULTICLASS_NMS,
    ROTATED_NMS,
    each_rotated_metric,
)
from tests.boxes.hard_pairs import any_size, every_kind, hard_pairs
from tests.boxes.rotated_inputs import degenerate_boxes, harbour, rotated_clusters
from tests.support.checks import assert_equal
from tests.support.inputs import floats, seeded
from tests.support.modes import threads
from tests.support.variants import each_variant, expecting, forcing


@functools.cache
def problems(dtype):
    """Return each with the reference's results."""
    boxes, scores = harbour(1100, per_ship=20)
    ships = boxes, (scores * 64).round()
    nms_ops = [
        ROTATED_NMS,
        ROTATED_BATCHED_NMS.but(metric="probiou"),
        ROTATED_NMS.but(fmt="xyxyxyxy", metric="ios", max_output=7),
    ]
    scenes = [rotated_clusters(1), rotated_clusters(33), ships]
    found = [(op, op.scene("cpu", *scene, dtype)) for op in nms_ops for scene in scenes]
    head = ROTATED_MULTICLASS_NMS.but(max_detections=100)
    found.append((head, head.inputs("cpu", dtype, images=1, count=1500)))
    return [(op, tensors, op.reference_results(tensors)) for op, tensors in found]


@each_variant("nms", "multiclass_nms")
@each_precision
def test_a_variant_runs_when_forced_and_changes_no_result(device, variant, dtype):
    is_a_choice = variant != "cuda.multiclass_nms.bitmask"  # rotated boxes always take it
    for on in (True, False):
        with forcing({variant: on}), expecting(device, {variant: on and is_a_choice}):
            for op, tensors, expected in problems(dtype):
                op.compare(tensors, op.results([x.to(device) for x in tensors]), expected)


def scene(name, dtype):
    if name == "hard-pairs":
        return torch.cat([*every_kind(12, "cxcywhr", dtype), degenerate_boxes("cxcywhr", dtype)])
    if name == "any-size":
        return torch.cat(hard_pairs(any_size, 200, "cxcywhr", dtype))
    boxes = harbour(400)[0] if name == "harbour" else rotated_clusters(400)[0]
    if name == "far-from-the-origin":
        boxes[:, :2] += 1 / torch.finfo(dtype).eps
    elif name == "under-a-pixel":  # where ProbIoU's epsilons lengthen a box's reach
        boxes[:, :4] /= 1000
    elif name == "whole-numbers":  # so that many overlaps equal the threshold
        boxes = (boxes / floats([8, 8, 8, 8, 90])).round() * floats([1, 1, 1, 1, 90])
    return boxes.to(dtype)


@each_rotated_metric
@each_precision
@pytest.mark.parametrize(
    "name",
    ["harbour", "hard-pairs", "any-size", "far-from-the-origin", "under-a-pixel", "whole-numbers"],
)
def test_scenes_with_and_without_a_bvh(device, name, metric, dtype):
    boxes = scene(name, dtype)
    tensors = [boxes.to(device), torch.rand(len(boxes), generator=seeded(0)).to(device)]
    for threshold in (0, 0.25, 0.5, 0.99):
        op = ROTATED_NMS.but(metric=metric, iou_threshold=threshold)
        expected = op.reference_results(tensors)
        for on in (True, False):
            choice = {f"{device}.nms.bvh": on}
            with forcing(choice), expecting(device, choice):
                assert_equal(op.results(tensors), expected)


def test_threads_share_the_pairwise_tests_of_a_large_group():
    tensors = ROTATED_NMS.scene("cpu", *rotated_clusters(6000, per_object=2))
    with threads(1), forcing({"cpu.nms.bvh": True}):
        expected = ROTATED_NMS(*tensors)
    with threads(3), forcing({"cpu.nms.bvh": False}):
        assert_equal(ROTATED_NMS(*tensors), expected)


def test_multiclass_nms_in_batches():
    choice = {"cpu.nms.bvh": True}
    op = ROTATED_MULTICLASS_NMS.but(max_detections=150)
    with threads(2), forcing(choice), expecting("cpu", choice):
        op.check(op.inputs("cpu", count=300))


@pytest.mark.cuda
@each_precision
def test_multiclass_nms_through_a_bvh_of_each_batch(dtype):
    boxes, scores = rotated_clusters(24_000, per_object=2)[:2]
    tensors = [boxes[None].to(dtype), scores[None, :, None].to(dtype)]
    op = ROTATED_MULTICLASS_NMS.but(
        box_format="cxcywhr", score_threshold=0.0, max_detections=24_000, pre_nms_top_k=None
    )
    expected = op.results(tensors)
    assert 12_000 < expected[-1] < 23_000
    assert_equal(op.results([tensor.cuda() for tensor in tensors]), expected)


def test_a_million_ships(device):
    # In rows of 1,000, where each one's hull covers its neighbours. Each has a twin, turned about.
    count = 10**6
    berth = torch.arange(count) // 2
    x, y = berth % 1000 * 8.0, berth // 1000 * 40.0
    boxes = torch.stack([x, y, x * 0 + 40, x * 0 + 4, 45 + torch.arange(count) % 2 * 180], 1)
    ranks = torch.randperm(count, generator=seeded(0))
    expected = ranks.argsort()[ranks.view(-1, 2).amin(1).sort().values]
    with expecting(device, {"cpu.nms.bvh": True, "cuda.nms.bvh": True}):
        found = ops.nms(boxes.to(device), -ranks.float().to(device), 0.5, fmt="cxcywhr")
    assert_equal(found, expected)
