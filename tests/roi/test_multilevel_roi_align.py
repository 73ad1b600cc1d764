"""How `multilevel_roi_align` chooses levels, and what it does with them."""

import math

import pytest
import torch

import detection_ops as ops
from tests.roi import reference_multilevel
from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import NCHW, NHWC, each_dtype, each_layout, floats, random_groups

FPN = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def chosen_levels(device, sides, scales=FPN, dtype=torch.float32, **options):
    """Pool boxes centred on the origin from maps that hold their own level number."""
    maps = [torch.full((1, 1, 2, 2), float(level), device=device) for level in range(len(scales))]
    rois = floats([[0, -w / 2, -h / 2, w / 2, h / 2] for w, h in sides], device, dtype)
    output = ops.multilevel_roi_align(maps, rois, 1, scales, 1, True, **options)
    return output.flatten().tolist()


def squares(*sides):
    return [(side, side) for side in sides]


@each_dtype()
@each_layout()
@pytest.mark.parametrize(("sampling_ratio", "aligned"), [(2, False), (-1, True)])
def test_matches_the_reference(device, sampling_ratio, aligned, layout, dtype):
    op = MULTILEVEL.but(sampling_ratio=sampling_ratio, aligned=aligned)
    gradients = op.check(op.inputs(device, dtype, layout))[1:]
    assert all(gradient.any() for gradient in gradients), "a level went untested"


def test_equals_roi_align_level_by_level(device):
    *maps, rois = MULTILEVEL.inputs(device)
    levels = reference_multilevel.default_levels(rois, MULTILEVEL.scales, 16, 2).to(device)
    output = MULTILEVEL(*maps, rois)
    for level, (feature, scale) in enumerate(zip(maps, MULTILEVEL.scales, strict=True)):
        single = ops.roi_align(feature, rois[levels == level], MULTILEVEL.size, scale, 2)
        assert_same_bits(output[levels == level], single)


def test_levels_change_at_powers_of_two(device):
    sides = squares(1, 111.99, 112, 223.99, 224, 447.99, 448, 1e5)
    assert chosen_levels(device, sides) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_the_formula_adds_a_millionth_of_a_level(device):
    sides = squares(224 * 2**-0.9e-6, 224 * 2**-1.1e-6)
    assert chosen_levels(device, sides, dtype=torch.float64) == [2, 1]


def test_the_level_depends_on_area_alone(device):
    assert chosen_levels(device, [(56, 896), (896, 56), (55, 896)]) == [2, 2, 1]


def test_half_precision_areas_do_not_overflow(device):
    assert chosen_levels(device, squares(300, 500), dtype=torch.float16) == [2, 3]


def test_zero_and_negative_areas_take_the_finest_level(device):
    assert chosen_levels(device, [(0, 0), (0, 900), (-900, 900)]) == [0, 0, 0]


def test_the_canonical_box_is_adjustable(device):
    sides = squares(49, 50, 100, 200)
    assert chosen_levels(device, sides, canonical_scale=100) == [0, 1, 2, 3]
    assert chosen_levels(device, sides, canonical_scale=100, canonical_level=3) == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("scales", "expected"),
    [
        pytest.param([1 / 16], [0, 0, 0, 0], id="one-level"),
        pytest.param([1 / 8, 1 / 16], [0, 0, 1, 1], id="from-stride-8"),
        pytest.param([1 / 4, 1 / 32], [0, 1, 1, 1], id="clamped-to-the-last-map"),
        pytest.param([1 / 6, 1 / 12, 1 / 24], [0, 1, 2, 2], id="not-powers-of-two"),
        pytest.param([1 / 4, 1 / 8, 1 / 8], [0, 1, 1, 1], id="repeated"),
    ],
)
def test_the_scales_set_the_range_of_levels(device, scales, expected):
    assert chosen_levels(device, squares(56, 112, 224, 448), scales) == expected


@each_dtype(dtypes=[torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8])
def test_the_caller_may_choose_levels(device, dtype):
    levels = random_groups(48, 3).to(device, dtype)[::2]
    MULTILEVEL.but(levels=levels).check(MULTILEVEL.inputs(device))


def test_chosen_levels_run_through_a_list_of_boxes(device):
    *maps, rois = MULTILEVEL.inputs(device)
    rois[:, 0] = torch.arange(24, device=device) >= 10
    op = MULTILEVEL.but(levels=random_groups(24, 3).to(device))
    assert_same_bits(op.results([*maps, [rois[:10, 1:], rois[10:, 1:]]]), op.results([*maps, rois]))


def test_chosen_levels_allow_sixteen_scales_in_any_order(device):
    scales = tuple((level * 7 % 16 + 1) / 16 for level in range(16))
    op = MULTILEVEL.but(scales=scales, levels=(torch.arange(48) % 16).to(device))
    op.check(op.inputs(device, shape=(2, 3), count=48))


@pytest.mark.parametrize("level", [-1, 3, 256, 2**32, -(2**63)])
def test_a_level_outside_the_pyramid(device, level):
    op = MULTILEVEL.but(levels=torch.tensor([0, level, 2], device=device))
    tensors = op.inputs(device, count=3)
    if device == "cpu":
        with pytest.raises(IndexError, match=r"^multilevel_roi_align.*level"):
            op(*tensors)
    else:
        assert op.check(tensors)[0][1].isnan().all()


def test_an_unused_level_gets_a_zero_gradient(device):
    op = MULTILEVEL.but(levels=torch.ones(24, dtype=torch.int64, device=device))
    tensors = op.inputs(device)
    tensors[0].fill_(math.nan)
    output, *gradients = op.results(tensors)
    assert output.isfinite().all()
    assert [bool(gradient.any()) for gradient in gradients] == [False, True, False]


def test_a_level_without_pixels_gives_zeros(device):
    op = MULTILEVEL.but(levels=(torch.arange(24) % 3).to(device))
    tensors = op.inputs(device)
    tensors[1] = tensors[1][:, :, :0]
    output = op.check(tensors)[0]
    assert_equal(output[1::3], torch.zeros_like(output[1::3]))


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float16, torch.float32, torch.bfloat16),
        (torch.float32, torch.bfloat16, torch.float16),
        (torch.float32, torch.float64, torch.float32),
    ],
    ids=["half-first", "float-first", "with-double"],
)
def test_levels_of_mixed_dtypes_are_rounded_once(device, dtypes):
    *maps, rois = MULTILEVEL.inputs(device)
    MULTILEVEL.check([*(x.to(dtype) for x, dtype in zip(maps, dtypes, strict=True)), rois])


@pytest.mark.parametrize("channels", [5, 32])
@pytest.mark.parametrize("layouts", [(NCHW, NHWC, NCHW), (NHWC, NCHW, NHWC)], ids=["nchw", "nhwc"])
def test_levels_of_mixed_layouts(device, layouts, channels):
    op = MULTILEVEL.but(size=(14, 14))
    *maps, rois = op.inputs(device, channels=channels, count=48)
    mixed = [x.contiguous(memory_format=layout) for x, layout in zip(maps, layouts, strict=True)]
    results = op.results([*mixed, rois])
    assert_same_bits(results, op.results([*maps, rois]))
    for result, layout in zip(results, [layouts[0], *layouts], strict=True):
        assert result.is_contiguous(memory_format=layout)


def test_only_some_levels_need_a_gradient(device):
    tensors = MULTILEVEL.inputs(device)
    expected = MULTILEVEL.results(tensors)[2]
    tensors[1].requires_grad_()
    MULTILEVEL(*tensors).backward(MULTILEVEL.upstream(tensors))
    assert_same_bits(tensors[1].grad, expected)
