"""`deform_conv2d`, beyond what the contract suite asks of every op."""

import itertools
import math

import pytest
import torch
import torchvision
from torch.autograd import gradcheck

import detection_ops as ops
from tests.deform.descriptor_convolution import CONVOLUTION
from tests.deform.sampling_op import assert_close
from tests.support.checks import assert_same_bits
from tests.support.inputs import each_dtype, each_layout, floats
from tests.support.modes import deterministic, on_gpu_wait
from tests.support.views import VIEWS

HALVES = [torch.float16, torch.bfloat16]
POINTWISE = CONVOLUTION.but(stride=1, padding=0, dilation=1)
each_geometry = pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation"),
    [
        ((3, 3), 1, 1, 1),
        ((1, 1), 1, 0, 1),
        ((1, 3), (3, 2), (0, 4), (5, 1)),
        ((4, 2), (1, 4), (3, 0), (2, 3)),
        ((7, 5), 9, 0, 1),
    ],
    ids=["usual", "pointwise", "strided", "dilated", "one-pixel"],
)


def test_a_worked_example(device):
    maps = floats([[1, 2, 3], [4, 5, 6]], device)[None, None]
    # Half a pixel down, and then half a pixel off the right edge.
    offset = floats([0.5, 0, 0, 1.5], device).view(1, 4, 1, 1)
    weight, mask = (
        floats([1, 100], device).view(1, 1, 1, 2),
        floats([2, 1], device).view(1, 2, 1, 1),
    )
    output = ops.deform_conv2d(maps, offset, weight, floats([0.25], device), stride=2, mask=mask)
    assert output.tolist() == [[[[2 * 2.5 + 100 * 1.5 + 0.25]]]]


@each_geometry
@pytest.mark.parametrize("given", [3, 5], ids=["plain", "modulated"])
def test_it_matches_torchvision_and_the_reference(device, given, kernel, stride, padding, dilation):
    op = CONVOLUTION.but(stride=stride, padding=padding, dilation=dilation)
    tensors = op.inputs(device, torch.float64, kernel=kernel)[:given]
    # One image has whole offsets, as at the start of training. Another's use every bit.
    tensors[1][0].round_()
    tensors[1][1] *= math.pi / 3
    grad = op.upstream(tensors)
    theirs = op.results([x.cpu() for x in tensors], grad.cpu(), torchvision.ops)
    op.compare(tensors, op.check(tensors, grad), theirs)


@each_geometry
def test_zero_offsets_give_a_convolution(device, kernel, stride, padding, dilation):
    op = CONVOLUTION.but(stride=stride, padding=padding, dilation=dilation)
    maps, offset, weight, bias, _ = op.inputs(device, torch.float64, kernel=kernel)
    expected = torch.conv2d(maps.cpu(), weight.cpu(), bias.cpu(), groups=2, **op.options)
    assert_close(op(maps, offset * 0, weight, bias), expected, torch.float64)


@pytest.mark.parametrize("given", [3, 5], ids=["plain", "modulated"])
def test_every_derivative_by_finite_differences(device, given):
    sizes = {"count": 1, "channels": 2, "filters": 2, "kernel": (2, 1), "shape": (3, 2)}
    tensors = CONVOLUTION.inputs(device, torch.float64, **sizes)[:given]
    assert gradcheck(CONVOLUTION, [x.requires_grad_() for x in tensors], check_forward_ad=True)


