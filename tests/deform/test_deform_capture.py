"""Free sizes of maps under compilers and in ONNX, and torch.func, for both deformable ops."""

import math

import pytest
import torch
from torch import func
from torch.export import Dim

import detection_ops as ops
from tests.deform.descriptor_attention import ATTENTION, RAGGED_ATTENTION
from tests.deform.descriptor_convolution import CONVOLUTION
from tests.deployment import runtimes
from tests.support.inputs import noise
from tests.support.models import Calling, results_of
from tests.support.operators import each_of

each_deformable_op = each_of(ATTENTION, RAGGED_ATTENTION, CONVOLUTION)


def attend_to_maps(fine, coarse, locations, weights):
    """As a model does, it takes the shapes from the maps."""
    value = torch.cat([maps.flatten(2).mT for maps in (fine, coarse)], 1).unflatten(2, (3, 4))
    return ops.ms_deform_attn(value, [fine.shape[2:], coarse.shape[2:]], locations, weights)


def attention_inputs(device, size):
    images, fine, coarse = [(5, (13, 17), (7, 9)), (6, (10, 21), (8, 11))][size]
    op = ATTENTION.but(spatial_shapes=[fine, coarse])
    maps = [noise(images, 12, *shape, device=device) for shape in (fine, coarse)]
    return [*maps, *op.inputs(device, count=19 + size, images=images)[1:]]


def convolution_inputs(device, size):
    images, shape = [(5, (17, 13)), (7, (22, 31))][size]
    return CONVOLUTION.inputs(device, count=images, shape=shape)


FREE_MAPS = dict.fromkeys([0, 2, 3], Dim.DYNAMIC)
FREE_QUERIES = dict.fromkeys([0, 1], Dim.DYNAMIC)
each_model = pytest.mark.parametrize(
    ("function", "inputs", "free"),
    [
        (attend_to_maps, attention_inputs, [FREE_MAPS, FREE_MAPS, FREE_QUERIES, FREE_QUERIES]),
        (CONVOLUTION.__call__, convolution_inputs, [FREE_MAPS, FREE_MAPS, None, None, FREE_MAPS]),
    ],
    ids=["attention", "convolution"],
)


@pytest.mark.compile
@each_model
def test_one_graph_serves_maps_of_any_size(device, function, inputs, free):
    torch.compiler.reset()
    example, tensors = inputs(device, 0), inputs(device, 1)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    results_of(compiled, example, len(example))
    exported = torch.export.export(Calling(function), (example,), dynamic_shapes=(free,)).module()
    expected = results_of(function, tensors, len(tensors))
    with torch.compiler.set_stance("fail_on_recompile"):
        for each in (compiled, lambda *given: exported(list(given))):
            torch.testing.assert_close(results_of(each, tensors, len(tensors)), expected)


@pytest.mark.compile
def test_a_compiled_convolution_follows_autocast(device):
    torch.compiler.reset()
    compiled = torch.compile(CONVOLUTION.__call__, fullgraph=True, backend="aot_eager")
    tensors = CONVOLUTION.inputs(device)
    assert compiled(*tensors).dtype == torch.float32
    with torch.autocast(device, torch.bfloat16):
        results, expected = results_of(compiled, tensors, 5), CONVOLUTION.results(tensors)
    assert results[0].dtype == torch.bfloat16
    torch.testing.assert_close(results, expected)


def in_each_runtime(function, example, **options):
    """Exports once, and yields a function of tensors for each runtime."""
    from tests.deployment.test_onnx import exported  # it skips without ONNX

    proto = exported(Calling(function), [example], **options)
    for load in (runtimes.onnx_runtime, runtimes.openvino):
        infer = load(proto)
        yield lambda tensors, infer=infer: torch.from_numpy(infer([x.numpy() for x in tensors])[0])


