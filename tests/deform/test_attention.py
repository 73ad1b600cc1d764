"""`ms_deform_attn`, beyond what the contract suite asks of every op."""

import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck
from torch.nn.functional import grid_sample

import detection_ops as ops
from tests.deform.descriptor_attention import ATTENTION, RAGGED_ATTENTION, SHAPES
from tests.deform.sampling_op import assert_close, off_pixels
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_dtype, floats, noise
from tests.support.modes import deterministic, on_gpu_wait
from tests.support.operators import each_of

HALVES = [torch.float16, torch.bfloat16]
each_form = each_of(ATTENTION, RAGGED_ATTENTION)


class GridSample:
    """The fallback that models use, as a library."""

    @staticmethod
    def ms_deform_attn(value, spatial_shapes, sampling_locations, attention_weights):
        batch, _, heads = attention_weights.shape[:3]
        levels = (
            value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in spatial_shapes], 2)
        )
        grids = 2 * sampling_locations.transpose(1, 2).flatten(0, 1) - 1
        samples = [
            grid_sample(maps.unflatten(2, shape), grid, align_corners=False)
            for maps, shape, grid in zip(levels, spatial_shapes, grids.unbind(2), strict=True)
        ]
        weights = attention_weights.transpose(1, 2).flatten(0, 1)[:, None]
        output = (torch.stack(samples, 3) * weights).sum((3, 4))
        return output.unflatten(0, (batch, heads)).permute(0, 3, 1, 2).flatten(2)


def test_a_worked_example(device):
    value = floats([1, 2, 3, 4, 5, 6, 10], device).view(1, 7, 1, 1)
    # A pixel's centre, between four pixels, on the left edge, and a quarter past the 1 x 1 level.
    locations = floats([[0.5, 0.75], [1 / 3, 0.5], [0, 0.25], [0.75, 0.5]], device)
    weights = torch.eye(4, device=device).view(1, 4, 1, 4)
    output = ops.ms_deform_attn(
        value, [(2, 3), (1, 1)], locations.expand(1, 4, 1, 4, 2), weights, points_per_level=[3, 1]
    )
    torch.testing.assert_close(output.flatten(), floats([5, 3, 0.5, 7.5], device))


def test_it_matches_grid_sample(device):
    tensors = ATTENTION.inputs(device, torch.float64)
    tensors[1] = tensors[1] + noise(*tensors[1].shape, dtype=torch.float64, device=device) / 100
    grad = ATTENTION.upstream(tensors)
    theirs = ATTENTION.results([x.cpu() for x in tensors], grad.cpu(), GridSample)
    torch.testing.assert_close(
        ATTENTION.results(tensors, grad), theirs, rtol=0, atol=1e-12, check_device=False
    )


@each_form
def test_every_derivative_by_finite_differences(device, op):
    tensors = op.inputs(device, torch.float64, count=2, images=1, heads=1, channels=1, points=2)
    leaves = [tensor.requires_grad_() for tensor in tensors[:3]]
    assert gradcheck(lambda *given: op(*given, *tensors[3:]), leaves, check_forward_ad=True)


