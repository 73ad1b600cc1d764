"""`ml_nms` and `soft_nms`."""

import pytest
import torch

from detection_ops.legacy._maskrcnn_benchmark import interface as _C
from tests.boxes import reference_nms
from tests.support.checks import assert_equal
from tests.support.inputs import clustered_boxes, each_dtype, falling_scores, floats, random_groups


@each_dtype()
def test_ml_nms_adds_one_keeps_labels_apart_and_ascends(device, dtype):
    boxes, scores = (t.to(device, dtype) for t in clustered_boxes(400, per_object=40))
    labels = random_groups(400, 3).float().to(device)
    expected = reference_nms.batched_nms(boxes, scores, labels, 0.5, offset=1).sort().values
    assert len(expected) != len(reference_nms.batched_nms(boxes, scores, labels, 0.5))
    assert len(expected) != len(reference_nms.nms(boxes, scores, 0.5, offset=1))
    kept = _C.ml_nms(boxes, scores, labels, 0.5)
    assert kept.device == boxes.device
    assert_equal(kept, expected)


def test_ml_nms_rounds_its_threshold_to_float32(device):
    # The overlap is 0.7 in float64, and float32's 0.7 is less.
    boxes = floats([[0, 0, 9, 9], [0, 0, 9, 6]], device, torch.float64)
    assert _C.ml_nms(boxes, falling_scores(2, device), floats([1, 1], device), 0.7).tolist() == [0]


def test_soft_nms_is_gaussian_adds_one_and_has_no_autograd(device):
    boxes, scores = (t.to(device).requires_grad_() for t in clustered_boxes(200))
    expected = reference_nms.soft_nms(boxes, scores, sigma=0.75, score_threshold=0.25, offset=1)
    assert 1 < len(expected[0]) < (scores >= 0.25).sum()
    indices, lowered = _C.soft_nms(boxes, scores, 0.25, 0.75)
    assert not lowered.requires_grad
    assert_equal(indices, expected[0])
    torch.testing.assert_close(lowered.cpu(), expected[1])


def test_soft_nms_keeps_the_best_box_even_below_the_floor(device):
    boxes, scores = floats([[0, 0, 9, 9], [20, 20, 29, 29]], device), floats([0.125, 0.25], device)
    assert [t.tolist() for t in _C.soft_nms(boxes, scores, 0.5, 0.5)] == [[1], [0.25]]


@pytest.mark.parametrize("shape", [(0,), (0, 4), (0, 5)], ids=str)
def test_no_boxes(device, shape):
    dets, nothing = torch.empty(shape, device=device), torch.empty(0, device=device)
    assert_equal(_C.ml_nms(dets, nothing, nothing, 0.5), nothing.long())
    assert_equal(_C.soft_nms(dets, nothing, 0.5, 0.5), (nothing.long(), nothing))
