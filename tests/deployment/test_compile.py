"""`torch.compile(fullgraph=True)` and `torch.export` give the eager results."""

import io

import pytest
import torch
from torch.export import Dim

import detection_ops as ops
from detection_ops import layers
from tests.boxes.descriptor_nms import NMS
from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_layout, split_by_image
from tests.support.models import Calling, Detector, SecondStage, assert_acts_as, results_of
from tests.support.operators import (
    each_op,
    each_roi_op,
    each_variable_length_op,
    ops_with,
)

pytestmark = pytest.mark.compile


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@each_roi_op
@each_layout()
def test_compiled_roi_ops(device, op, layout):
    assert_acts_as(compiled(op.__call__), op, op.inputs(device, layout=layout))


@each_variable_length_op
def test_compiled_nms(device, op):
    op = op.where_taken(max_output=40, offset=1)
    assert_acts_as(compiled(op.__call__), op, op.inputs(device))


# Inductor is slow, so it takes one form of each function. test_inductor_and_export.py has them all.
@pytest.mark.parametrize(
    ("backend", "op"),
    [
        pytest.param(backend, op, id=f"{backend}-{op.label}")
        for op in ops_with(differentiable=True, pools_rois=False)
        for backend in (["aot_eager"] if op.form else ["aot_eager", "inductor"])
    ],
)
def test_other_compiled_ops_and_their_gradients(device, op, backend):
    def loss(*tensors):
        return sum(result.square().sum() for result in op.outputs(tensors)[:2])

    tensors = op.inputs(device, torch.float64)
    results = results_of(compiled(loss, backend), tensors, op.differentiable)
    torch.testing.assert_close(results, results_of(loss, tensors, op.differentiable))


@each_roi_op
def test_compiled_under_autocast_with_a_list_of_boxes(device, op):
    *maps, rois = op.inputs(device, torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        assert_acts_as(compiled(op.__call__), op, [*maps, split_by_image(rois, 2)[0]])


@each_op
def test_one_dynamic_graph_serves_every_size(device, op):
    def inputs(images, shape, count):
        return op.sized_inputs(device, images=images, shape=shape, count=count)

    function = compiled(op.__call__, dynamic=True)
    # The compiler ties axes that start equal, so no fixed axis has these sizes.
    assert_acts_as(function, op, inputs(11, (37, 51), 47))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_acts_as(function, op, inputs(3, (40, 33), 17))
        assert_acts_as(function, op, inputs(4, (70, 90), 1500))


@pytest.mark.parametrize(
    ("backend", "dynamic"), [("aot_eager", False), ("aot_eager", True), ("inductor", False)]
)
def test_a_compiled_second_stage(device, backend, dynamic):
    model = compiled(SecondStage(), backend, dynamic=dynamic)
    for seed in (0, 1):
        tensors = SecondStage.inputs(device, seed)
        assert_equal(results_of(model, tensors, 2), results_of(SecondStage(), tensors, 2))


def test_compiled_legacy_layers(device):
    def model(feature, rois, boxes, scores):
        pooled = layers.roi_align(feature, rois, 2, 0.3, 2), layers.roi_pool(feature, rois, 2, 0.3)
        return *pooled, layers.nms(boxes, scores, 0.7)

    tensors = *ROI_ALIGN.inputs(device, torch.float64), *NMS.inputs(device)
    assert_same_bits(compiled(model)(*tensors), model(*tensors))


@each_roi_op
def test_compiled_with_learned_boxes(device, op):
    *maps, rois = op.inputs(device)
    assert_acts_as(compiled(op.__call__), op, [*maps, rois.requires_grad_()])


@each_roi_op
@pytest.mark.parametrize("size", [3, (3, 2)], ids=["side", "pair"])
def test_a_dynamic_graph_takes_the_output_size_as_an_argument(device, op, size):
    def pool(size, *tensors):
        *maps, rois = tensors
        if len(maps) > 1:
            return ops.multilevel_roi_align(maps, rois, size, op.scales)
        return getattr(ops, op.name)(*maps, rois, size)

    tensors = op.inputs(device)
    assert_same_bits(compiled(pool, dynamic=True)(size, *tensors), pool(size, *tensors))


@each_op
@pytest.mark.parametrize("strict", [False, True], ids=["traced", "strict"])
def test_exported_with_any_count(device, op, strict):
    tensors, boxes = op.inputs(device), Dim("boxes")
    shapes = [None if axis is None else {axis: boxes} for axis in op.count_axes(tensors)]
    program = torch.export.export(Calling(op), (tensors,), dynamic_shapes=(shapes,), strict=strict)
    module = program.module()
    for count in (0, 1, 70):
        assert_acts_as(
            lambda *given: module(list(given)), op, op.inputs(device, count=count, seed=1)
        )


def test_exported_with_any_size_of_map(device):
    tensors = MULTILEVEL.inputs(device)
    shapes = [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}] * 3 + [None]
    module = torch.export.export(Calling(MULTILEVEL), (tensors,), dynamic_shapes=(shapes,)).module()
    others = MULTILEVEL.inputs(device, images=3, shape=(40, 33))
    assert_acts_as(lambda *given: module(list(given)), MULTILEVEL, others)


def test_an_exported_second_stage_can_be_saved_and_trained(device):
    saved = io.BytesIO()
    program = torch.export.export(SecondStage(), SecondStage.inputs(device, seed=0))
    torch.export.save(program, saved)
    saved.seek(0)
    tensors = SecondStage.inputs(device, seed=1)
    expected = results_of(SecondStage(), tensors, 2)
    for each in (torch.export.load(saved), program.run_decompositions()):
        assert_equal(results_of(each.module(), tensors, 2), expected)


def test_max_output_may_depend_on_the_data(device):
    def confident(boxes, scores):
        return ops.nms(boxes, scores, 0.5, max_output=(scores > 0.9).sum().item())

    tensors = NMS.inputs(device)
    compiled = torch.compile(confident, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert_equal(compiled(*tensors), confident(*tensors))


@pytest.mark.parametrize("strict", [False, True], ids=["traced", "strict"])
def test_an_exported_model_that_returns_detections_can_be_saved(device, strict):
    model, (boxes, objectness) = Detector().to(device), NMS.inputs(device)
    saved = io.BytesIO()
    torch.export.save(torch.export.export(model, (boxes, objectness), strict=strict), saved)
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()
    for given in (objectness, objectness * 0):
        found = loaded(boxes, given)
        assert isinstance(found, ops.Detections)
        assert_equal(found, model(boxes, given))


def test_a_compiled_model_that_returns_detections(device):
    model, (boxes, objectness) = Detector().to(device), NMS.inputs(device)
    function = compiled(model)
    for given in (objectness, objectness * 0):
        assert_equal(function(boxes, given), model(boxes, given))
