"""Any strides and any storage offset go in, the features' layout comes out, and inputs survive."""

import pytest
import torch

from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import NHWC, each_dtype, each_layout, split_by_image
from tests.support.modes import deterministic
from tests.support.operators import (
    each_non_roi_op,
    each_op,
    each_roi_op,
)
from tests.support.views import VIEWS, cropped

each_view = pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.__name__)


def storage_bytes(tensor):
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).clone()


@each_op
@each_view
def test_each_input_may_be_a_view(device, op, view):
    tensors = op.inputs(device)
    expected = op.results(tensors)
    for i, tensor in enumerate(tensors):
        op.assert_alike(op.results([*tensors[:i], view(tensor), *tensors[i + 1 :]]), expected)


@each_roi_op
@each_view
@each_layout()
@each_dtype()
def test_views_of_maps_and_gradients_that_would_suit_vector_loads(device, op, dtype, layout, view):
    *maps, rois = tensors = op.inputs(device, dtype, layout, channels=32, count=8)
    grad = op.upstream(tensors).contiguous(memory_format=layout)
    assert_same_bits(op.results([*map(view, maps), rois], view(grad)), op.results(tensors, grad))


@each_roi_op
@each_view
def test_views_of_maps_that_are_staged(device, op, view):
    op = op.but(size=(14, 14))
    *maps, rois = op.inputs(device, channels=32, count=48)
    assert_same_bits(op(*map(view, maps), rois), op(*maps, rois))


@each_roi_op
@each_view
def test_views_in_a_list_of_boxes(device, op, view):
    *maps, rois = op.inputs(device)
    (first, second), rois = split_by_image(rois, 2)
    assert_same_bits(op.results([*maps, [first, view(second)]]), op.results([*maps, rois]))


@each_roi_op
@each_layout()
@pytest.mark.parametrize("axis", range(4))
def test_expanded_maps_and_gradients(device, op, axis, layout):
    def expanded(tensor):
        return tensor.narrow(axis, 0, 1).expand_as(tensor)

    *maps, rois = tensors = op.inputs(device, layout=layout, channels=8)
    maps, grad = [expanded(feature) for feature in maps], expanded(op.upstream(tensors))
    expected = op.results([*(feature.contiguous() for feature in maps), rois], grad.contiguous())
    assert_same_bits(op.results([*maps, rois], grad), expected)


@each_roi_op
def test_expanded_rois_and_the_gradient_of_a_sum(device, op):
    *maps, rois = op.inputs(device)
    tensors = [*maps, rois[:1].expand(4, -1)]
    op.check(tensors, torch.ones((), device=device).expand_as(op.upstream(tensors)))


@each_non_roi_op
def test_each_input_may_be_expanded(device, op):
    tensors = op.inputs(device)
    for i, tensor in enumerate(tensors):
        op.check([*tensors[:i], tensor[:1].expand_as(tensor), *tensors[i + 1 :]])


@each_op
def test_lazily_negated_inputs(device, op):
    tensors = op.inputs(device)
    # The imaginary part of a conjugate stores the opposite of its values, and a flag.
    negated = [torch.complex(x, -x).conj().imag if x.is_floating_point() else x for x in tensors]
    assert negated[0].is_neg()
    assert_same_bits(op.results(negated), op.results(tensors))


@each_roi_op
@each_layout()
@each_layout("grad_layout")
def test_output_and_gradient_take_the_layout_of_the_features(device, op, layout, grad_layout):
    tensors = op.inputs(device, layout=layout)
    grad = op.upstream(tensors).contiguous(memory_format=grad_layout)
    for result in op.results(tensors, grad):
        assert result.is_contiguous(memory_format=layout)


@each_roi_op
def test_a_crop_of_channels_last_features_counts_as_channels_last(device, op):
    *maps, rois = op.inputs(device, layout=NHWC)
    for result in op.results([*map(cropped, maps), rois]):
        assert result.is_contiguous(memory_format=NHWC)


@each_roi_op
@pytest.mark.parametrize("sizes", [{"channels": 1}, {"shape": (1, 1)}], ids=str)
def test_contiguous_features_that_fit_both_layouts_give_contiguous_output(device, op, sizes):
    assert op(*op.inputs(device, **sizes)).is_contiguous()


@each_op
@each_dtype()
def test_inputs_are_unchanged(device, op, dtype):
    for tensors in (op.inputs(device, dtype), [*map(cropped, op.inputs(device, dtype))]):
        before = [storage_bytes(tensor) for tensor in tensors]
        op.results(tensors)
        assert_equal([storage_bytes(tensor) for tensor in tensors], before)


@each_roi_op
@each_layout()
def test_the_upstream_gradient_is_unchanged(device, op, layout):
    tensors = op.inputs(device, layout=layout)
    grad = op.upstream(tensors).contiguous(memory_format=layout)
    before = grad.clone()
    op.results(tensors, grad)
    assert_same_bits(grad, before)


@each_op
def test_results_do_not_share_memory_between_calls(device, op):
    first = op.results(op.inputs(device))
    copies = [result.clone() for result in first]
    op.results(op.inputs(device, seed=5))
    assert_same_bits(first, copies)


@each_op
def test_results_do_not_depend_on_fresh_memory(device, op):
    tensors = op.inputs(device)
    expected = op.results(tensors)
    with deterministic():
        results = op.results(tensors)
    assert_same_bits(results, expected)
