"""Derivatives of every order and mode. Boxes are constants."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import NHWC, each_layout, noise, split_by_image
from tests.support.operators import each_roi_op

each_box_form = pytest.mark.parametrize("as_list", [False, True], ids=["tensor", "list"])


def small_problem(op, device, layout, as_list):
    """Return a function of the maps, and maps small enough for a full Jacobian."""
    op = op.but(size=(2, 2))
    if op.name == MULTILEVEL.name:
        op = op.but(scales=(0.5, 0.25), levels=(torch.arange(4) % 2).to(device))
    *maps, rois = op.inputs(device, torch.float64, layout, channels=2, shape=(3, 4), count=4)
    if as_list:
        boxes = split_by_image(rois, 2)[0]
    else:
        boxes = rois
        boxes[2, 0] = -1
    return (lambda *features: op(*features, boxes)), [x.requires_grad_() for x in maps]


def requiring_grad(tensors):
    return [tensor.requires_grad_() for tensor in tensors]


@each_roi_op
@each_layout()
@each_box_form
def test_gradcheck(device, op, as_list, layout):
    assert gradcheck(*small_problem(op, device, layout, as_list), check_forward_ad=True)


@each_roi_op
@each_box_form
def test_gradgradcheck(device, op, as_list):
    function, maps = small_problem(op, device, NHWC, as_list)
    # Squaring gives the features a second derivative of their own.
    assert gradgradcheck(lambda *x: function(*x).square(), maps, check_fwd_over_rev=True)


@each_roi_op
def test_a_third_derivative(device, op):
    function, maps = small_problem(op, device, NHWC, as_list=False)

    def gradient(*features):
        return torch.autograd.grad(function(*features).pow(4).sum(), features, create_graph=True)

    assert gradgradcheck(gradient, maps, fast_mode=True)


def test_forward_mode_with_a_tangent_on_one_level(device):
    *maps, rois = MULTILEVEL.inputs(device)
    tangents = [torch.zeros_like(feature) for feature in maps]
    tangents[1] = noise(*maps[1].shape, device=device, seed=8)
    with forward_ad.dual_level():
        output = MULTILEVEL(maps[0], forward_ad.make_dual(maps[1], tangents[1]), maps[2], rois)
        primal, tangent = forward_ad.unpack_dual(output)
    assert_equal([primal, tangent], [MULTILEVEL(*maps, rois), MULTILEVEL(*tangents, rois)])


@each_roi_op
@each_box_form
@pytest.mark.parametrize("features_too", [False, True], ids=["boxes-alone", "features-too"])
def test_learned_boxes_are_constants(device, op, features_too, as_list):
    *maps, rois = op.inputs(device)
    maps[0].requires_grad_(features_too)
    boxes = split_by_image(rois, 2)[0] if as_list else rois
    grad = op.upstream([*maps, boxes])
    expected = op.results([*maps, boxes], grad)[1]
    leaf = (boxes[1] if as_list else boxes).requires_grad_()
    op(*maps, boxes).backward(grad)
    assert leaf.grad is None
    if features_too:
        assert_same_bits(maps[0].grad, expected)


@each_roi_op
@each_box_form
def test_a_tangent_on_the_boxes_changes_nothing(device, op, as_list):
    *maps, rois = op.inputs(device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(rois, torch.ones_like(rois))
        output, tangent = forward_ad.unpack_dual(op(*maps, [dual[:, 1:]] if as_list else dual))
    assert_equal(tangent, torch.zeros_like(output))


@each_roi_op
def test_learned_boxes_are_constants_in_a_second_derivative(device, op):
    def second_derivatives(*tensors):
        loss = op(*tensors).square().sum()
        (gradient,) = torch.autograd.grad(loss, tensors[0], create_graph=True)
        gradient.square().sum().backward()
        return tensors[0].grad, tensors[-1].grad

    *maps, rois = op.inputs(device)
    expected, _ = second_derivatives(*requiring_grad(maps), rois)
    by_maps, by_boxes = second_derivatives(*requiring_grad(op.inputs(device)))
    assert_same_bits(by_maps, expected)
    assert by_boxes is None


@each_roi_op
def test_boxes_that_require_a_gradient_do_not_stop_the_features(device, op):
    tensors = op.inputs(device)
    expected = op.results(tensors)
    tensors[-1].requires_grad_()
    assert_same_bits(op.results(tensors), expected)


@each_roi_op
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_is_built_when_none_is_wanted(device, op, mode):
    tensors = op.inputs(device)
    expected = op(*tensors)
    assert not expected.requires_grad
    requiring_grad(tensors)
    with mode():
        output = op(*tensors)
    assert not output.requires_grad
    assert_same_bits(output, expected)


@each_roi_op
def test_boxes_changed_before_the_backward_pass_are_noticed(device, op):
    *maps, rois = op.inputs(device)
    output = op(*requiring_grad(maps), rois)
    rois[:, 1:] += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@each_roi_op
def test_the_output_may_be_changed_in_place(device, op):
    *maps, rois = tensors = op.inputs(device)
    grad = op.upstream(tensors)
    expected = op.results(tensors, grad * (op(*tensors) > 0))[1:]
    output = op(*requiring_grad(maps), rois).relu_()
    assert_equal(list(torch.autograd.grad(output, maps, grad)), expected)


@each_roi_op
def test_a_retained_graph_runs_twice(device, op):
    *maps, rois = tensors = op.inputs(device)
    expected = op.results(tensors)[1]
    output = op(*requiring_grad(maps), rois)
    for _ in range(2):
        output.backward(op.upstream(tensors), retain_graph=True)
    assert_equal(maps[0].grad, 2 * expected)


@each_roi_op
def test_activation_checkpointing(device, op):
    *maps, rois = tensors = op.inputs(device)
    expected = op.results(tensors)[1:]
    output = checkpoint(op, *requiring_grad(maps), rois, use_reentrant=False)
    assert_same_bits(list(torch.autograd.grad(output, maps, op.upstream(tensors))), expected)


@each_roi_op
def test_a_list_of_boxes_may_be_changed_before_backward(device, op):
    *maps, rois = op.inputs(device)
    boxes = split_by_image(rois, 2)[0]
    _, *expected = op.results([*maps, boxes])
    output = op(*(feature.requires_grad_() for feature in maps), boxes)
    boxes[0].mul_(2)
    assert_same_bits(list(torch.autograd.grad(output, maps, op.upstream([*maps, boxes]))), expected)


@each_roi_op
def test_a_list_of_boxes_may_come_from_inference_mode(device, op):
    *maps, rois = op.inputs(device)
    boxes = split_by_image(rois, 2)[0]
    with torch.inference_mode():
        frozen = [box.clone() for box in boxes]
    assert_same_bits(op.results([*maps, frozen]), op.results([*maps, boxes]))


@each_roi_op
def test_an_inner_torch_func_gradient_does_not_cut_the_graph(device, op):
    *maps, rois = tensors = op.inputs(device)
    grad = op.upstream(tensors)
    _, *expected = op.results(tensors, grad)
    maps = [feature.requires_grad_() for feature in maps]

    def loss(weight):
        return (op(*(feature * 1 for feature in maps), rois) * grad * weight).sum()

    gradient = torch.func.grad(loss)(torch.ones((), device=device))
    assert_same_bits(list(torch.autograd.grad(gradient, maps)), expected)
