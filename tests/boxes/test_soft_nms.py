"""`soft_nms`. CUDA gives a group 32 to 256 threads, and boxes without groups up to 1,024."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.boxes.descriptor_soft_nms import SOFT_NMS
from tests.support.checks import assert_equal, assert_same_bits, assert_within, roundoff
from tests.support.inputs import (
    clustered_boxes,
    disjoint_boxes,
    each_dtype,
    falling_scores,
    floats,
    seeded,
)
from tests.support.strategies import boxes_scores_and_groups

each_method = pytest.mark.parametrize("method", ["gaussian", "linear"])


@pytest.mark.parametrize(
    ("options", "order", "scores"),
    [
        ({}, [0, 2, 1], [0.9, 0.7, 0.8 * math.exp(-(0.5**2) / 0.5)]),
        ({"sigma": 4}, [0, 1, 2], [0.9, 0.8 * math.exp(-(0.5**2) / 4), 0.7]),
        ({"method": "linear"}, [0, 2, 1], [0.9, 0.7, 0.4]),
        ({"method": "linear", "iou_threshold": 0.5}, [0, 1, 2], [0.9, 0.8, 0.7]),
        ({"method": "linear", "score_threshold": 0.4}, [0, 2, 1], [0.9, 0.7, 0.4]),
        ({"method": "linear", "score_threshold": 0.41}, [0, 2], [0.9, 0.7]),
        ({"method": "linear", "offset": 1}, [0, 2, 1], [0.9, 0.7, 0.8 * 5 / 11]),
        ({"score_threshold": 1}, [], []),
    ],
    ids=str,
)
def test_a_worked_example(device, options, order, scores):
    boxes = floats([[0, 0, 10, 10], [0, 0, 10, 5], [20, 20, 30, 30]], device)
    kept, lowered = ops.soft_nms(boxes, floats([0.9, 0.8, 0.7], device), **options)
    assert kept.tolist() == order
    assert lowered.tolist() == pytest.approx(scores, rel=1e-6)


@given(
    tensors=boxes_scores_and_groups(),
    options=st.fixed_dictionaries(
        {
            "iou_threshold": st.sampled_from([0, 0.25, 1 / 3, 1]),
            "score_threshold": st.sampled_from([0, 0.25, 1]),
            "max_output": st.none() | st.integers(0, 12),
            "offset": st.integers(0, 1),
        }
    ),
)
def test_small_problems_full_of_ties_and_odd_values(device, tensors, options):
    SOFT_NMS.but(method="linear", **options).check([tensor.to(device) for tensor in tensors])


@each_method
@pytest.mark.parametrize("grouped", [False, True], ids=["alone", "grouped"])
@pytest.mark.parametrize("count", [1, 32, 33, 255, 257, 1024, 1025, 2100])
def test_clustered_boxes(device, method, grouped, count):
    boxes, scores = clustered_boxes(count)
    tensors = SOFT_NMS.tensors(device, boxes, scores.double(), groups=2)
    SOFT_NMS.but(method=method).check(tensors if grouped else tensors[:2])


def test_groups_of_very_different_sizes(device):
    sizes = torch.tensor([1, 31, 700, 32, 1, 256, 33, 2, 257])
    groups = torch.arange(len(sizes)).repeat_interleave(sizes) * -(2**40)
    groups = groups[torch.randperm(len(groups), generator=seeded(0))]
    tensors = [*clustered_boxes(len(groups), per_object=200), groups]
    SOFT_NMS.but(method="linear").check([tensor.to(device) for tensor in tensors])


def test_one_box_per_group(device):
    boxes = floats([0, 0, 9, 9], device).expand(70_000, 4)
    scores = falling_scores(70_000, device)
    groups = torch.randperm(70_000, generator=seeded(0)).to(device)
    assert_equal(ops.soft_nms(boxes, scores, groups), (torch.arange(70_000), scores))


@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("sigma", [2, 2**-3, 2**-9])
def test_the_gaussian_over_its_whole_range(device, sigma, dtype):
    # Each pair is a group, with an IoU whose square is exact.
    iou = torch.arange(1, 2049, dtype=dtype) / 2048
    boxes = floats([0, 0, 1, 1], dtype=dtype).repeat(2, 2048, 1)
    boxes[1, :, 2] = iou
    tensors = boxes.view(-1, 4), torch.ones(4096, dtype=dtype), torch.arange(4096) % 2048
    kept, scores = ops.soft_nms(*(x.to(device) for x in tensors), sigma=sigma, score_threshold=0)
    exact = (-iou.double().square() / sigma).exp()
    allowance = 4 * roundoff(dtype) * exact + 4 * torch.finfo(dtype).smallest_normal
    assert_within(scores[kept.argsort()][2048:], exact, allowance)


@each_method
def test_max_output_is_a_prefix(device, method):
    op = SOFT_NMS.but(method=method)
    tensors = op.inputs(device, count=900)
    full = op.results(tensors)
    for limit in (0, 1, 33, 400, len(full[0]), 10**12):
        assert_same_bits(op.but(max_output=limit).results(tensors), [x[:limit] for x in full])


def test_max_output_stops_early(device):
    boxes, scores = disjoint_boxes(10**6).to(device), torch.ones(10**6, device=device)
    assert ops.soft_nms(boxes, scores, max_output=3)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("which", [0, 1], ids=["boxes", "scores"])
def test_a_derivative_is_refused_and_not_zero(device, which):
    tensors = SOFT_NMS.inputs(device, torch.float16)
    plain = SOFT_NMS.results(tensors)
    tensors[which].requires_grad_()
    kept, scores = SOFT_NMS(*tensors)
    assert_equal([kept, scores.detach()], plain)
    with pytest.raises(NotImplementedError, match="soft_nms has no derivative"):
        scores.sum().backward()
