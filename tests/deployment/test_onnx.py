"""Exported models hold only standard operators, and two runtimes give the reference's results."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim

import detection_ops as ops
from detection_ops import layers
from tests.boxes.descriptor_box_iou import BOX_IOU
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS
from tests.deployment import runtimes
from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_equal
from tests.support.inputs import NHWC, floats, noise, ramp, split_by_image
from tests.support.models import Calling, Detector, SecondStage
from tests.support.operators import (
    each_op_with,
    ops_with,
)
from tests.support.strategies import boxes_scores_and_groups, coordinates

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")

pytestmark = pytest.mark.compile

INEXPRESSIBLE = ops_with(exports_to_onnx=False)


def exported(model, arguments=(), **options):
    if isinstance(model, torch.nn.Module):
        model.eval()
    proto = torch.onnx.export(model, tuple(arguments), verbose=False, **options).model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    assert not proto.functions
    return proto


class Runtime:
    """Exports a model, and gives a function from its input tensors to a list of its outputs."""

    def __init__(self, load, models, test):
        self._load, self._models, self._test = load, models, test
        self.is_openvino = load is runtimes.openvino

    def __call__(self, model, arguments=(), **options):
        if self._test not in self._models:  # exporting is slow, so the runtimes share it
            self._models[self._test] = exported(model, arguments, **options)
        self.proto = self._models[self._test]
        infer = self._load(self.proto)

        def run(*tensors):
            arrays = [tensor.detach().cpu().contiguous().numpy() for tensor in tensors]
            return [torch.from_numpy(array) for array in infer(arrays)]

        return run

    def of_any_size(self, function, tensors):
        """With every axis free but those that hold a box's numbers."""
        shapes = [
            {
                axis: Dim.DYNAMIC
                for axis, size in enumerate(tensor.shape)
                if not (axis == tensor.dim() - 1 and size in (4, 5))
            }
            for tensor in tensors
        ]
        return self(Calling(function), [tensors], dynamic_shapes=[shapes])


@pytest.fixture(scope="module")
def models():
    return {}


@pytest.fixture(params=[runtimes.onnx_runtime, runtimes.openvino])
def runtime(request, models):
    return Runtime(request.param, models, request.node.name.replace(request.param.__name__, ""))


def assert_within_tensorrts_limits(proto):
    """Those that it publishes for these operators. TensorRT itself is not run."""
    graph = onnx.shape_inference.infer_shapes(proto).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        assert node.op_type not in ("Unique", "MaxRoiPool")
        if node.op_type in ("ScatterND", "CumSum"):
            assert types[node.output[0]] == onnx.TensorProto.FLOAT
        if node.op_type == "TopK":
            assert constants[node.input[1]].item() < 3840


def assert_pools_alike(actual, expected):
    """RoiAlign places its samples in float32: to a few roundings of 64 pixels, on slopes of 8."""
    torch.testing.assert_close(
        actual.double(), expected.cpu().double(), rtol=0, atol=64 * 8 * 2**-23, equal_nan=True
    )


@each_op_with(exports_to_onnx=True, takes_boxes=True)
def test_half_precision_and_fixed_shapes(runtime, op):
    """Runtimes fuse and specialise more when they know every shape."""
    tensors = op.inputs("cpu", torch.float16)
    torch.testing.assert_close(runtime(Calling(op), [tensors])(*tensors), op.outputs(tensors))


@each_op_with(exports_to_onnx=True, pools_rois=False)
def test_an_exported_op_gives_the_eager_results_for_any_count(runtime, op):
    example = op.inputs("cpu")
    shapes = [None if axis is None else {axis: Dim.DYNAMIC} for axis in op.count_axes(example)]
    run = runtime(Calling(op), [example], dynamic_shapes=[shapes])
    tensors = op.inputs("cpu", count=70, seed=1)
    torch.testing.assert_close(run(*tensors), op.outputs(tensors))


