"""Padding rows, bad image indices and non-finite coordinates affect their own row only."""

import math

import pytest
import torch

from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_dtype, each_layout, floats, split_by_image
from tests.support.operators import each_roi_op
from tests.support.variants import forcing

ODD_ROWS = slice(1, None, 2)


def assert_odd_rows_are_filled(op, tensors, filler):
    """The odd rows hold `filler`, and nothing else changes, even if their gradient is NaN."""
    *maps, rois = tensors
    grad = op.upstream(tensors)
    grad[ODD_ROWS] = math.nan
    output, *gradients = op.results(tensors, grad)
    assert_equal(output[ODD_ROWS], torch.full_like(output[ODD_ROWS], filler))
    assert_same_bits([output[::2], *gradients], op.results([*maps, rois[::2]], grad[::2]))


@each_roi_op
@each_layout()
@each_dtype()
@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize(
    ("column", "value", "filler"), [(0, -1, 0), (3, math.nan, math.nan)], ids=["padding", "nan"]
)
def test_fillers_in_every_kernel(device, op, column, value, filler, channels, dtype, layout):
    op = op.but(size=(14, 14))
    tensors = op.inputs(device, dtype, layout, channels=channels, count=44)
    tensors[-1][ODD_ROWS, column] = value
    # CUDA splits a crowded tile's sums by the ROIs' indices, which dropping rows changes.
    with forcing({"cuda.roi.splits": False} if device == "cuda" else {}):
        assert_odd_rows_are_filled(op, tensors, filler)

    grad = op.upstream(tensors)
    expected = op.results(tensors, grad)
    grad[ODD_ROWS] = math.nan
    assert_same_bits(op.results(tensors, grad), expected)


@each_roi_op
def test_a_padding_row_may_hold_anything(device, op):
    tensors = op.inputs(device)
    tensors[-1][ODD_ROWS] = op.rows([[-1, math.nan, math.inf, -1e30, math.nan]], device)
    assert_odd_rows_are_filled(op, tensors, 0)


@each_roi_op
@pytest.mark.parametrize("column", [1, 2, 3, 4])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_non_finite_coordinate_gives_a_nan_row(device, op, value, column):
    tensors = op.inputs(device)
    tensors[-1][ODD_ROWS, column] = value
    assert_odd_rows_are_filled(op, tensors, math.nan)


@each_roi_op
@pytest.mark.parametrize("index", [2, -2, 1e6, 2**31, 2**32, 1e30, math.inf, -math.inf, math.nan])
def test_an_image_index_outside_the_batch(device, op, index):
    tensors = op.inputs(device)
    tensors[-1][ODD_ROWS, 0] = index
    if device == "cpu":
        with pytest.raises(IndexError, match=f"^{op.name}.*image"):
            op(*tensors)
    else:
        assert_odd_rows_are_filled(op, tensors, math.nan)


@each_roi_op
def test_any_index_is_outside_an_empty_batch(device, op):
    tensors = op.inputs(device, images=0, count=2)
    if device == "cpu":
        with pytest.raises(IndexError, match=f"^{op.name}.*image"):
            op(*tensors)
    else:
        assert op.results(tensors)[0].isnan().all()


@each_roi_op
def test_a_fractional_image_index_is_truncated(device, op):
    *maps, rois = op.inputs(device, count=4)
    fractional = rois.clone()
    rois[:, 0], fractional[:, 0] = floats([0, 0, 1, 1]), floats([-0.5, 0.9, 1.1, 1.9])
    assert_same_bits(op.results([*maps, fractional]), op.results([*maps, rois]))


@each_roi_op
@pytest.mark.parametrize("container", [list, tuple])
def test_a_list_holds_each_images_boxes(device, op, container):
    *maps, rois = op.inputs(device, images=3)
    boxes, rois = split_by_image(rois, 3)
    assert_same_bits(op.results([*maps, container(boxes)]), op.results([*maps, rois]))


@each_roi_op
def test_a_list_may_be_shorter_than_the_batch(device, op):
    *maps, rois = op.inputs(device, images=3)
    boxes, rois = split_by_image(rois, 2)
    assert_same_bits(op.results([*maps, boxes]), op.results([*maps, rois]))


@each_roi_op
def test_a_list_longer_than_the_batch_holds_bad_indices(device, op):
    *maps, rois = op.inputs(device, images=1)
    boxes = [rois[:2, 1:], rois[2:, 1:]]
    if device == "cpu":
        with pytest.raises(IndexError, match=f"^{op.name}.*image"):
            op(*maps, boxes)
    else:
        output = op(*maps, boxes)
        assert_same_bits(output[:2], op(*maps, rois[:2]))
        assert output[2:].isnan().all()