@each_layout()
@each_dtype(dtypes=[torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("count", "channels", "filters", "groups", "offset_groups"),
    [
        (1, 1, 1, 1, 1),
        (2, 3, 5, 1, 1),
        (2, 30, 9, 3, 2),
        (5, 30, 4, 2, 5),
        (2, 16, 16, 16, 1),
        (1, 16, 2, 2, 16),
        (1, 64, 32, 1, 4),
        (3, 136, 8, 1, 1),
    ],
)
def test_any_channels_and_groups(
    device, count, channels, filters, groups, offset_groups, dtype, layout
):
    sizes = {"channels": channels, "filters": filters, "groups": groups}
    tensors = CONVOLUTION.inputs(
        device, dtype, layout, count=count, offset_groups=offset_groups, **sizes
    )
    with deterministic():
        CONVOLUTION.check(tensors)
        CONVOLUTION.check(tensors[:3])


@pytest.mark.parametrize(("count", "groups"), [(3, 1), (3, 2), (2, 4)])
def test_several_large_images_write_straight_to_nchw(device, count, groups):
    tensors = CONVOLUTION.inputs(device, count=count, filters=12, groups=groups, shape=(23, 19))
    with deterministic():
        CONVOLUTION.check(tensors)


@each_dtype()
def test_samples_on_and_beyond_the_borders(device, dtype):
    # An image for each offset, which takes the first pixel to each other and between them.
    far = [-6e4, -300, 300, 6e4]
    ys, xs = (far + (torch.arange(-4, 2 * side + 3) / 2).tolist() for side in (2, 3))
    moves = floats(list(itertools.product(ys, xs)), device, dtype)
    sizes = {"count": len(moves), "offset_groups": 1, "kernel": (1, 1), "shape": (2, 3)}
    tensors = POINTWISE.inputs(device, dtype, **sizes)
    tensors[1] = moves[:, :, None, None].expand_as(tensors[1])
    POINTWISE.check(tensors)


@each_dtype(dtypes=[torch.float32, torch.float64])
@pytest.mark.parametrize("far", [2.0**31, -(2.0**31), 2.0**32, 3e38, -3e38])
def test_vast_offsets_sample_nothing(device, far, dtype):
    maps, offset, weight, _, _ = CONVOLUTION.inputs(device, dtype)
    offset[0, ::2], offset[1:, 1::2] = far, far
    assert not any(result.any() for result in CONVOLUTION.results([maps, offset, weight]))


def test_a_small_offset_is_as_precise_far_from_the_first_pixel(device):
    # In float32, 20,000 + 0.0001 is 20,000.
    sizes = {"count": 1, "channels": 2, "offset_groups": 1, "kernel": (1, 1), "shape": (1, 20_000)}
    maps, offset, weight, *_ = POINTWISE.inputs(device, **sizes)
    POINTWISE.check([maps, torch.full_like(offset, 1e-4), weight])


@each_dtype(dtypes=[torch.float16, torch.float32])
@pytest.mark.parametrize("channel", [14, 15], ids=["dy", "dx"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_an_offset_that_is_not_finite_spoils_its_own_output_alone(device, bad, channel, dtype):
    tensors = CONVOLUTION.inputs(device, dtype)
    grad = CONVOLUTION.upstream(tensors)
    tensors[1][1, channel, 2, 1] = 1000
    expected = CONVOLUTION.reference_results(tensors, grad)
    expected[0][1, 3:, 2, 1] = math.nan  # the second offset group feeds the second group's filters
    tensors[1][1, channel, 2, 1] = bad
    results = CONVOLUTION.results(tensors, grad)
    CONVOLUTION.compare(tensors, results[:2], expected[:2])
    # So a loss scaler skips the step.
    assert results[3][3:].isnan().any()
    assert results[3][:3].isfinite().all()


@each_layout()
@each_layout("other_layout")
@each_dtype(dtypes=[torch.bfloat16, torch.float32])
def test_results_take_the_layout_of_the_input(device, dtype, layout, other_layout):
    maps, *others = CONVOLUTION.inputs(device, dtype, other_layout)
    tensors = [maps.contiguous(memory_format=layout), *others]
    grad = CONVOLUTION.upstream(tensors).contiguous(memory_format=other_layout)
    for result in CONVOLUTION.check(tensors, grad):
        assert result.dim() == 1 or result.is_contiguous(memory_format=layout)


@each_layout()
@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.__name__)
def test_views_that_would_suit_vector_loads(device, view, layout):
    tensors = CONVOLUTION.inputs(device, torch.bfloat16, layout, channels=32, filters=16)
    CONVOLUTION.check([*map(view, tensors)], view(CONVOLUTION.upstream(tensors)))


def test_offsets_and_a_mask_split_from_one_tensor_and_the_gradient_of_a_sum(device):
    maps, offset, weight, bias, mask = tensors = CONVOLUTION.inputs(device)
    offset, mask = torch.cat([offset, mask], 1).split([24, 12], 1)
    ones = torch.ones((), device=device).expand_as(CONVOLUTION.upstream(tensors))
    CONVOLUTION.check([maps, offset, weight, bias, mask], ones)


@each_dtype(dtypes=[torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("places", [(1,), (2,), (3, 4)], ids=["offset", "weight", "bias-and-mask"])
@each_dtype("other_dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_types_mix(device, dtype, places, other_dtype):
    tensors = CONVOLUTION.inputs(device, dtype)
    CONVOLUTION.check([x.to(other_dtype) if i in places else x for i, x in enumerate(tensors)])


@each_dtype("low", HALVES)
@each_dtype()
def test_autocast_lowers_the_input_and_keeps_the_offsets(device, dtype, low):
    maps, *others = CONVOLUTION.inputs(device, shape=(3, 300))
    others[0][:, 1::2] += 150  # half types would lose the fraction
    maps, grad = maps.to(dtype), CONVOLUTION.upstream([maps, *others])
    lowered = maps if dtype == torch.float64 else maps.to(low)
    expected = CONVOLUTION.check([lowered, *others], grad.to(lowered.dtype))
    expected[1] = expected[1].to(dtype)
    with torch.autocast(device, low):
        assert_same_bits(CONVOLUTION.results([maps, *others], grad.to(lowered.dtype)), expected)


@pytest.mark.parametrize("place", range(5), ids=CONVOLUTION.names)
def test_one_gradient_alone(device, place):
    tensors = CONVOLUTION.inputs(device)
    grad = CONVOLUTION.upstream(tensors)
    exact = CONVOLUTION.reference_results(tensors, grad)[1 + place]
    leaf = tensors[place].requires_grad_()
    assert_close(*torch.autograd.grad(CONVOLUTION(*tensors), leaf, grad), exact, torch.float32)


@each_layout()
@pytest.mark.parametrize(
    "sizes",
    [{"filters": 0}, {"channels": 0, "groups": 1}, {"shape": (0, 5)}],
    ids=["filters", "channels", "pixels"],
)
@pytest.mark.parametrize("given", [3, 5], ids=["plain", "with-bias"])
def test_an_empty_axis(device, given, sizes, layout):
    op = CONVOLUTION.but(padding=2)
    tensors = op.inputs(device, layout=layout, **sizes)[:given]
    grad = op.upstream(tensors)
    expected = [torch.zeros_like(tensor) for tensor in (grad, *tensors)]
    if given == 5:
        expected[0] += tensors[3][:, None, None]
        expected[4] = grad.sum((0, 2, 3))
    with deterministic():
        torch.testing.assert_close(op.results(tensors, grad), expected)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
@each_layout()
def test_it_never_waits(layout):
    tensors = CONVOLUTION.inputs("cuda", torch.float16, layout)
    grad = CONVOLUTION.upstream(tensors)
    expected = CONVOLUTION.results(tensors, grad)
    with on_gpu_wait("error"):
        results = CONVOLUTION.results(tensors, grad)
    assert_same_bits(results, expected)


def test_results_too_large_for_any_memory(device):
    one = torch.ones((), device=device)
    maps, offset = one.expand(2**10, 1, 2**15, 2**15), one.expand(2**10, 2, 2**15, 2**15)
    with pytest.raises(torch.OutOfMemoryError):
        ops.deform_conv2d(maps, offset, one.expand(2**10, 1, 1, 1))
    # Here it is the copy of one image.
    with pytest.raises(torch.OutOfMemoryError):
        ops.deform_conv2d(
            maps[:1].expand(-1, 2**20, -1, -1),
            offset[:1, :, :1, :1],
            one.expand(1, 2**20, 1, 1),
            stride=2**15,
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"weight": torch.ones(6, 3, 3, 2)},
            "weight must be of shape [O, C / groups, kh, kw], where groups divides C and O, "
            "for input [30, 8, 7, 5] and weight [6, 3, 3, 2], got [6, 3, 3, 2]",
        ),
        ({"stride": 1}, "= [30, 24, 7, 3], got [30, 24, 4, 3]"),
        (
            {"offset": torch.ones(30, 18, 4, 3)},
            "for input [30, 8, 7, 5] and weight [6, 4, 3, 2], got [30, 18, 4, 3]",
        ),
        ({"mask": torch.ones(30, 6, 4, 3)}, "= [30, 12, 4, 3], got [30, 6, 4, 3]"),
    ],
)
def test_errors_name_the_shapes_that_disagree(change, message):
    with pytest.raises(ValueError, match=r"^deform_conv2d: ") as caught:
        ops.deform_conv2d(**CONVOLUTION.arguments("cpu") | change)
    assert str(caught.value).endswith(message)
