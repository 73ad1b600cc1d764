"""`box_iou` of rotated boxes: conventions, shapes, and what holds to the bit."""

import itertools

import pytest
import torch
import torchvision

import detection_ops as ops
from tests.boxes.descriptor_rotated_iou import (
    METRICS,
    PAIRED_ROTATED_IOU,
    ROTATED_IOU,
    TOLERANCE,
    each_iou_metric,
    each_precision,
)
from tests.boxes.hard_pairs import any_size, every_kind, hard_pairs
from tests.boxes.rotated_inputs import (
    degenerate_boxes,
    each_rotated_format,
    rotated_clusters,
    written_as,
)
from tests.support.checks import assert_equal, assert_same_bits, assert_within
from tests.support.inputs import clustered_boxes, each_dtype, floats


@pytest.mark.parametrize(
    ("fmt", "rising", "right_end"),
    [
        # A bar from (0, 6) to (8, 0), which rises to the right on screen, and a speck on that end.
        ("cxcywhr", [4, 3, 10, 1, 36.87], [7.2, 0.6, 0.2, 0.2, 0]),
        ("cxcywha", [4, 3, 10, 1, -0.6435], [7.2, 0.6, 0.2, 0.2, 0]),
        ("xywhr", [-0.3, 5.6, 10, 1, 36.87], [7.1, 0.5, 0.2, 0.2, 0]),
        (
            "xyxyxyxy",
            [-0.3, 5.6, 7.7, -0.4, 8.3, 0.4, 0.3, 6.4],
            [7.1, 0.5, 7.3, 0.5, 7.3, 0.7, 7.1, 0.7],
        ),
    ],
)
def test_the_angles_direction(device, fmt, rising, right_end):
    share = ops.box_iou(floats([right_end], device), floats([rising], device), fmt, metric="iof")
    assert share.item() == pytest.approx(1, abs=1e-4)


@pytest.mark.skipif(
    not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="needs torchvision's rotated IoU"
)
@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_ordinary_pairs_have_torchvisions_iou(device, fmt):
    boxes = rotated_clusters(100, per_object=50)[0]
    sets = torchvision.ops.box_convert(boxes, "cxcywhr", fmt).split([60, 40])
    expected = torchvision.ops.box_iou(*sets, fmt)
    assert (expected > 0.1).sum() > 500
    assert_within(ops.box_iou(*(boxes.to(device) for boxes in sets), fmt), expected, 1e-6)


@pytest.mark.parametrize("metric", ["iou", "ios", "iof"])
def test_whole_pixels_at_right_angles_give_the_upright_values(device, metric):
    boxes = clustered_boxes(60, per_object=30)[0].round().to(device)
    centre, size = torchvision.ops.box_convert(boxes, "xyxy", "cxcywh").split(2, 1)
    turns = torch.arange(-30, 30, device=device)[:, None]
    rotated = torch.cat([centre, size.where(turns % 2 == 0, size.flip(1)), 90 * turns], 1)
    expected = ops.box_iou(boxes, boxes, metric=metric)
    assert_equal(ops.box_iou(rotated, rotated, "cxcywhr", metric=metric), expected)


def test_corners_may_start_anywhere_and_go_either_way(device):
    boxes = written_as(rotated_clusters(20, per_object=21)[0], "xyxyxyxy", torch.float64).to(device)
    expected, corners = ops.box_iou(boxes, boxes, "xyxyxyxy"), boxes.view(-1, 4, 2)
    for start, winding in itertools.product(range(4), [corners, corners.flip(1)]):
        found = ops.box_iou(winding.roll(start, 1).flatten(1), boxes, "xyxyxyxy")
        assert_within(found, expected, TOLERANCE[torch.float64])


