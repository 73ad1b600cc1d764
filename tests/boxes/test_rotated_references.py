"""The exact reference against closed forms, and the float64 one against that."""

import math

import pytest
import torch

from tests.boxes import reference_box_iou, reference_exact
from tests.boxes.descriptor_rotated_iou import METRICS
from tests.boxes.hard_pairs import hard_pairs, ordinary
from tests.boxes.rotated_inputs import degenerate_boxes, each_rotated_format
from tests.support.checks import assert_within


def test_a_square_and_its_eighth_turn_share_a_regular_octagon():
    found = reference_exact.ratios([0, 0, 2, 2, 0], [0, 0, 2, 2, 45], "cxcywhr")
    share = 2 * math.sqrt(2) - 2
    assert found == pytest.approx({"iou": math.sqrt(0.5), "ios": share, "iof": share}, abs=1e-15)


def test_probiou_of_equal_squares_a_side_apart():
    # The variances sum to 120^2 / 6, so the Bhattacharyya distance is 6 / 4.
    found = reference_exact.probiou([0, 0, 120, 120, 0], [120, 0, 120, 120, 0], "cxcywhr")
    assert found == pytest.approx(1 - math.sqrt(1 - math.exp(-1.5)), abs=1e-7)


@pytest.mark.parametrize("radians", [0, 0.7, -2, 4, 1e22, -1e308])
def test_sines_and_cosines(radians):
    _, u, _ = reference_exact.rectangle([0, 0, 2, 2, radians], "cxcywha")
    assert list(map(float, u)) == pytest.approx([math.cos(radians), math.sin(radians)], abs=1e-15)


@each_rotated_format
def test_the_float64_reference(fmt):
    first, second = hard_pairs(ordinary, 40, fmt, torch.float64)
    degenerate = degenerate_boxes(fmt, torch.float64)
    first[: len(degenerate) : 3] = degenerate[::3]
    exact = reference_exact.overlaps(first, second, fmt)
    for metric in METRICS:
        found = reference_box_iou.box_iou(first, second, fmt, metric=metric, paired=True)
        assert_within(found, exact[metric], 1e-11, metric)