@each_dtype(dtypes=[torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("heads", "channels", "points"),
    [
        (1, 1, 1),
        (5, 3, 7),
        (2, 12, 2),
        (8, 32, 4),
        (1, 33, 3),
        (3, 72, 1),
        (1, 300, 2),
        (2, 16, 23),
    ],
)
def test_any_number_of_heads_channels_and_points(device, heads, channels, points, dtype):
    sizes = {"heads": heads, "channels": channels, "points": points}
    ATTENTION.check(ATTENTION.inputs(device, dtype, count=19, **sizes))


@pytest.mark.parametrize(
    ("shapes", "points"),
    [
        ([(1, 1)], None),
        ([(1, 70), (70, 1)], [2, 5]),
        ([(side, 17 - side) for side in range(1, 17)], None),
        ([(4, 5), (0, 3), (2, 0), (2, 3)], None),
        ([(4, 5), (3, 3), (2, 3)], [0, 3, 0]),
    ],
    ids=["one-pixel", "lines", "16-levels", "empty-levels", "levels-without-points"],
)
@pytest.mark.parametrize("as_tensor", [False, True], ids=["list", "tensor"])
def test_odd_levels(device, as_tensor, shapes, points):
    op = ATTENTION.but(spatial_shapes=shapes, points_per_level=points)
    tensors = op.inputs(device, count=9, points=2)
    if as_tensor:
        op = op.but(spatial_shapes=torch.tensor(shapes, device=device))
    with deterministic():
        op.check(tensors)


@each_dtype()
def test_samples_on_and_beyond_the_borders(device, dtype):
    # Sides that are powers of two keep these exact in every type: each pixel, and between them.
    ys, xs = ((torch.arange(-4, 2 * side + 5) / 2 / side).tolist() for side in (4, 8))
    far = [-6e4, -300, 300, 6e4]
    grid = floats(list(itertools.product(xs + far, ys + far)), device, dtype)
    op = ATTENTION.but(spatial_shapes=[(4, 8)])
    value, _, weights = op.inputs(device, dtype, count=len(grid), images=1, heads=1, points=1)
    op.check([value, grid.view(1, -1, 1, 1, 1, 2), weights])


@each_dtype(dtypes=[torch.float32, torch.float64])
def test_the_largest_finite_locations_sample_nothing(device, dtype):
    value, locations, weights = ATTENTION.inputs(device, dtype)
    largest = torch.finfo(dtype).max
    locations[:, ::2, ..., 0], locations[:, 1::2, ..., 1] = largest, -largest
    assert not any(result.any() for result in ATTENTION.results([value, locations, weights]))


def test_pixels_outside_a_sample_are_not_read(device):
    # The middle level, in the middle head of the middle image, has neighbours on every side.
    op = ATTENTION.but(points_per_level=[0, 6, 0])
    value, locations, weights = op.inputs(device, images=3)
    expected = op(value, locations, weights)[1, :, 8:16]
    alone = torch.full_like(value, math.nan)
    alone[1, 60:120, 1] = value[1, 60:120, 1]
    assert_equal(op(alone, locations, weights)[1, :, 8:16], expected)


@each_dtype(dtypes=[torch.float16, torch.float32])
@pytest.mark.parametrize("axis", [0, 1], ids=["x", "y"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_location_that_is_not_finite_spoils_its_own_output_alone(device, bad, axis, dtype):
    value, locations, weights = tensors = ATTENTION.inputs(device, dtype)
    point, grad = (1, 7, 2, 1, 3), ATTENTION.upstream(tensors)
    locations[(*point, axis)] = 9
    expected = ATTENTION.reference_results(tensors, grad)
    expected[0][1, 7, 16:] = math.nan
    locations[(*point, axis)] = bad
    results = ATTENTION.results([value, locations, weights], grad)
    for gradient in results[2:]:
        assert not gradient[point].isfinite().all()
        gradient[point] = 0
    ATTENTION.compare(tensors, results, expected)


@each_dtype(dtypes=[*HALVES, torch.float32])
@each_dtype("location_dtype", [torch.float16, torch.float32, torch.float64])
@each_dtype("weight_dtype", [torch.bfloat16, torch.float32])
def test_types_mix(device, dtype, location_dtype, weight_dtype):
    value, locations, weights = ATTENTION.inputs(device, count=9, channels=32)
    ATTENTION.check([value.to(dtype), locations.to(location_dtype), weights.to(weight_dtype)])


@each_dtype(dtypes=HALVES)
def test_autocast_keeps_float32_locations_on_a_wide_map(device, dtype):
    # Half types cannot tell these pixels apart.
    op = ATTENTION.but(spatial_shapes=[(1, 2000)])
    value, locations, weights = op.inputs(device)
    with torch.autocast(device, dtype):
        op.check([value.to(dtype), locations, weights])


@each_dtype(dtypes=HALVES)
def test_half_values_are_summed_in_float32(device, dtype):
    # In half, a sum of ones stops growing at 2,048 or sooner.
    value = torch.ones(1, 1, 1, 8, dtype=dtype, device=device, requires_grad=True)
    for queries, points in [(1, 4096), (4096, 1)]:
        weights = torch.ones(1, queries, 1, 1, points, device=device)
        locations = torch.full((*weights.shape, 2), 0.5, device=device)
        output = ops.ms_deform_attn(value, [(1, 1)], locations, weights)
        assert (output == points).all()
        assert (torch.autograd.grad(output.sum(), value)[0] == 4096).all()


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8], ids=str)
def test_shapes_may_be_a_tensor_on_either_device(device, dtype):
    tensors = ATTENTION.inputs(device)
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    for where in devices:
        ATTENTION.but(spatial_shapes=torch.tensor(SHAPES, dtype=dtype, device=where)).check(tensors)


@pytest.mark.parametrize(
    "last", [(3, 19), (3, 21), (-3, -20), (2**32 + 3, 20), (2**62, 2**62)], ids=str
)
def test_a_tensor_of_shapes_that_do_not_add_up(device, last):
    tensors, shapes = ATTENTION.inputs(device), torch.tensor([*SHAPES[:2], last])
    with pytest.raises(
        ValueError, match=rf"length of value, 180, got \[.*\[{last[0]}, {last[1]}\]\]"
    ):
        ATTENTION.but(spatial_shapes=shapes)(*tensors)
    if device == "cuda":
        results = ATTENTION.but(spatial_shapes=shapes.cuda()).results(tensors)
        assert all(result.isnan().all() for result in results)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
@each_form
def test_it_never_waits(op):
    tensors = op.inputs("cuda")
    grad = op.upstream(tensors)
    with on_gpu_wait("error"):
        results = op.results(tensors, grad)
    op.compare(tensors, results, op.reference_results(tensors, grad))


def test_a_value_that_is_a_slice_or_has_its_channels_apart(device):
    value, *points = tensors = ATTENTION.inputs(device)
    sliced = torch.stack([value * math.nan, value], 2)[:, :, 1]
    channels_first = value.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    for view in (sliced, channels_first):
        assert_same_bits(ATTENTION.results([view, *points]), ATTENTION.results(tensors))


@pytest.mark.parametrize("wanted", [[0], [1], [2], [0, 1], [0, 2], [1, 2]], ids=str)
def test_only_some_gradients(device, wanted):
    tensors = ATTENTION.inputs(device)
    grad = ATTENTION.upstream(tensors)
    exact = ATTENTION.reference_results(tensors, grad)[1:]
    leaves = [tensors[place].requires_grad_() for place in wanted]
    gradients = torch.autograd.grad(ATTENTION(*tensors), leaves, grad)
    for place, gradient in zip(wanted, gradients, strict=True):
        assert_close(gradient, exact[place], torch.float32)


@pytest.mark.parametrize("missing", ["images", "heads", "channels", "points", "pixels"])
def test_an_empty_axis(device, missing):
    op = ATTENTION.but(spatial_shapes=[(0, 3)]) if missing == "pixels" else ATTENTION
    value, *_ = tensors = op.inputs(device, **{} if missing == "pixels" else {missing: 0})
    with deterministic():
        output, *gradients = op.results(tensors)
    assert_equal(output, value.new_zeros(len(value), 40, value.shape[2] * value.shape[3]))
    assert_equal(gradients, [torch.zeros_like(tensor) for tensor in tensors])


@each_dtype(dtypes=[torch.bfloat16, torch.float32])
@pytest.mark.parametrize("spread", [0.05, 1.0], ids=["crowded", "spread"])
def test_gradients_repeat_and_are_right_for_many_queries(device, spread, dtype):
    op = ATTENTION.but(spatial_shapes=[(40, 37), (9, 11)])
    value, locations, weights = op.inputs(device, count=1500, heads=2, channels=32, points=2)
    locations = off_pixels(0.5 + (locations - 0.5) * spread).float()
    tensors = [value.to(dtype), locations, weights]
    first = op.check(tensors)
    with deterministic():
        assert_same_bits(op.results(tensors), first)


def test_the_backward_pass_keeps_only_the_inputs(device):
    tensors, saved = [tensor.requires_grad_() for tensor in ATTENTION.inputs(device)], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()), id):
        ATTENTION(*tensors)
    assert saved == [tensor.data_ptr() for tensor in tensors]


