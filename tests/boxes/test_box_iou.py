"""`box_iou`. A CPU task has up to 1,024 columns in blocks of 16, and a CUDA block up to 256."""

import math

import pytest
import torch
import torchvision
from hypothesis import given

import detection_ops as ops
from tests.boxes import reference_box_iou
from tests.boxes.descriptor_box_iou import BOX_IOU
from tests.support.checks import assert_equal
from tests.support.inputs import clustered_boxes, each_dtype, floats, noise
from tests.support.strategies import boxes_scores_and_groups

DEGENERATE = [[3, 3, 3, 3], [0, 3, 9, 3], [9, 9, 0, 0], [0, 0, math.inf, 9], [math.nan, 0, 9, 9]]


def two_sets(device, rows, columns, dtype=torch.float32):
    boxes = clustered_boxes(rows + columns, per_object=(rows + columns) // 3 + 1)[0]
    return list(boxes.to(device, dtype).split([rows, columns]))


def gradients(function, sets):
    leaves = [boxes.detach().requires_grad_() for boxes in sets]
    iou = function(*leaves)
    return torch.autograd.grad(iou, leaves, noise(*iou.shape, dtype=iou.dtype, device=iou.device))


def test_a_worked_example(device):
    boxes = floats([[0, 0, 10, 10], [0, 0, 10, 5], [10, 0, 20, 10]], device)
    assert ops.box_iou(boxes[:2], boxes).tolist() == [[1, 0.5, 0], [0.5, 1, 0]]


@given(first=boxes_scores_and_groups(), second=boxes_scores_and_groups())
def test_small_problems_full_of_odd_values(device, first, second):
    # Hundredths keep the areas clear of underflow, which the float64 reference does not have.
    BOX_IOU.check([parts[0].round(decimals=2).to(device) for parts in (first, second)])


@pytest.mark.parametrize("rows", [1, 33, 257, 4100])
@pytest.mark.parametrize("columns", [1, 3, 16, 17, 129, 256, 257])
def test_shapes(device, rows, columns):
    BOX_IOU.check(two_sets(device, rows, columns))


@each_dtype(dtypes=[torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("columns", [1024, 1025, 2100])
def test_long_rows(device, columns, dtype):
    BOX_IOU.check(two_sets(device, 70, columns, dtype))


def test_degenerate_pairs_give_zero_and_no_gradient(device):
    boxes = floats([*DEGENERATE, [0, 0, 1e30, 1e30], [0, 0, 1e-30, 1e-30], [0, 0, 8, 8]], device)
    expected = torch.zeros(8, 8)
    expected[7, 7] = 1
    assert_equal(ops.box_iou(boxes, boxes), expected)
    for gradient in gradients(ops.box_iou, [boxes[:7], boxes]):
        assert_equal(gradient, torch.zeros_like(gradient))


def test_an_infinite_derivative_of_a_zero_iou_adds_nothing(device):
    """As a square root has, beside padding, distant boxes, and boxes whose gap overflows."""
    pair = floats([[[0, 0, 8, 8]], [[2, 3, 9, 12]]], device)
    others = floats([*DEGENERATE, [20, 20, 30, 30], [-3e38, 0, -2.9e38, 1]], device)
    sets = [torch.cat([pair[0], others]), torch.cat([pair[1], floats([[0] * 4], device)])]
    sets[1] = torch.cat([sets[1], floats([[2.9e38, 0, 3e38, 1]], device)])

    def loss(*boxes):
        return ops.box_iou(*boxes).sqrt().sum()

    alone = torch.func.grad(loss, (0, 1))(*pair)
    for gradient, expected in zip(torch.func.grad(loss, (0, 1))(*sets), alone, strict=True):
        assert_equal(gradient[:1], expected)
        assert_equal(gradient[1:], torch.zeros_like(gradient[1:]))

    tangents = [torch.ones_like(boxes) for boxes in sets]
    tangents[0][1:] = math.inf
    assert torch.func.jvp(ops.box_iou, tuple(sets), tuple(tangents))[1].isfinite().all()


def test_boxes_that_only_touch_have_no_gradient(device):
    sets = floats([[[0, 0, 4, 4]], [[4, 1, 8, 3]]], device)
    assert not any(gradient.any() for gradient in gradients(ops.box_iou, sets))


def test_large_integers_are_exact(device):
    boxes = torch.tensor([[0, 0, 4, 1], [1, 0, 3, 1]], device=device) + 2**40
    assert ops.box_iou(boxes, boxes).tolist() == [[1, 0.5], [0.5, 1]]


@pytest.mark.parametrize(
    ("first", "second"), [((3,), (3,)), ((), (3,)), ((2, 1), (3,)), ((0,), (1,))], ids=str
)
def test_leading_axes_broadcast(device, first, second):
    sets = two_sets(device, 300 * math.prod(first) + 1, 20 * math.prod(second))
    BOX_IOU.check([sets[0][1:].view(*first, 300, 4), sets[1].view(*second, 20, 4)])


def test_leading_axes_that_do_not_broadcast():
    with pytest.raises(ValueError, match=r"^box_iou: boxes2 must .*\[2, 5, 4\], got \[3, 5, 4\]"):
        ops.box_iou(torch.ones(2, 5, 4), torch.ones(3, 5, 4))


@each_dtype(dtypes=[torch.float16, torch.float32, torch.int64])
@pytest.mark.parametrize("fmt", ["xywh", "cxcywh"])
def test_other_formats(device, fmt, dtype):
    sets = [boxes.abs() for boxes in two_sets(device, 40, 30, torch.int64)]
    corners = [torchvision.ops.box_convert(boxes.float(), fmt, "xyxy") for boxes in sets]
    assert_equal(ops.box_iou(*(boxes.to(dtype) for boxes in sets), fmt), ops.box_iou(*corners))


@pytest.mark.parametrize("on_a_grid", [False, True], ids=["anywhere", "shared-edges"])
def test_gradients_are_torchvisions(device, on_a_grid):
    sets = two_sets(device, 60, 50, torch.float64)
    if on_a_grid:
        # No two only touch. There, torchvision's gradient depends on the version of PyTorch.
        sets = [(boxes / 8).round() + floats([0, 0, 0.5, 0.5], device) for boxes in sets]
    expected = gradients(torchvision.ops.box_iou, sets)
    torch.testing.assert_close(gradients(ops.box_iou, sets), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("side", [0, 1])
def test_the_gradient_of_one_side_alone(device, side):
    sets = two_sets(device, 60, 50, torch.float64)

    def of_one_side(boxes):
        return ops.box_iou(*(boxes if i == side else sets[i] for i in range(2)))

    assert_equal(gradients(of_one_side, [sets[side]])[0], gradients(ops.box_iou, sets)[side])


@each_dtype(dtypes=[torch.float16, torch.bfloat16, torch.float32])
def test_gradients_have_the_boxes_type(device, dtype):
    sets = two_sets(device, 60, 50, dtype)
    expected = gradients(
        lambda *given: reference_box_iou.box_iou(*given).to(device, torch.float32), sets
    )
    torch.testing.assert_close(gradients(ops.box_iou, sets), expected)


@pytest.mark.parametrize("fmt", ["xyxy", "cxcywh"])
def test_forward_and_second_derivatives(device, fmt):
    first, second = (boxes.abs() for boxes in two_sets(device, 6, 4, torch.float64))
    leaves = [first.view(2, 3, 4).requires_grad_(), second.requires_grad_()]
    function = BOX_IOU.but(fmt=fmt)
    assert function(*leaves).count_nonzero() > 4
    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, leaves)
