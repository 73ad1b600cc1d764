"""Bad input to the public functions gets an error that names the op and the argument."""

import re

import pytest
import torch

import detection_ops as ops
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.support import faults
from tests.support.faults import each_fault, refusal
from tests.support.operators import (
    OPS,
)
from tests.support.processes import run_python


def message_for(error, name, argument, fault, device):
    arguments = OPS[name].arguments(device, spoiling=argument)
    return refusal(error, getattr(ops, OPS[name].name), arguments, argument, fault)


def assert_names(message, name, argument):
    assert re.match(rf"{OPS[name].name}: .*\b{argument}\b.* must .*, got .", message), message


def for_each_tensor(label, spoil):
    """A table in which `spoil` strikes each tensor that a function takes."""
    return {name: op.tensor_faults(label, spoil) for name, op in OPS.items()}


@each_fault({name: op.wrong_values() for name, op in OPS.items()})
def test_wrong_values(device, name, argument, fault):
    assert_names(message_for(ValueError, name, argument, fault, device), name, argument)


@each_fault({name: op.wrong_types() for name, op in OPS.items()})
def test_wrong_types(name, argument, fault):
    assert_names(message_for(TypeError, name, argument, fault, "cpu"), name, argument)


MOVED = for_each_tensor("moved", lambda x: x.cpu() if x.is_cuda else x.cuda())
# It moves them back, as torchvision does.
del MOVED["batched_nms"]["idxs"], MOVED["batched_nms-rotated"]["idxs"]
del MOVED["ms_deform_attn-ragged"]["spatial_shapes"]  # it may be on any device


@pytest.mark.cuda
@each_fault(MOVED)
@pytest.mark.parametrize("others_on", ["cpu", "cuda"])
def test_mixed_devices(others_on, name, argument, fault):
    message = message_for(ValueError, name, argument, fault, others_on)
    assert message.startswith(OPS[name].name)
    assert all(word in message for word in ("device", "cpu", "cuda"))


@each_fault(for_each_tensor("meta", faults.to("meta")))
def test_one_meta_tensor_among_real_ones(name, argument, fault):
    # The dispatcher sends this to the fake kernel, whose result would be uninitialised memory.
    message = message_for(ValueError, name, argument, fault, "cpu")
    assert message.startswith(OPS[name].name)
    assert "device" in message


@each_fault(for_each_tensor("sparse", torch.Tensor.to_sparse))
def test_sparse_tensors(name, argument, fault):
    message = message_for(ValueError, name, argument, fault, "cpu")
    assert message == f"{OPS[name].name}: {argument} must be a dense tensor, got torch.sparse_coo"


def quantized(tensor):
    return torch.quantize_per_tensor(tensor.float(), 1.0, 0, torch.quint8)


@pytest.mark.skipif(not hasattr(torch, "quantize_per_tensor"), reason="this PyTorch has none")
@pytest.mark.filterwarnings("ignore:.*quantize")
@each_fault(for_each_tensor("quantized", quantized))
def test_quantized_tensors(device, name, argument, fault):
    expected = "must be dequantized first, got a quantized tensor of torch.quint8"
    message = message_for(ValueError, name, argument, fault, device)
    assert message == f"{OPS[name].name}: {argument} {expected}"


@pytest.mark.parametrize(
    "call",
    [
        lambda boxes: ops.nms(boxes, torch.ones(3), 0.5, fmt="xywh"),
        lambda boxes: ops.soft_nms(boxes, torch.ones(3), fmt="cxcywh"),
        lambda boxes: ops.multilevel_roi_align(
            [torch.ones(1, 1, 4, 4)], [boxes], 2, [1], fmt="xywh"
        ),
    ],
    ids=["nms", "soft_nms", "multilevel_roi_align"],
)
def test_sparse_boxes_are_refused_before_they_are_converted(call):
    with pytest.raises(ValueError, match=r"boxes(\[0\])? must be a dense tensor"):
        call(torch.ones(3, 4).to_sparse())


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize(("shape", "fmt"), [((3, 4), "xywh"), ((2, 3, 4), "xyxy")])
def test_box_iou_refuses_before_it_converts(shape, fmt):
    boxes = torch.ones(shape)
    with pytest.raises(ValueError, match="box_iou: boxes2 must be a dense tensor"):
        ops.box_iou(boxes, boxes.to_sparse(), fmt)
    if hasattr(torch, "quantize_per_tensor"):
        with pytest.raises(ValueError, match="box_iou: boxes1 must be dequantized first"):
            ops.box_iou(quantized(boxes), boxes, fmt)


def test_a_device_with_no_twin():
    # PyTorch's lazy backend needs no hardware. It can be started only once in a process.
    script = """
import pytest, torch._lazy.ts_backend, detection_ops as ops
torch._lazy.ts_backend.init()
maps, rois = torch.ones(1, 1, 4, 4, device="lazy"), torch.zeros(1, 5, device="lazy")
for call in (lambda: ops.roi_align(maps, rois, 2), lambda: ops.nms(rois[:, 1:], rois[:, 0], 0.5)):
    print(pytest.raises(ValueError, call).value)
"""
    pytest.importorskip("torch._lazy.ts_backend")
    done = run_python("-c", script)
    assert done.stdout.splitlines() == [
        f"{names} must be on the CPU or a CUDA device, got lazy:0"
        for names in ("roi_align: input", "nms: boxes")
    ], done.stderr


@pytest.mark.parametrize(
    ("name", "argument", "fault", "expected", "got"),
    [
        ("roi_align", "input", faults.fewer_axes, "[N, C, H, W]", "[5, 21, 27]"),
        ("roi_pool", "boxes", faults.fewer_columns, "[K, 5]", "[6, 4]"),
        ("roi_pool", "output_size", 40_000, "32768", "40000"),
        ("roi_align", "spatial_scale", -0.25, "positive", "-0.25"),
        ("nms", "scores", faults.fewer_rows, "[30]", "[29]"),
        ("nms", "iou_threshold", -1e-9, "zero or more", "-1e-09"),
    ],
)
def test_messages_say_what_was_expected_and_what_came(name, argument, fault, expected, got):
    before, after = message_for(ValueError, name, argument, fault, "cpu").split(", got ")
    assert expected in before
    assert after == got


@pytest.mark.parametrize("function", [ops.roi_align, ops.roi_pool])
def test_an_output_too_large_for_any_memory(device, function):
    feature, rois = ROI_ALIGN.inputs(device, channels=1)
    with pytest.raises(torch.OutOfMemoryError):
        function(feature.expand(-1, 2**30, -1, -1), rois[:1].expand(2**30, 5), 32768)


def test_box_results_too_large_for_any_memory(device):
    boxes, scores = (x[:1, :1].expand(2**30, 1, -1) for x in MULTICLASS_NMS.inputs(device))
    with pytest.raises(torch.OutOfMemoryError):
        MULTICLASS_NMS.but(max_detections=2**30)(boxes, scores)
    with pytest.raises(torch.OutOfMemoryError):
        ops.box_iou(*[boxes.expand(-1, 2**30, -1)] * 2)


def test_roi_pool_refuses_a_map_that_its_argmax_cannot_index(device):
    feature, rois = ROI_ALIGN.inputs(device, shape=(1, 1))
    with pytest.raises(ValueError, match=r"^roi_pool: input .*2\^31"):
        ops.roi_pool(feature.expand(-1, -1, 2**16, 2**15), rois, 2)
