"""What ROIAlign computes, forward and backward."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support import strategies
from tests.support.checks import assert_equal, assert_rounds_to, assert_within
from tests.support.inputs import each_dtype, each_layout, floats, noise, ramp

each_alignment = pytest.mark.parametrize("aligned", [False, True], ids=["legacy", "aligned"])


def test_aligned_puts_pixel_centres_at_half_coordinates(device):
    feature, roi = ramp(5, 5, device=device), floats([[0, 1, 1, 3, 3]], device)
    assert ops.roi_align(feature, roi, 2, aligned=True).flatten().tolist() == [6, 7, 11, 12]
    assert ops.roi_align(feature, roi, 2).flatten().tolist() == [9, 10, 14, 15]


def test_only_legacy_rois_are_at_least_one_pixel_wide(device):
    feature, point = ramp(5, 5, device=device), floats([[0, 2, 2, 2, 2]], device)
    assert ops.roi_align(feature, point, 1, sampling_ratio=2).item() == 15
    assert ops.roi_align(feature, point, 1, sampling_ratio=2, aligned=True).item() == 9
    assert ops.roi_align(feature, point, 1, aligned=True).item() == 0  # takes no sample


@pytest.mark.parametrize(
    ("sample", "expected"), [(-1.001, 0), (-1, 1), (-0.5, 1), (3.5, 4), (4, 4), (4.001, 0)]
)
def test_samples_count_up_to_one_pixel_outside_the_map(device, sample, expected):
    feature = ramp(1, 4, device=device) + 1
    roi = floats([[0, sample - 0.5, 0, sample + 0.5, 0]], device)
    assert ops.roi_align(feature, roi, 1, sampling_ratio=1).item() == expected


@each_dtype()
@each_alignment
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 1, 2, 3, 50])
def test_matches_the_reference(device, sampling_ratio, aligned, dtype):
    op = ROI_ALIGN.but(sampling_ratio=sampling_ratio, aligned=aligned)
    op.check(op.inputs(device, dtype))


@given(
    strategies.maps_and_rois(),
    strategies.output_sizes,
    strategies.spatial_scales,
    strategies.sampling_ratios,
    st.booleans(),
)
def test_matches_the_reference_on_any_input(device, tensors, size, scale, ratio, aligned):
    op = ROI_ALIGN.but(size=size, scales=(scale,), sampling_ratio=ratio, aligned=aligned)
    op.check([tensor.to(device) for tensor in tensors])


@each_alignment
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 3, 5])
def test_samples_that_land_on_the_border(device, sampling_ratio, aligned):
    # Whole and half corners put samples on -1 and on the map's size, give or take a rounding.
    ends = torch.cartesian_prod(torch.arange(-6, 1, 0.5), torch.arange(3, 12, 0.5))
    rois = torch.cat([torch.zeros(len(ends), 1), ends.repeat_interleave(2, 1)], 1)
    op = ROI_ALIGN.but(size=(3, 5), scales=(1.0,), sampling_ratio=sampling_ratio, aligned=aligned)
    op.check([noise(1, 2, 4, 5, device=device), rois.to(device)])


@each_alignment
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize("columns", [[0, 3, 2, 1, 4], [0, 3, 4, 1, 2]], ids=["x", "xy"])
def test_flipped_rois(device, columns, sampling_ratio, aligned):
    op = ROI_ALIGN.but(sampling_ratio=sampling_ratio, aligned=aligned)
    feature, rois = op.inputs(device)
    op.check([feature, rois[:, columns]])


@each_dtype()
def test_geometry_keeps_its_precision_far_from_the_origin(device, dtype):
    # At x = 8000 a float32 position is off by up to 1/4000 of a pixel.
    op = ROI_ALIGN.but(size=(1, 7), scales=(0.3,))
    rois = floats([[0, 26_600.1, 0.7, 26_650.3, 5.2]], device)
    op.check([noise(1, 3, 2, 8000, dtype=dtype, device=device), rois])


@each_dtype()
@pytest.mark.parametrize("sampling_ratio", [10**4, 10**9])
def test_a_huge_sampling_ratio_costs_nothing(device, sampling_ratio, dtype):
    # The mean of a linear map over a bin is its value at the bin's centre.
    roi = floats([[0, 1, 2, 5, 6]], device)
    output = ops.roi_align(ramp(8, 8, dtype, device), roi, 2, sampling_ratio=sampling_ratio)
    assert_rounds_to(output, [[26, 28], [42, 44]])


@each_alignment
@pytest.mark.parametrize("reach", [1e7, 1e12, 1e30, 3e38])
def test_work_is_bounded_by_the_map(device, reach, aligned):
    rois = floats([[0, 0, 0, reach, reach], [0, -reach, -reach, reach, reach]], device)
    op = ROI_ALIGN.but(size=(7, 7), scales=(1.0,), aligned=aligned)
    grad = torch.ones(2, 1, 7, 7, device=device)
    # At most 10 x 10 of a bin's (reach / 7)^2 samples are on the map.
    for result in op.results([torch.ones(1, 1, 8, 8, device=device), rois], grad):
        assert_within(result, torch.zeros_like(result), 100 / (reach / 7) ** 2)


@pytest.mark.parametrize("sampling_ratio", [1, 3])
def test_a_huge_roi_keeps_its_one_sample_on_the_map(device, sampling_ratio):
    roi = floats([[0, -3e9 + 2, 0, 3e9 + 2, 0]], device, torch.float64)
    output = ops.roi_align(ramp(1, 5, device=device), roi, 1, sampling_ratio=sampling_ratio)
    assert_rounds_to(output, 2 / sampling_ratio)


@each_layout()
@pytest.mark.parametrize("channels", [1, 32])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
class TestNonFiniteValues:
    """Each bin samples one pixel's centre, so its neighbours have a weight of exactly zero."""

    op = ROI_ALIGN.but(size=(4, 4), scales=(1.0,), sampling_ratio=1)

    def poisoned(self, channels, layout, poison, device):
        values = noise(1, channels, 4, 4, device=device).contiguous(memory_format=layout)
        values[0, 0, 1, 2] = poison
        return values

    def test_a_feature_reaches_only_the_bins_it_has_weight_in(
        self, device, poison, channels, layout
    ):
        feature = self.poisoned(channels, layout, poison, device)
        assert_equal(self.op(feature, floats([[0, 0, 0, 4, 4]], device)), feature)

    def test_a_gradient_reaches_only_the_pixels_it_has_weight_in(
        self, device, poison, channels, layout
    ):
        grad = self.poisoned(channels, layout, poison, device)
        tensors = [torch.zeros_like(grad), floats([[0, 0, 0, 4, 4]], device)]
        assert_equal(self.op.results(tensors, grad)[1], grad)
