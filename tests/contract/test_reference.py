"""The reference against torchvision in float64, and the checks against known errors."""

import math

import pytest
import torch

from tests.boxes import reference_nms
from tests.roi import reference_multilevel, reference_single_level
from tests.support.checks import assert_equal, assert_same_bits, assert_within, rounding_allowance
from tests.support.inputs import (
    clustered_boxes,
    each_dtype,
    floats,
    noise,
    random_groups,
    random_rois,
    split_by_image,
)

torchvision = pytest.importorskip("torchvision")

# Both sides work in float64 on values and coordinates below 100.
FLOAT64 = {"rtol": 0, "atol": 1e-12}


def assert_same_function(name, feature, rois, *arguments):
    results = []
    for library in (reference_single_level, torchvision.ops):
        leaf = feature.clone().requires_grad_()
        output = getattr(library, name)(leaf, rois, *arguments)
        grad = noise(*output.shape, dtype=torch.float64, seed=1)
        results.append([output, *torch.autograd.grad(output, leaf, grad)])
    torch.testing.assert_close(*results, **FLOAT64)


@pytest.mark.parametrize("whole_pixels", [False, True])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 1, 2, 5])
def test_roi_align(sampling_ratio, aligned, whole_pixels):
    rois = random_rois(100, 2, (26, 34)).double()
    rois = rois.round() if whole_pixels else rois
    feature = noise(2, 3, 13, 17, dtype=torch.float64)
    assert_same_function("roi_align", feature, rois, (3, 5), 0.5, sampling_ratio, aligned)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_roi_align_of_flipped_rois(sampling_ratio, aligned):
    rois = random_rois(40, 2, (13, 17)).double()[:, [0, 3, 4, 1, 2]]
    feature = noise(2, 3, 13, 17, dtype=torch.float64)
    assert_same_function("roi_align", feature, rois, (3, 5), 1.0, sampling_ratio, aligned)


@pytest.mark.parametrize("columns", [[0, 1, 2, 3, 4], [0, 3, 2, 1, 4]], ids=["upright", "flipped"])
def test_roi_pool(columns):
    rois = random_rois(100, 2, (26, 34)).double().round()[:, columns]
    feature = noise(2, 3, 13, 17, dtype=torch.float64).round()  # with ties
    # torchvision's bin edges are exact only when the output's sides are powers of two.
    assert_same_function("roi_pool", feature, rois, (2, 4), 0.5)


def test_roi_pool_treats_special_values_as_max_pool2d_does():
    feature = noise(1, 40, 4, 6)
    feature[feature > 1] = math.nan
    feature[feature < 0.5] = -math.inf
    values, argmax = torch.nn.functional.max_pool2d(feature.double(), 2, return_indices=True)
    whole = floats([[0, 0, 0, 5, 3]])
    assert_equal(reference_single_level.roi_pool(feature, whole, (2, 3)), values)
    assert_equal(reference_single_level.roi_pool_argmax(feature, whole, (2, 3)), argmax)


def test_multilevel_roi_align():
    maps = [noise(2, 3, 512 // s, 640 // s, dtype=torch.float64) for s in (4, 8, 16, 32)]
    boxes, rois = split_by_image(random_rois(60, 2, (512, 640)).double(), 2)
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    assert reference_multilevel.default_levels(rois, scales).unique().tolist() == [0, 1, 2, 3]
    pooler = torchvision.ops.MultiScaleRoIAlign(list("abcd"), 3, 2)
    torch.testing.assert_close(
        reference_multilevel.multilevel_roi_align(maps, rois, (3, 3), scales, 2),
        pooler(dict(zip("abcd", maps, strict=True)), boxes, [(512, 640)] * 2),
        **FLOAT64,
    )


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7])
def test_nms(threshold):
    boxes, scores = (tensor.double() for tensor in clustered_boxes(500))
    groups = random_groups(500, 4)
    boxes = boxes - boxes.min()  # torchvision's groups need positive coordinates
    assert_equal(
        reference_nms.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold)
    )
    assert_equal(
        reference_nms.batched_nms(boxes, scores, groups, threshold),
        torchvision.ops.batched_nms(boxes, scores, groups, threshold),
    )
    assert_equal(
        reference_nms.nms(boxes, scores, threshold, offset=1),
        torchvision.ops.nms(boxes + floats([0, 0, 1, 1]), scores, threshold),
    )


@each_dtype(dtypes=[torch.float16, torch.bfloat16])
def test_the_allowance_admits_one_rounding_but_not_two(dtype):
    a, b = noise(2, 1000, dtype=torch.float64)
    allowance = rounding_allowance(a + b, a.abs() + b.abs(), dtype)
    assert_within((a + b).to(dtype), a + b, allowance)
    with pytest.raises(AssertionError, match="more than rounding"):
        assert_within((a.to(dtype) + b).to(dtype), a + b, allowance)


def test_the_checks_notice_nan_and_the_sign_of_zero():
    with pytest.raises(AssertionError, match="more than rounding"):
        assert_within(floats([math.nan]), floats([0]), 1.0)
    with pytest.raises(AssertionError):
        assert_same_bits(floats([0.0]), floats([-0.0]))