ODD_ROIS = floats(
    [
        [-1, 2, 2, 9, 9],
        [-1, math.nan, 2, 9, 9],
        [0, math.nan, 2, 9, 9],
        [1, 2, 2, math.inf, 9],
        [7, 2, 2, 9, 9],
        [-2, 2, 2, 9, 9],
        [1.5, 2, 2, 9, 9],
        [0, 30, 2, 4, 9],
        [0, 30, 30, 4, 4],
        [0, 5, 5, 5, 5],
        [0, -90, -90, -50, -50],
        [1, -300, -300, 300, 300],
    ]
)


@pytest.mark.parametrize(
    "op",
    [ROI_ALIGN, ROI_ALIGN.but(aligned=False, sampling_ratio=2, scales=(0.3,)), MULTILEVEL],
    ids=["aligned", "unaligned", "multilevel"],
)
def test_roi_align(runtime, op):
    run = runtime.of_any_size(op, op.inputs("cpu"))
    *maps, rois = op.inputs("cpu", images=3, channels=2, shape=(30, 17), count=200, seed=1)
    for boxes in (rois, rois[:1], rois[:0], ODD_ROIS):
        assert_pools_alike(run(*maps, boxes)[0], op(*maps, boxes, library=op.reference))


def test_a_list_of_boxes_with_chosen_levels(runtime):
    def pool(*tensors):
        *maps, first, second, levels = tensors
        return MULTILEVEL.but(levels=levels)(*maps, [first, second])

    *maps, rois = MULTILEVEL.inputs("cpu")
    (first, second), levels = split_by_image(rois, 2)[0], torch.arange(len(rois)) % 3
    run = runtime.of_any_size(pool, [*maps, first, second, levels])
    for tensors in ([first, second, levels], [first[:0], second, levels[: len(second)] * 0]):
        assert_pools_alike(run(*maps, *tensors)[0], pool(*maps, *tensors))
    assert run(*maps, first, second, levels + 3)[0].isnan().all()


def test_boxes_at_a_level_boundary_go_where_the_kernels_send_them(runtime):
    maps = [torch.full_like(x, i) for i, x in enumerate(MULTILEVEL.inputs("cpu")[:-1])]
    sides = torch.cat([side * (1 + 2**-23 * torch.arange(-12, 4)) for side in (16, 32)])
    rois = sides[:, None] * floats([0, 0, 0, 1, 1])
    levels = runtime(Calling(MULTILEVEL), [[*maps, rois]])(*maps, rois)[0].round()
    assert levels.unique().tolist() == [0, 1, 2]
    assert_equal(levels, MULTILEVEL(*maps, rois).round())
    assert_within_tensorrts_limits(runtime.proto)


def test_roi_pool_is_exact(runtime):
    op = ROI_POOL.but(size=(7, 3), scales=(0.3,))
    run = runtime.of_any_size(op, op.inputs("cpu"))
    maps, rois = op.inputs("cpu", images=3, channels=2, shape=(70, 17), count=200, seed=1)
    # In floats, the last of 7 bins over 57 pixels ends a pixel late.
    tall = floats([[0, 0, 0, 10, 56 / 0.3]])
    for tensors in ([maps, rois], [maps, ODD_ROIS], [ramp(70, 9), tall]):
        assert_equal(run(*tensors)[0], op(*tensors, library=op.reference).float())
    assert run(maps, rois[:0])[0].shape == (0, 2, 7, 3)

    @settings(max_examples=30)
    @given(st.lists(st.tuples(st.integers(-1, 2), *[coordinates(-9, 70)] * 4), min_size=1))
    def check(rows):
        assert_equal(
            run(maps, floats(rows))[0], op(maps, floats(rows), library=op.reference).float()
        )

    check()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=["float16", "float64"])
def test_roi_align_of_other_types(runtime, dtype):
    op = ROI_ALIGN.but(scales=(0.3,))
    tensors = op.inputs("cpu", dtype, NHWC)
    (pooled,) = runtime(Calling(op), [tensors])(*tensors)
    if runtime.is_openvino and dtype == torch.float64:  # it computes float64 models in float32
        assert_pools_alike(pooled, op(*tensors))
    else:
        torch.testing.assert_close(pooled, op(*tensors))


