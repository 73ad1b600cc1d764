"""The gradient of `box_iou` for rotated boxes, which must serve as a loss."""

import functools
import math

import pytest
import torch
from torch import func

import detection_ops as ops
from tests.boxes import reference_exact
from tests.boxes.descriptor_rotated_iou import (
    METRICS,
    PAIRED_ROTATED_IOU,
    ROTATED_IOU,
    each_iou_metric,
    each_precision,
)
from tests.boxes.hard_pairs import any_size, every_kind, hard_pairs, ordinary, shared_edges
from tests.boxes.rotated_inputs import degenerate_boxes, each_rotated_format, written_as
from tests.support.checks import assert_equal, assert_within
from tests.support.inputs import each_dtype, floats


def gradients(device, sets, fmt, metric="iou", loss=torch.sum, paired=True):
    leaves = [boxes.to(device).detach().requires_grad_() for boxes in sets]
    return torch.autograd.grad(
        loss(ops.box_iou(*leaves, fmt, metric=metric, paired=paired)), leaves
    )


@each_rotated_format
@each_iou_metric
def test_against_autograd_of_the_reference(device, fmt, metric):
    first, second = (boxes.to(device) for boxes in hard_pairs(ordinary, 200, fmt, torch.float64))
    PAIRED_ROTATED_IOU.but(fmt=fmt, metric=metric).check([first, second])
    op = ROTATED_IOU.but(fmt=fmt, metric=metric)
    op.check(op.inputs(device, torch.float64, count=7))


@each_iou_metric
@pytest.mark.parametrize("paired", [False, True], ids=["pairwise", "paired"])
def test_forward_mode_against_the_reference(device, metric, paired):
    op = ROTATED_IOU.but(fmt="xyxyxyxy", metric=metric, paired=paired)
    sets = tuple(op.crowd(20, device, torch.float64, seed=0).view(2, 2, 5, 8))
    tangents = tuple(boxes.sin() for boxes in sets)
    _, expected = func.jvp(functools.partial(op, library=op.reference), sets, tangents)
    assert_within(func.jvp(op, sets, tangents)[1], expected, 1e-9)


@each_rotated_format
def test_against_differences_of_exact_values(device, fmt):
    first, second = hard_pairs(ordinary, 4, fmt, torch.float64)
    step = 2**-24
    steps = step * torch.eye(first.shape[1])
    partners = second.repeat_interleave(len(steps), 0)
    above, below = (
        reference_exact.overlaps((first[:, None] + sign * steps).flatten(0, 1), partners, fmt)
        for sign in (1, -1)
    )
    for metric in METRICS:
        slopes = ((above[metric] - below[metric]) / (2 * step)).view_as(first)
        assert slopes.any()
        assert_within(gradients(device, [first, second], fmt, metric)[0], slopes, 1e-8, metric)


@each_rotated_format
@each_dtype()
def test_finite_everywhere(device, fmt, dtype):
    for sets in (every_kind(60, fmt, dtype), hard_pairs(any_size, 2000, fmt, dtype)):
        for metric in METRICS:
            assert torch.cat(gradients(device, sets, fmt, metric)).isfinite().all(), metric


def test_a_derivative_too_steep_for_the_type_saturates(device):
    sets = floats([[[0, 0, 1, 2**-20, 0]], [[0, 0, 2, 2**-19, 0]]], dtype=torch.float16)
    assert gradients(device, sets, "cxcywhr")[0].tolist() == [[0, 0, 0.25, 65504, 0]]


@pytest.mark.parametrize("scale", [2.0**20, math.inf, math.nan])
def test_a_loss_scale_that_is_too_large_shows(device, scale):
    # GradScaler relies on it.
    sets = floats([[[0, 0, 1, 1, 0]], [[0, 0, 2, 2, 0]]], dtype=torch.float16)
    gradient, _ = gradients(device, sets, "cxcywhr", loss=lambda iou: scale * iou.sum())
    assert not gradient[0, 2:4].isfinite().any()


@each_precision
@pytest.mark.parametrize("metric", ["iou", "ios", "probiou"])
def test_equal_boxes_are_a_stationary_point(device, metric, dtype):
    boxes = hard_pairs(ordinary, 200, "cxcywha", dtype)[0]
    found = torch.cat(gradients(device, [boxes, boxes], "cxcywha", metric))
    assert_within(found, torch.zeros_like(found), 1e-12)


@each_rotated_format
@each_iou_metric
def test_boxes_that_overlap_nothing_neither_get_nor_add_any(device, fmt, metric):
    pair = written_as(floats([[[4, 4, 6, 5, 30]], [[5, 3, 4, 7, 10]]]), fmt)
    idle = torch.cat([degenerate_boxes(fmt), written_as(floats([[900, 4, 6, 5, 30]]), fmt)])
    sets = [torch.cat([pair[0], idle]), torch.cat([pair[1], idle[:-1]])]
    # The square root's derivative is infinite at zero.
    options = {"loss": lambda iou: iou.sqrt().sum(), "paired": False}
    found, alone = (gradients(device, given, fmt, metric, **options) for given in (sets, pair))
    for gradient, expected in zip(found, alone, strict=True):
        assert expected.any()
        assert_equal(gradient[:1], expected)
        assert not gradient[1:].any()


@each_iou_metric
def test_an_infinite_derivative_of_an_overlap_that_rounds_to_zero_adds_nothing(device, metric):
    sets = hard_pairs(shared_edges, 4000, "cxcywhr", torch.float32)
    if metric == "probiou":  # across the distance at which it vanishes
        sets = floats([0, 0, 10, 10, 0]).repeat(2, 4000, 1)
        sets[1, :, 0] = torch.linspace(30, 35, 4000)
    found = gradients(device, sets, "cxcywhr", metric, loss=lambda iou: iou.sqrt().sum())
    assert torch.cat(found).isfinite().all()


@pytest.mark.parametrize("metric", ["iou", "probiou"])
def test_descent_fits_a_box(device, metric):
    target = floats([[0, 0, 4, 1, 0.5]], device)
    box = floats([[0.5, -0.4, 3, 2, 1.0]], device)
    for step in torch.logspace(-0.5, -2.5, 200).tolist():
        gradient, _ = gradients(device, [box, target], "cxcywha", metric)
        box = box + step * torch.nn.functional.normalize(gradient)
    assert_within(box, target, 0.02)


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd], ids=["reverse", "forward"])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd], ids=["reverse", "forward"])
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_second_derivative_is_refused_in_either_mode(device, inner, outer):
    first, second = PAIRED_ROTATED_IOU.tiny_inputs(device)
    with pytest.raises(NotImplementedError, match="box_iou has no second derivative"):
        outer(inner(PAIRED_ROTATED_IOU.__call__))(first, second)
