"""`torch.jit.script`, `torch.jit.trace` and `torch.fx` give the eager results, on new inputs."""

import copy
import inspect
import io
import pickle
from types import SimpleNamespace

import pytest
import torch
import torchvision
from torch import Tensor, nn

import detection_ops as ops
from detection_ops import nms, roi_align
from tests.boxes.descriptor_box_iou import BOX_IOU
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS
from tests.boxes.descriptor_rotated_nms import ROTATED_BATCHED_NMS
from tests.boxes.rotated_inputs import each_rotated_format
from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import NHWC, each_layout, noise, split_by_image
from tests.support.models import SecondStage, results_of
from tests.support.operators import (
    each_op,
    each_op_with,
)

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.*` is deprecated")

# PyTorch 2.16 has withdrawn these from `torch.jit`, but still holds them where they always were.
jit = SimpleNamespace(
    script=pytest.importorskip("torch.jit._script").script,
    trace=pytest.importorskip("torch.jit._trace").trace,
    save=pytest.importorskip("torch.jit._serialization").save,
    load=pytest.importorskip("torch.jit._serialization").load,
)


def reloaded(script):
    saved = io.BytesIO()
    jit.save(script, saved)
    return jit.load(io.BytesIO(saved.getvalue()))


def scripted(model, _example=None):
    return reloaded(jit.script(model))


def traced(model, example):
    return reloaded(jit.trace(model, tuple(example)))


def fx_traced(model, _example=None):
    return pickle.loads(pickle.dumps(torch.fx.symbolic_trace(model)))


def fx_then_scripted(model, _example=None):
    return scripted(torch.fx.symbolic_trace(model))


each_tool = pytest.mark.parametrize("capture", [scripted, traced, fx_traced, fx_then_scripted])


class Functions(nn.Module):
    """Calls each function, by either kind of import, with each way to give boxes and sizes."""

    def forward(self, maps: Tensor, rois: Tensor, boxes: Tensor, scores: Tensor, groups: Tensor):
        kept = ops.batched_nms(boxes, scores, groups, 0.4, max_output=30, offset=1, metric="ios")
        best = boxes[nms(boxes, scores, iou_threshold=0.5)]
        pooled = [
            roi_align(maps, rois, 2),
            ops.roi_align(maps, [best, boxes[kept]], (2, 2), 0.5, 3, aligned=True),
            ops.roi_pool(maps, rois, [2, 2], spatial_scale=0.5),
            ops.roi_pool(maps, [best], 2, 1),
            ops.multilevel_roi_align([maps, maps * 2], rois, 2, [0.5, 0.25], canonical_scale=80),
        ]
        return torch.cat(pooled) + ops.box_iou(best, boxes).mean()

    @staticmethod
    def inputs(device, seed):
        sizes = {"count": 40 + 30 * seed, "seed": seed}
        return [*ROI_ALIGN.inputs(device, **sizes), *BATCHED_NMS.inputs(device, **sizes)]


@each_tool
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_module_that_calls_the_functions(device, capture):
    captured, tensors = (
        capture(Functions(), Functions.inputs(device, 0)),
        Functions.inputs(device, 1),
    )
    for _ in range(3):  # TorchScript optimises a graph once it has run
        torch.testing.assert_close(
            results_of(captured, tensors, 1), results_of(Functions(), tensors, 1)
        )


@each_tool
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")  # that scales and layouts are fixed
@pytest.mark.parametrize("used", [False, True], ids=["new", "used"])
def test_a_module_that_holds_the_modules(device, capture, used):
    model, example, tensors = SecondStage(), *(SecondStage.inputs(device, s) for s in (0, 1))
    if used:
        model(*example)
    expected = results_of(SecondStage(), tensors, 2)
    assert_equal(results_of(capture(model, example), tensors, 2), expected)
    assert_equal(results_of(copy.deepcopy(model), tensors, 2), expected)


@pytest.mark.parametrize("capture", [scripted, fx_traced])
@each_layout()
@pytest.mark.parametrize("module", [ops.RoIAlign((3, 2), 1, 2), ops.RoIPool(3, 0.5)], ids=repr)
def test_a_module_alone_takes_either_kind_of_boxes(device, capture, layout, module):
    (maps, rois), captured = ROI_ALIGN.inputs(device, layout=layout), capture(module)
    for boxes in (rois, split_by_image(rois, 2)[0], rois[:0]):
        assert_same_bits(captured(maps, boxes), module(maps, boxes))
    assert captured(maps, rois).stride() == module(maps, rois).stride()


@pytest.mark.parametrize("capture", [scripted, fx_traced])
def test_the_pyramid_module_alone(device, capture):
    module = ops.MultiScaleRoIAlign(["c", "a"], 3, 2, canonical_scale=16, canonical_level=2)
    captured = capture(module)
    a, b, c, rois = MULTILEVEL.inputs(device, layout=NHWC)
    arguments = {"a": a.half(), "b": b, "c": c}, split_by_image(rois, 2)[0], [(30, 54), (42, 9)]
    assert_same_bits(captured(*arguments), module(*arguments))


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int64], ids=str)
def test_scripted_box_iou_broadcasts(device, fmt, dtype):
    first, second = (boxes.abs() for boxes in BOX_IOU.inputs(device, dtype, count=24))
    script = jit.script(ops.box_iou)
    for shapes in [[(24, 4), (24, 4)], [(2, 1, 12, 4), (3, 8, 4)]]:
        sets = first.view(shapes[0]), second.view(shapes[1])
        assert_equal(script(*sets, fmt), ops.box_iou(*sets, fmt))


@each_op_with(scriptable=True)
def test_a_scripted_function_has_the_same_arguments_and_defaults(op):
    function = getattr(ops, op.name)
    parameters = inspect.signature(function).parameters.values()
    expected = [(p.name, None if p.default is p.empty else p.default) for p in parameters]
    arguments = jit.script(function).schema.arguments
    assert [(argument.name, argument.default_value) for argument in arguments] == expected


def test_scripted_nms_knows_each_metric(device):
    script, tensors = jit.script(ops.nms), NMS.inputs(device)
    for metric in ("iou", "ios", "diou"):
        assert_equal(script(*tensors, 0.5, metric=metric), ops.nms(*tensors, 0.5, metric=metric))
    with pytest.raises(torch.jit.Error, match=r"nms: metric must be one of .*, got 'giou'"):
        script(*tensors, 0.5, metric="giou")


@each_rotated_format
def test_scripted_functions_take_rotated_boxes(device, fmt):
    boxes, scores, groups = ROTATED_BATCHED_NMS.but(fmt=fmt).inputs(device)
    for function, arguments, options in [
        (ops.nms, (boxes, scores, 0.5), {"metric": "probiou"}),
        (ops.batched_nms, (boxes, scores, groups, 0.5), {}),
        (ops.box_iou, (boxes[0], boxes), {"metric": "iof"}),
        (ops.box_iou, (boxes.view(2, 50, -1), boxes[:50]), {"paired": True}),
    ]:
        found = jit.script(function)(*arguments, fmt=fmt, **options)
        assert_equal(found, function(*arguments, fmt=fmt, **options))


@each_op
def test_tracing_any_op(device, op):
    trace = jit.trace(lambda *tensors: op(*tensors), tuple(op.inputs(device)))
    tensors = op.inputs(device, count=70, seed=1)
    differentiated = op.differentiated(tensors)
    assert_same_bits(results_of(trace, tensors, differentiated), op.results(tensors))


class Anchored(nn.Module):
    """To torch.fx, a buffer is a tensor and not a Proxy."""

    def __init__(self, anchors):
        super().__init__()
        self.register_buffer("anchors", anchors)

    def forward(self, scores, truth):
        return nms(self.anchors, scores, 0.5), ops.box_iou(self.anchors, truth)


def test_fx_records_a_call_as_one_node_if_any_argument_is_symbolic(device):
    boxes, scores = NMS.inputs(device)
    model = Anchored(boxes)
    graph = torch.fx.symbolic_trace(model)
    calls = [node.target for node in graph.graph.nodes if node.op == "call_function"]
    assert calls == [ops.nms, ops.box_iou]
    assert_equal(graph(scores, boxes[:5]), model(scores, boxes[:5]))


def test_the_names_that_a_pickled_fx_graph_holds():
    graph = torch.fx.symbolic_trace(ops.MultiScaleRoIAlign(["a"], 3, 2)).graph
    calls = [node.target for node in graph.nodes if node.op == "call_function"]
    assert [f"{call.__module__}.{call.__name__}" for call in calls] == [
        "detection_ops._multilevel.named_maps",
        "detection_ops._multilevel.infer_scales",
        "detection_ops.multilevel_roi_align",
    ]


def test_torchvisions_scripted_box_head_takes_our_pooler(device):
    from torchvision.models.detection import faster_rcnn, roi_heads

    pooler = torchvision.ops.MultiScaleRoIAlign(["0", "1"], 2, 2)
    layers = faster_rcnn.TwoMLPHead(5 * 2 * 2, 8), faster_rcnn.FastRCNNPredictor(8, 3)
    head = roi_heads.RoIHeads(pooler, *layers, 0.5, 0.5, 8, 0.5, None, 0.0, 0.5, 100)
    head.to(device, torch.float64).eval()
    maps = {str(i): noise(1, 5, 64 >> i, 64 >> i, device=device).double() for i in range(2)}
    arguments = maps, [NMS.inputs(device, torch.float64, count=20)[0].abs().sort()[0]], [(256, 256)]
    expected, _ = head(*arguments)
    head.box_roi_pool = ops.MultiScaleRoIAlign(["0", "1"], 2, 2)
    found, _ = jit.script(head)(*arguments)
    assert len(expected[0]["boxes"]) > 0
    torch.testing.assert_close(found, expected)
