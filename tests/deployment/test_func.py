"""`torch.func` gives what ordinary autograd and a loop give."""

import pytest
import torch
from torch import func

import detection_ops as ops
from tests.boxes.descriptor_nms import NMS
from tests.boxes.descriptor_soft_nms import SOFT_NMS
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_layout, noise, split_by_image
from tests.support.models import Calling
from tests.support.operators import (
    each_fixed_shape_op,
    each_op_with,
    each_roi_op,
)


def stacked(samples):
    return [torch.stack(column) for column in zip(*samples, strict=True)]


def batch_like(tensor, count=3):
    return noise(count, *tensor.shape, dtype=tensor.dtype, device=tensor.device, seed=7)


@each_roi_op
@pytest.mark.parametrize("listed", [False, True], ids=["rows", "list"])
def test_grad_and_vjp(device, op, listed):
    *maps, boxes = op.inputs(device)
    boxes = split_by_image(boxes, 2)[0] if listed else boxes
    upstream, (output, *expected) = op.upstream([*maps, boxes]), op.results([*maps, boxes])
    assert_same_bits(func.grad(lambda maps: (op(*maps, boxes) * upstream).sum())(maps), expected)
    pooled, pull_back = func.vjp(lambda *maps: op(*maps, boxes), *maps)
    assert_same_bits([pooled, *pull_back(upstream)], [output, *expected])


@each_roi_op
def test_jvp(device, op):
    *maps, boxes = op.inputs(device, torch.float64)
    tangents = tuple(batch_like(level)[0] for level in maps)
    results = func.jvp(lambda *maps: op(*maps, boxes), tuple(maps), tangents)
    expected = torch.autograd.functional.jvp(
        lambda *maps: op(*maps, boxes, library=op.reference).to(device), tuple(maps), tangents
    )
    torch.testing.assert_close(results, expected)


@each_roi_op
@each_layout()
@pytest.mark.parametrize("axis", [0, 2, 4])
def test_vmap_over_the_first_map(device, op, layout, axis):
    first, *others = op.inputs(device, layout=layout)
    batch = batch_like(first)
    results = func.vmap(lambda maps: op(maps, *others), axis)(batch.movedim(0, axis))
    assert_same_bits(results, torch.stack([op(maps, *others) for maps in batch]))


@each_fixed_shape_op
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_over_every_input(device, op):
    samples = [op.inputs(device, count=20, seed=seed) for seed in range(3)]
    results = func.vmap(lambda *tensors: op.outputs(tensors))(*stacked(samples))
    op.assert_alike(results, stacked([op.outputs(tensors) for tensors in samples]))


@each_roi_op
@pytest.mark.parametrize(("size", "count"), [(0, 5), (3, 0)], ids=["no members", "no boxes"])
def test_vmap_over_nothing(device, op, size, count):
    *maps, boxes = op.inputs(device, count=count)
    results = func.vmap(lambda *maps: op(*maps, boxes))(*(batch_like(x, size) for x in maps))
    assert results.shape == (size, count, 5, *op.size)


@each_roi_op
@pytest.mark.parametrize("own_boxes", [False, True], ids=["shared boxes", "own boxes"])
def test_gradients_for_each_sample(device, op, own_boxes):
    samples = [op.inputs(device, images=1, seed=seed) for seed in range(3)]
    *maps, boxes = stacked(samples)
    boxes, weight = boxes[..., 1:], noise(5, 1, 1, device=device)

    def loss(weight, maps, boxes):
        return op(*(level * weight for level in maps), [boxes]).square().sum()

    def by_autograd(i):
        leaf = weight.detach().requires_grad_()
        value = loss(leaf, [level[i] for level in maps], boxes[i if own_boxes else 0])
        return torch.autograd.grad(value, leaf)[0]

    each = func.vmap(func.grad(loss), (None, 0, 0 if own_boxes else None))
    results = each(weight, maps, boxes if own_boxes else boxes[0])
    torch.testing.assert_close(results, torch.stack([by_autograd(i) for i in range(3)]))


@each_roi_op
def test_backward_through_vmap(device, op):
    first, *others = op.inputs(device)
    # ROIPool's sums of whole numbers are exact, in whichever order a batch has CUDA add them.
    upstream = (op.upstream([first, *others]) * 8).round()
    batch = batch_like(first).requires_grad_()
    (func.vmap(lambda maps: op(maps, *others))(batch) * upstream).sum().backward()
    assert_same_bits(
        batch.grad, torch.stack([op.results([x, *others], upstream)[1] for x in batch])
    )


@each_op_with(differentiable=True, second_derivative=True)
@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd], ids=["reverse", "forward"])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd], ids=["reverse", "forward"])
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_second_derivatives_in_either_mode(device, op, outer, inner):
    first, *others = op.tiny_inputs(device)

    def loss(first):
        return op.outputs([first, *others])[0].sin().sum()

    expected = torch.autograd.functional.hessian(loss, first)
    assert expected.any()
    torch.testing.assert_close(outer(inner(loss))(first), expected)


@each_roi_op
def test_a_transforms_result_can_be_trained(device, op):
    first, *others = op.tiny_inputs(device)
    first.requires_grad_()

    def loss(maps):
        return op(maps, *others).sin().sum()

    (gradient,) = torch.autograd.grad(loss(first), first, create_graph=True)
    expected = torch.autograd.grad(gradient.square().sum(), first)
    results = torch.autograd.grad(func.grad(loss)(first).square().sum(), first)
    torch.testing.assert_close(results, expected)
    with torch.no_grad():
        assert not func.grad(loss)(first).requires_grad


@each_roi_op
@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd], ids=["reverse", "forward"])
def test_a_derivative_by_the_boxes_is_zero(device, op, transform):
    *maps, boxes = op.tiny_inputs(device)
    jacobian = transform(lambda boxes: op(*maps, boxes))(boxes)
    assert_equal(jacobian, boxes.new_zeros(*op(*maps, boxes).shape, *boxes.shape).to(jacobian))


def test_nms_may_choose_what_is_differentiated(device):
    boxes, scores = NMS.inputs(device)
    gradient = func.grad(lambda scores: scores[NMS(boxes, scores)].sum())(scores)
    assert_equal(gradient, torch.zeros_like(scores).index_fill(0, NMS(boxes, scores), 1))
    with pytest.raises(NotImplementedError, match="soft_nms has no derivative"):
        func.grad(lambda scores: SOFT_NMS(boxes, scores)[1].sum())(scores)


@pytest.mark.compile
@pytest.mark.parametrize("tool", ["export", "compile"])
def test_transforms_work_with_captured_graphs(device, tool):
    maps, boxes = ROI_ALIGN.inputs(device)

    def gradients(pool):
        return func.vmap(func.grad(lambda maps: pool([maps, boxes]).square().sum()))

    model = Calling(ops.RoIAlign(2, 0.5, 2))
    if tool == "export":
        captured = gradients(torch.export.export(model, ([maps, boxes],)).module())
    else:
        captured = torch.compile(gradients(model), backend="aot_eager", fullgraph=True)
    assert_equal(captured(batch_like(maps)), gradients(model)(batch_like(maps)))