@pytest.mark.parametrize(
    "op",
    [NMS, NMS.but(offset=1, max_output=4), BATCHED_NMS, BATCHED_NMS.but(max_output=9)],
    ids=["nms", "offset", "batched_nms", "max_output"],
)
def test_nms_keeps_the_same_boxes(runtime, op):
    run = runtime.of_any_size(op, op.inputs("cpu"))
    for count in (0, 1, 1000):
        tensors = op.inputs("cpu", count=count, seed=1)
        assert_equal(run(*tensors), op.reference_results(tensors))

    large = 2**28 + 1 if runtime.is_openvino else 2**60  # its integers have 32 bits

    @given(boxes_scores_and_groups())
    def check(drawn):
        tensors = [drawn[0].float(), drawn[1].float(), drawn[2] * large][: len(op.inputs("cpu"))]
        assert_equal(run(*tensors), op.reference_results(tensors))

    check()


@pytest.mark.parametrize(("threshold", "kept"), [(0.0, [0, 3]), (0.5, [0, 1, 3])])
def test_an_iou_equal_to_the_threshold_drops_no_box(runtime, threshold, kept):
    op = NMS.but(iou_threshold=threshold)
    boxes = floats([[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 2], [5, 5, 6, 6]])
    tensors = [boxes, floats([4, 3, 2, 1])]
    assert runtime(Calling(op), [tensors])(*tensors)[0].tolist() == op(*tensors).tolist() == kept


def test_ties_among_more_scores_than_one_key_can_order(runtime):
    op, count = NMS.but(iou_threshold=1.0), 70_000
    tensors = [torch.zeros(count, 4), (noise(count) * 2**15).round()]
    assert tensors[1].unique().numel() * count > 2**31
    assert_equal(runtime(Calling(op), [tensors])(*tensors)[0], op(*tensors))


def test_half_precision_boxes_with_ids_that_are_floats(runtime):
    boxes, scores, groups = BATCHED_NMS.inputs("cpu", torch.float16)
    tensors = [boxes, scores, floats([math.nan, 0.0, 0.5])[groups]]
    assert_equal(runtime(Calling(BATCHED_NMS), [tensors])(*tensors)[0], BATCHED_NMS(*tensors))
    assert_within_tensorrts_limits(runtime.proto)


@pytest.mark.parametrize(
    ("per_class", "options"),
    [
        (False, {}),
        (False, {"class_agnostic": True, "box_format": "cxcywh", "pre_nms_top_k": 150}),
        (True, {"multi_label": False, "box_format": "xywh", "max_detections": 30}),
        (True, {"class_agnostic": True, "score_threshold": -math.inf, "iou_threshold": 2.0}),
    ],
)
def test_multiclass_nms_gives_the_same_detections(runtime, per_class, options):
    op = MULTICLASS_NMS.but(**options)

    def inputs(**sizes):
        boxes, scores = op.inputs("cpu", **sizes)
        if per_class:
            boxes = boxes[:, :, None] + noise(*scores.shape, 4)
        boxes[:, 3::17, ..., 0], boxes[:, 5::19, ..., 3], scores[:, ::13, 1] = (
            1e4,
            math.inf,
            math.nan,
        )
        return [boxes, (scores * 16).round() / 16]  # with many ties

    run = runtime.of_any_size(op, inputs(classes=6))
    for images, count, classes in [(3, 200, 7), (1, 3, 2), (2, 0, 3)]:
        tensors = inputs(images=images, count=count, classes=classes, seed=1)
        assert_equal(run(*tensors), op.reference_results(tensors))


@pytest.mark.parametrize("images", [1, 2])
def test_a_yolo_head(runtime, images):
    def detect(output):
        rows = output.transpose(1, 2)
        options = {"box_format": "cxcywh", "multi_label": False, "score_threshold": 0.25}
        return MULTICLASS_NMS.but(max_detections=300, **options)(rows[..., :4], rows[..., 4:])

    output = torch.cat([noise(2, 4, 8400).abs() * 60, noise(2, 80, 8400, seed=1) / 16], 1)[:images]
    output[:, 4:] = (output[:, 4:] * 64).round() / 64
    output[0, 40, ::2] = math.nan
    run = runtime(Calling(detect), [[output]])
    assert detect(output).counts.min() > 3
    for head in (output, output * 0):
        assert_equal(run(head), list(detect(head)))
    assert_within_tensorrts_limits(runtime.proto)


