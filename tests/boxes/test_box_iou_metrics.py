"""`box_iou` of upright boxes with another metric, or row with row."""

import pytest
import torch
import torchvision
from hypothesis import given, settings

import detection_ops as ops
from tests.boxes import reference_box_iou
from tests.boxes.descriptor_box_iou import BOX_IOU, PAIRED_IOU
from tests.support.checks import assert_same_bits
from tests.support.inputs import each_dtype, floats, noise
from tests.support.strategies import boxes_scores_and_groups

METRICS = ("iou", "ios", "iof", "diou")

each_metric = pytest.mark.parametrize("metric", METRICS)
each_form = pytest.mark.parametrize("paired", [False, True], ids=["pairwise", "paired"])


@pytest.mark.parametrize(
    ("metric", "forth", "back"),
    [
        ("ios", 24 / 32, 24 / 32),
        ("iof", 24 / 64, 24 / 32),
        ("diou", 24 / 72 - 8 / 164, 24 / 72 - 8 / 164),
    ],
)
def test_worked_examples(device, metric, forth, back):
    boxes = floats([[0, 0, 8, 8], [2, 0, 10, 4]], device)
    found = ops.box_iou(boxes, boxes, metric=metric)
    assert found.flatten().tolist() == pytest.approx([1, forth, back, 1])


def test_diou_is_torchvisions(device):
    sets = BOX_IOU.inputs(device, torch.float64, count=100)
    expected = torchvision.ops.distance_box_iou(*sets, eps=0)
    assert expected.min() < -0.1
    torch.testing.assert_close(ops.box_iou(*sets, metric="diou"), expected, rtol=0, atol=1e-14)


@settings(max_examples=30)
@given(drawn=boxes_scores_and_groups())
def test_small_problems_full_of_odd_values(device, drawn):
    # Hundredths keep the areas clear of underflow, which the float64 reference does not have.
    boxes = drawn[0].round(decimals=2).to(device)
    for metric in METRICS:
        BOX_IOU.but(metric=metric).check([boxes, boxes])
        PAIRED_IOU.but(metric=metric).check([boxes, boxes.flip(0)])


@each_metric
@each_dtype(dtypes=[torch.float32, torch.float64, torch.int32])
def test_every_shape_gives_the_same_bits(device, metric, dtype):
    first, second = BOX_IOU.inputs(device, dtype, count=1030)
    op = BOX_IOU.but(metric=metric)
    pairwise = op(first, second)
    # With few columns, the kernels run down them.
    assert_same_bits(op.check([first, second[:3]]), [pairwise[:, :3]])
    assert_same_bits(op.but(paired=True).check([first, second]), [pairwise.diagonal()])


@each_metric
@each_form
def test_derivatives_are_the_references(device, metric, paired):
    first, second = BOX_IOU.inputs(device, torch.float64, count=24)
    first[::5, 2] = floats([torch.nan, torch.inf, -1e3, -torch.inf, -1e3], device)
    sets = first.view(2, 1, 12, 4), second.view(2, 12, 4)
    tangents = tuple(noise(*x.shape, dtype=x.dtype, device=device) for x in sets)

    def derivatives(library):
        def measure(*given):
            return library.box_iou(*given, metric=metric, paired=paired).to(device)

        values, pull_back = torch.func.vjp(measure, *sets)
        return pull_back(values.cos()), torch.func.jvp(measure, sets, tangents)

    expected = derivatives(reference_box_iou)
    torch.testing.assert_close(derivatives(ops), expected, rtol=1e-12, atol=1e-14)


@each_metric
def test_second_derivatives(device, metric):
    leaves = [boxes.requires_grad_() for boxes in BOX_IOU.inputs(device, torch.float64, count=4)]
    assert torch.autograd.gradgradcheck(BOX_IOU.but(metric=metric), leaves, fast_mode=True)