def assert_samples_alike(actual, expected):
    """GridSample places a sample to a few roundings of 32 pixels, on slopes of up to 8."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=32 * 8 * 2**-23, equal_nan=True)


def spoil(positions):
    flat = positions.view(-1)
    flat[[3, 400, 801, 1202, 1603]] = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -1e20])


@pytest.mark.compile
@each_model
def test_onnx_with_maps_of_any_size_and_wild_positions(function, inputs, free):
    tensors = inputs("cpu", 1)
    spoil(tensors[2] if function is attend_to_maps else tensors[1])
    for run in in_each_runtime(function, inputs("cpu", 0), dynamic_shapes=[free]):
        assert_samples_alike(run(tensors), function(*tensors))


@pytest.mark.compile
def test_onnx_with_shapes_as_data():
    *tensors, shapes = example = RAGGED_ATTENTION.inputs("cpu")
    spoil(tensors[1])
    others = torch.tensor([(11, 10), (0, 4), (7, 10)])
    for run in in_each_runtime(RAGGED_ATTENTION, example):
        assert_samples_alike(run([*tensors, others]), RAGGED_ATTENTION(*tensors, others))
        assert all(run([*tensors, wrong]).isnan().all() for wrong in (shapes + 1, -shapes))


@pytest.mark.compile
def test_onnx_of_a_plain_half_convolution():
    maps, offset, weight, *_ = CONVOLUTION.inputs("cpu", groups=1, offset_groups=1)
    tensors = [maps.half(), offset, weight.half()]
    for run in in_each_runtime(CONVOLUTION, tensors):
        torch.testing.assert_close(run(tensors), CONVOLUTION(*tensors), rtol=2**-10, atol=2**-8)


@pytest.mark.compile
@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        (ATTENTION, {"spatial_shapes": [(5, 12)] * 2 + [(3, 19)]}, "area .* be 180, got 177"),
        (RAGGED_ATTENTION, {"points_per_level": [3, 5, 0]}, "sum .* be 9, got 8"),
        (RAGGED_ATTENTION, {"points_per_level": [4, 5]}, "levels .* be 2, got 3"),
        (CONVOLUTION, {"padding": 0}, "height of offset must be 3, got 4"),
        (CONVOLUTION, {"padding": 1}, "width of offset must be 5, got 3"),
    ],
    ids=["area", "points", "levels", "height", "width"],
)
def test_onnx_export_refuses_shapes_that_disagree(op, change, message):
    with pytest.raises(torch.onnx.OnnxExporterError, match=message):
        next(in_each_runtime(op.but(**change), op.inputs("cpu")))


@each_deformable_op
@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd], ids=["reverse", "forward"])
def test_jacobians(device, op, transform):
    tensors = op.inputs(device, torch.float64, count=1, channels=2)
    count = op.differentiable

    def by_leaves(library):
        # Few outputs, or few directions, keep it quick.
        def function(scales):
            scaled = [x * scale for x, scale in zip(tensors[:count], scales, strict=True)]
            return op(*scaled, *tensors[count:], library=library).flatten()[:6].to(device)

        return function

    ones = torch.ones(count, dtype=torch.float64, device=device)
    expected = torch.autograd.functional.jacobian(by_leaves(op.reference), ones)
    torch.testing.assert_close(transform(by_leaves(ops))(ones), expected)


@each_deformable_op
def test_a_batch_of_gradients_in_one_backward_call(device, op):
    first, *others = op.inputs(device, torch.float64)
    output = op(first.requires_grad_(), *others)
    grads = noise(3, *output.shape, dtype=torch.float64, device=device)
    expected = [torch.autograd.grad(output, first, grad, retain_graph=True)[0] for grad in grads]
    (found,) = torch.autograd.grad(output, first, grads, is_grads_batched=True)
    assert torch.equal(found, torch.stack(expected))


@each_deformable_op
@pytest.mark.parametrize("axis", [0, 2])
def test_gradients_for_each_member_of_a_batch_of_positions(device, op, axis):
    first, positions, *others = op.inputs(device, torch.float64)
    batch = torch.stack([positions, positions.flip(0), positions / 2], axis)

    def loss(first, positions):
        return op(first, positions, *others).square().sum()

    def by_autograd(positions):
        leaves = [tensor.detach().requires_grad_() for tensor in (first, positions)]
        return torch.autograd.grad(loss(*leaves), leaves)

    results = func.vmap(func.grad(loss, (0, 1)), (None, axis))(first, batch)
    expected = zip(*map(by_autograd, batch.unbind(axis)), strict=True)
    torch.testing.assert_close(results, tuple(map(torch.stack, expected)))


@each_deformable_op
def test_a_tangent_keeps_float32_accuracy_for_half_values(device, op):
    first, positions, *others = op.inputs(device)
    tangent = noise(*positions.shape, device=device)

    def along(first):
        return func.jvp(lambda moved: op(first, moved, *others), (positions,), (tangent,))[1]

    rounded = first.bfloat16()
    torch.testing.assert_close(along(rounded), along(rounded.float()).bfloat16())