@each_rotated_format
@each_precision
def test_a_box_overlaps_itself_by_exactly_one(device, fmt, dtype):
    boxes = written_as(rotated_clusters(2000)[0], fmt, dtype).to(device)
    for metric in ("iou", "ios", "iof"):
        assert (ops.box_iou(boxes, boxes, fmt, metric=metric, paired=True) == 1).all()


@each_rotated_format
@each_precision
def test_pairwise_paired_and_swapped_give_the_same_bits(device, fmt, dtype):
    first, second = (boxes.to(device) for boxes in every_kind(12, fmt, dtype))
    for metric in METRICS:
        pairwise = ops.box_iou(first, second, fmt, metric=metric)
        paired = ops.box_iou(first, second, fmt, metric=metric, paired=True)
        assert_same_bits(pairwise.diagonal(), paired)
        # With few columns, the kernels run down them.
        assert_same_bits(ops.box_iou(first, second[:3], fmt, metric=metric), pairwise[:, :3])
        if metric != "iof":
            assert_same_bits(ops.box_iou(second, first, fmt, metric=metric).T, pairwise)


@each_rotated_format
@each_dtype()
def test_every_value_is_from_zero_to_one(device, fmt, dtype):
    for sets in (every_kind(200, fmt, dtype), hard_pairs(any_size, 3000, fmt, dtype)):
        for metric in METRICS:
            found = ops.box_iou(*(x.to(device) for x in sets), fmt, metric=metric, paired=True)
            assert ((found <= 1) & ~found.signbit()).all()


@each_rotated_format
@each_precision
def test_degenerate_and_non_finite_boxes_overlap_nothing(device, fmt, dtype):
    proper = written_as(floats([[4, 4, 6, 5, 30]]), fmt, dtype)
    boxes = torch.cat([degenerate_boxes(fmt, dtype), proper]).to(device)
    for metric in METRICS:
        found = ops.box_iou(boxes, boxes, fmt, metric=metric)
        assert found.nonzero().tolist() == [[len(boxes) - 1] * 2]
        assert_equal(ops.box_iou(boxes, boxes, fmt, metric=metric, paired=True), found.diagonal())


@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 1), (1, 1025), (1025, 1), (33, 17), (257, 11), (3, 257)]
)
def test_shapes_either_side_of_a_tile(device, rows, columns):
    sets = ROTATED_IOU.crowd(rows + columns, device, torch.float32, seed=0).split([rows, columns])
    ROTATED_IOU.but(metric="iof").check(sets)


@each_iou_metric
@pytest.mark.parametrize("op", [ROTATED_IOU, PAIRED_ROTATED_IOU], ids=["pairwise", "paired"])
def test_leading_axes_broadcast(device, op, metric):
    first, second = op.crowd(25, device, torch.float64, seed=0).split([10, 15])
    op.but(metric=metric).check([first.view(2, 1, 5, 5), second.view(3, 5, 5)])


def test_paired_rows_of_several_tiles_and_images(device):
    sets = PAIRED_ROTATED_IOU.inputs(device, count=2 * 1030)
    PAIRED_ROTATED_IOU.check([boxes.view(2, 1030, 5) for boxes in sets])


def test_large_integers_are_exact(device):
    boxes = torch.tensor([[2**40, 2**40, 4, 2, 0], [2**40 + 1, 2**40, 2, 2, 90]], device=device)
    assert ops.box_iou(boxes, boxes, "cxcywhr").tolist() == [[1, 0.5], [0.5, 1]]


def test_an_edge_that_overflows_float32_is_still_clipped(device):
    first = floats([[-5e-4, -8.397367e37, 1e-3, 1.6794735e38, 0]], device)
    second = floats([[1.47e-39, 1.2070165e37, 1, 3.4028235e38, 180]], device)
    found = ops.box_iou(first, second, "xywhr", metric="iof")
    # The second reaches up and left from its corner, over half of the first's width.
    assert found.item() == pytest.approx((8.397367e37 + 1.2070165e37) / 1.6794735e38 / 2, abs=1e-6)