def test_box_iou(runtime):
    run = runtime.of_any_size(BOX_IOU, BOX_IOU.inputs("cpu"))
    first, second = BOX_IOU.inputs("cpu", count=90, seed=1)
    for tensors in ([first, second[:50]], [first[:0], second], [ODD_ROIS[:, 1:]] * 2):
        BOX_IOU.compare(tensors, run(*tensors), BOX_IOU.reference_results(tensors))


def test_box_iou_by_the_other_metrics(runtime):
    chosen = [BOX_IOU.but(metric=metric) for metric in ("ios", "iof", "diou")]
    boxes = torch.cat([ODD_ROIS[:, 1:], BOX_IOU.inputs("cpu", count=30)[0]])
    tensors = [boxes, boxes.flip(0)]
    run = runtime(Calling(lambda *sets: [op(*sets) for op in chosen]), [tensors])
    for op, found in zip(chosen, run(*tensors), strict=True):
        op.compare(tensors, [found], op.reference_results(tensors))


@pytest.mark.parametrize("exported_first", [False, True], ids=["module", "program"])
def test_a_second_stage(runtime, device, exported_first):
    model, example = SecondStage(), SecondStage.inputs(device, seed=0)
    run = runtime(torch.export.export(model, example) if exported_first else model, example)
    tensors = SecondStage.inputs(device, seed=1)
    assert_pools_alike(run(*tensors)[0], model(*tensors))


def test_a_model_with_parameters_that_returns_detections(runtime):
    model, (boxes, objectness) = Detector(), NMS.inputs("cpu")
    run = runtime(model, [boxes, objectness])
    for scores in (objectness, objectness * 0):
        torch.testing.assert_close(run(boxes, scores), list(model(boxes, scores)))


def test_the_legacy_layers(runtime):
    def model(feature, rois, boxes, scores):
        pooled = layers.roi_align(feature, rois, 2, 0.3, 2), layers.roi_pool(feature, rois, 2, 0.3)
        return torch.cat(pooled), layers.nms(boxes, scores, 0.7)

    tensors = [*ROI_ALIGN.inputs("cpu"), *NMS.inputs("cpu")]
    pooled, kept = runtime(Calling(model), [tensors])(*tensors)
    assert_pools_alike(pooled, model(*tensors)[0])
    assert_equal(kept, model(*tensors)[1])


@pytest.mark.parametrize(
    ("op", "dtype", "refusal"),
    [
        (NMS.but(metric="ios"), torch.float32, "nms: ONNX cannot express metric='ios'"),
        (BATCHED_NMS, torch.float64, "batched_nms: ONNX cannot express boxes of torch.float64"),
        (MULTICLASS_NMS.but(metric="diou"), torch.float32, "multiclass_nms: .* metric='diou'"),
        *((op, torch.float32, f"{op.name}: ONNX cannot express") for op in INEXPRESSIBLE),
    ],
    ids=["ios", "float64", "diou", *(op.label for op in INEXPRESSIBLE)],
)
def test_what_onnx_cannot_express_is_refused_by_name(op, dtype, refusal):
    with pytest.raises(torch.onnx.OnnxExporterError, match=refusal):
        exported(Calling(op), [op.inputs("cpu", dtype)])


def test_an_output_size_that_varies_is_refused_by_name():
    def pool(maps, rois):
        return ops.roi_align(maps, rois, maps.shape[2] // 2)

    with pytest.raises(torch.onnx.OnnxExporterError, match=r"roi_align: .* output_size"):
        exported(
            Calling(pool), [ROI_ALIGN.inputs("cpu")], dynamic_shapes=[[{2: Dim.DYNAMIC}, None]]
        )