def test_an_output_too_large_for_any_memory(device):
    value, locations, weights = (
        torch.ones((), device=device).expand(shape)
        for shape in [(1, 1, 1, 2**20), (1, 2**30, 1, 1, 1, 2), (1, 2**30, 1, 1, 1)]
    )
    with pytest.raises(torch.OutOfMemoryError):
        ops.ms_deform_attn(value, [(1, 1)], locations, weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"spatial_shapes": [(5, 12), (10, 12)]},
            "sampling_locations must be of shape [B, Q, M, L, P, 2] = [2, *, 3, 2, *, 2], "
            "got [2, 30, 3, 3, 4, 2]",
        ),
        (
            {"attention_weights": torch.ones(2, 30, 3, 12)},
            "attention_weights must be of shape [B, Q, M, L, P] = [2, 30, 3, 3, 4], "
            "got [2, 30, 3, 12]",
        ),
        (
            {"points_per_level": [6, 6]},
            "points_per_level must be as long as spatial_shapes, 3, got [6, 6]",
        ),
    ],
)
def test_errors_name_the_shapes_that_disagree(change, message):
    with pytest.raises(ValueError, match=r"^ms_deform_attn: ") as caught:
        ops.ms_deform_attn(**ATTENTION.arguments("cpu") | change)
    assert str(caught.value).endswith(message)
