"""`box_iou` of rotated boxes against clipping in exact fractions, where other libraries fail."""

import functools

import pytest
import torch

import detection_ops as ops
from tests.boxes import reference_exact
from tests.boxes.descriptor_rotated_iou import METRICS, TOLERANCE, each_precision
from tests.boxes.hard_pairs import KINDS, hard_pairs, long_and_thin, specks
from tests.boxes.rotated_inputs import ROTATED_FORMATS, written_as
from tests.support.checks import assert_within
from tests.support.inputs import floats

# Pairs from other libraries' bug reports, as "cxcywhr" in float32, and their IoU.
REPORTED = {
    "equal": ([0, 0, 180.64223, 136.36337, -54.77275], [0, 0, 180.64223, 136.36337, -54.77275], 1),
    "equal-at-45-degrees": ([0, 0, 2, 2, 45], [0, 0, 2, 2, 45], 1),
    "near-equal": (
        [25.235294, 98.885895, 181.36249, 148.55858, 75.42319],
        [25.235298, 98.88591, 181.3625, 148.55861, 75.42318],
        0.9999996,
    ),
    "a-half-turn": (
        [26.885092, 201.9648, 40.605267, 218.19733, -125.310036],
        [26.885092, 201.9648, 40.605267, 218.19733, 54.689964],
        1,
    ),
    "sides-swapped": ([46.83, 44.03, 3.9, 1.63, 0], [46.83, 44.03, 1.63, 3.9, 83.07888], 0.8548337),
    "a-sliver": (
        [135.07, 406.72, 7.9445e-7, 1971.1, -101.459366],
        [151.008, 436.2173, 302.0159, 313.7347, -178.67116],
        2.6e-9,
    ),
    "one-centre": ([0, 0, 5, 10, -30], [0, 0, 10, 5, -60], 0.4058274),
    "edges-on-one-line": (
        [824.6421, 280.28738, 565, 140, 177.80507],
        [567.33105, 270.42526, 275, 50, -92.19493],
        0.0815376,
    ),
    "the-angles-sign": (
        [1010.5, 860.0001, 12.206555, 48.826225, 55.00798],
        [1022, 870.49994, 10.816651, 43.26661, 56.30993],
        0.3687587,
    ),
    "diverged": ([160, 153, 230, 23, -37], [-1.1e17, 1.4e18, 1000, 1000, 1612], 0),
    "coordinates-in-0-to-1": (
        [0.7876625, 0.24280621, 0.31905705, 0.024036046, 159.08871],
        [0.7926625, 0.2478062, 0.31905705, 0.024036046, 160.08871],
        0.7543296,
    ),
    "crossing-ships": ([50, 50, 100, 10, 45], [50, 50, 100, 10, -45], 1 / 19),
}


def assert_exact_within(tolerance, device, sets, fmt, metrics=METRICS):
    """Paired, and on the pairwise form's diagonal."""
    exact = reference_exact.overlaps(*sets, fmt)
    sets = [boxes.to(device) for boxes in sets]
    for metric in metrics:
        measure = functools.partial(ops.box_iou, *sets, fmt, metric=metric)
        for found in (measure(paired=True), measure().diagonal()):
            assert_within(found, exact[metric], tolerance, f"{metric} of {fmt}")
            assert ((found >= 0) & (found <= 1)).all()


@pytest.mark.parametrize("name", REPORTED)
def test_reported_pairs(device, name):
    *pair, iou = REPORTED[name]
    first, second = floats(pair).split(1)
    exact = reference_exact.overlaps(first, second, "cxcywhr")["iou"]
    assert exact.item() == pytest.approx(iou, abs=1e-7)
    for dtype, tolerance in TOLERANCE.items():
        for fmt in ROTATED_FORMATS:
            sets = [written_as(floats(rows), fmt, dtype) for rows in (pair, pair[::-1])]
            assert_exact_within(tolerance, device, sets, fmt)


@each_precision
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_each_kind_of_hard_pair(device, kind, dtype):
    for seed, fmt in enumerate(ROTATED_FORMATS):
        assert_exact_within(TOLERANCE[dtype], device, hard_pairs(kind, 20, fmt, dtype, seed), fmt)


@each_precision
@pytest.mark.parametrize("aspect", [10**4, 10**6])
def test_the_error_grows_no_faster_than_the_aspect_ratio(device, aspect, dtype):
    bound = aspect * {torch.float32: 1e-7, torch.float64: 1e-15}[dtype]
    for seed, fmt in enumerate(ROTATED_FORMATS):
        sets = hard_pairs(functools.partial(long_and_thin, aspect=aspect), 20, fmt, dtype, seed)
        assert_exact_within(bound, device, sets, fmt)


def test_a_share_of_a_speck_is_as_precise_as_the_edge_that_cuts_it(device):
    ratio = 10**4
    sets = hard_pairs(functools.partial(specks, ratio=ratio), 40, "cxcywhr", torch.float32)[::-1]
    assert_exact_within(TOLERANCE[torch.float32], device, sets, "cxcywhr", ["iou", "probiou"])
    assert_exact_within(2e-7 * ratio, device, sets, "cxcywhr", ["ios", "iof"])
