"""What ROIPool computes, forward and backward."""

import math

import pytest
import torch
from hypothesis import given
from torch.nn.functional import max_pool2d

import detection_ops as ops
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support import strategies
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_dtype, each_layout, floats, noise, ramp


@each_dtype()
@pytest.mark.parametrize("size", [(1, 1), (2, 5), (7, 7)], ids=str)
def test_matches_the_reference(device, size, dtype):
    op = ROI_POOL.but(size=size)
    op.check(op.inputs(device, dtype))


@given(strategies.maps_and_rois(), strategies.output_sizes, strategies.spatial_scales)
def test_matches_the_reference_on_any_input(device, tensors, size, scale):
    ROI_POOL.but(size=size, scales=(scale,)).check([tensor.to(device) for tensor in tensors])


@pytest.mark.parametrize(
    ("corner", "pixel"),
    [(0.5, 1), (1.5, 2), (2.5, 3), (2.49, 2), (0.49999999999999994, 0), (-0.49, 0), (-0.5, None)],
)
def test_corners_round_half_away_from_zero(device, corner, pixel):
    roi = floats([[0, corner, 0, corner, 0]], device, torch.float64)
    output = ops.roi_pool(ramp(1, 5, device=device) + 10, roi, 1)
    assert output.item() == (0 if pixel is None else 10 + pixel)


@pytest.mark.parametrize("bins", [3, 7, 11, 13])
def test_bin_edges_are_exact_for_every_width(device, bins):
    rois = floats([[0, 0, 0, last, 0] for last in range(150)], device)
    rising = ramp(1, 160, device=device)
    # A rising row shows each bin's last pixel, and a falling one its first.
    ROI_POOL.but(size=(1, bins), scales=(1.0,)).check([torch.cat([rising, -rising], 1), rois])


def test_an_empty_bin_gives_zero_and_takes_no_gradient(device):
    tensors = [ramp(1, 2, device=device) - 5, floats([[0, 0, 0, 3, 0]], device)]
    op = ROI_POOL.but(size=(1, 2), scales=(1.0,))
    output, gradient = op.results(tensors, floats([[[[3, math.nan]]]], device))
    assert output.flatten().tolist() == [-4, 0]
    assert gradient.flatten().tolist() == [0, 3]


def test_a_flipped_roi_is_the_pixel_at_its_first_corner(device):
    output = ops.roi_pool(ramp(5, 5, device=device), floats([[0, 3, 2, 0, 0]], device), 2)
    assert output.flatten().tolist() == [13] * 4


@each_dtype()
@each_layout()
@pytest.mark.parametrize("channels", [3, 40])
@pytest.mark.parametrize(
    "palette",
    [
        pytest.param([0, 1], id="ties"),
        pytest.param([-1, -0.0, 0.0], id="signed-zeros"),
        pytest.param([-math.inf], id="all-minus-inf"),
        pytest.param([-math.inf, -1, -1, math.inf], id="infinities"),
        pytest.param([1, 2, 3, math.inf, math.nan], id="nan"),
    ],
)
def test_special_values_and_ties_follow_max_pool2d(device, palette, channels, layout, dtype):
    choice = (noise(1, channels, 6, 8) * 1000).long() % len(palette)
    feature = floats(palette, dtype=torch.float64)[choice].requires_grad_()
    grad = noise(1, channels, 2, 4, dtype=dtype)
    pooled = max_pool2d(feature, (3, 2))
    (gradient,) = torch.autograd.grad(pooled, feature, grad.double())

    op = ROI_POOL.but(size=(2, 4), scales=(1.0,))
    whole = floats([[0, 0, 0, 7, 5]], device)
    tensors = [feature.detach().to(device, dtype, memory_format=layout), whole]
    results = op.results(tensors, grad.to(device))
    assert_same_bits(results[0], pooled.to(dtype))
    assert_same_bits(op(*tensors), pooled.to(dtype))  # which tracks no argmax
    assert_equal(results[1], gradient.to(dtype))


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_non_finite_gradient_reaches_only_its_winner(device, poison):
    tensors = [ramp(2, 4, device=device), floats([[0, 0, 0, 3, 1]], device)]
    op = ROI_POOL.but(size=(1, 2), scales=(1.0,))
    gradient = op.results(tensors, floats([[[[poison, 2]]]], device))[1]
    assert_equal(gradient[0, 0], floats([[0, 0, 0, 0], [0, poison, 0, 2]]))


@pytest.mark.parametrize("reach", [2e4, 3e9, 1e12, 1e30, 3e38])
def test_work_is_bounded_by_the_map(device, reach):
    rois = [[0, 0, 0, reach, reach], [0, -reach, -reach, reach, reach], [0, reach, 0, reach, 4]]
    op = ROI_POOL.but(size=(2, 7), scales=(1.0,))
    op.check([noise(1, 3, 8, 8, device=device), floats(rois, device)])
