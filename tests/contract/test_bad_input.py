"""Bad input to the public functions gets an error that names the op and the argument."""

import math
import re

import pytest
import torch

import detection_ops as ops
from tests.support import faults
from tests.support.faults import each_fault, each_item, last, refusal
from tests.support.operators import BATCHED_NMS, BOX_IOU, MULTICLASS_NMS, MULTILEVEL, ROI_ALIGN


def valid_arguments(name, device):
    if name == "box_iou":
        boxes1, boxes2 = BOX_IOU.inputs(device, count=30)
        return {"boxes1": boxes1, "boxes2": boxes2, "fmt": "xyxy"}
    if name == "multiclass_nms":
        boxes, scores = MULTICLASS_NMS.inputs(device, count=30)
        defaults = ops.multiclass_nms.__kwdefaults__
        return {"boxes": boxes, "scores": scores} | MULTICLASS_NMS.options | defaults
    if name.endswith("nms"):
        boxes, scores, idxs = BATCHED_NMS.inputs(device, count=30)
        tensors = {"boxes": boxes, "scores": scores} | ({} if name == "nms" else {"idxs": idxs})
        return tensors | {"iou_threshold": 0.5} | getattr(ops, name).__kwdefaults__
    sampling = {} if name == "roi_pool" else {"sampling_ratio": 2, "aligned": False}
    if name != "multilevel_roi_align":
        feature, rois = ROI_ALIGN.inputs(device, count=6)
        return {"input": feature, "boxes": rois, "output_size": 2, "spatial_scale": 0.5} | sampling
    *maps, rois = MULTILEVEL.inputs(device, count=6)
    pyramid = {"features": maps, "boxes": rois, "spatial_scales": [0.5, 0.25, 0.125]}
    choice = {"levels": None, "canonical_scale": 16, "canonical_level": 2}
    return pyramid | choice | sampling | {"output_size": 2}


def message_for(error, name, argument, fault, device):
    arguments = valid_arguments(name, device)
    if argument == "levels":
        arguments["levels"] = torch.arange(6, device=device) % 3
    return refusal(error, getattr(ops, name), arguments, argument, fault)


def assert_names(message, name, argument):
    assert re.match(rf"{name}: .*\b{argument}\b.* must .*, got .", message), message


ROI_VALUES = {
    "boxes": faults.WRONG_BOXES
    | {
        "five-columns-in-a-list": lambda rois: [rois[:, 1:], rois],
        "one-axis-in-a-list": lambda rois: [rois[0, 1:]],
    },
    "output_size": faults.WRONG_SIDE
    | {"past-64-bits": 2**70, "zero-width": (2, 0), "no-sides": (), "three-sides": (2, 2, 2)},
}
SCALE_VALUES = faults.NOT_POSITIVE_AND_FINITE | {"past-float64": 10**400}
SINGLE_LEVEL_VALUES = ROI_VALUES | {"input": faults.WRONG_MAPS, "spatial_scale": SCALE_VALUES}
RATIO_VALUES = {"sampling_ratio": {"past-32-bits": 2**32 + 2, "past-64-bits": 2**70}}
NMS_VALUES = {
    "boxes": faults.WRONG_BOXES | {"five-columns": lambda boxes: boxes[:, [0, 1, 2, 3, 3]]},
    "scores": faults.WRONG_LENGTH | faults.NOT_FLOATING | {"column": lambda s: s[:, None]},
    "iou_threshold": {"negative": -0.1, "barely-negative": -1e-300, "nan": math.nan},
    "max_output": {"negative": -1},
    "offset": {"negative": -1, "two": 2, "past-32-bits": 2**32},
}
UNKNOWN = {"unknown": "giou", "capitals": "IOU", "empty": ""}
NOT_ZERO_OR_MORE = NMS_VALUES["iou_threshold"]
WRONG_SET = faults.NOT_REAL | {
    "one-axis": faults.fewer_axes,
    "fewer-columns": faults.fewer_columns,
    "too-many": faults.too_many_rows,
}
WRONG_VALUES = {
    "box_iou": {"boxes1": WRONG_SET, "boxes2": WRONG_SET, "fmt": {"rotated": "cxcywhr"}},
    "soft_nms": NMS_VALUES
    | {
        "idxs": faults.WRONG_LENGTH | faults.NOT_REAL,
        "method": UNKNOWN,
        "sigma": NOT_ZERO_OR_MORE | {"zero": 0},
        "score_threshold": NOT_ZERO_OR_MORE,
    },
    "multiclass_nms": {
        "boxes": faults.NOT_REAL
        | {"one-image": faults.fewer_axes, "five-columns": lambda b: b[..., [0, 1, 2, 3, 3]]},
        "scores": faults.WRONG_LENGTH
        | faults.NOT_FLOATING
        | {
            "fewer-boxes": faults.fewer_columns,
            "too-many": lambda scores: scores[..., :1].expand(-1, -1, 2**27),
        },
        "score_threshold": {"nan": math.nan},
        "iou_threshold": NOT_ZERO_OR_MORE,
        "max_detections": {"negative": -1, "past-32-bits": 2**32 + 2},
        "pre_nms_top_k": {"negative": -1},
        "box_format": UNKNOWN,
        "metric": UNKNOWN,
    },
    "roi_align": SINGLE_LEVEL_VALUES | RATIO_VALUES,
    "roi_pool": SINGLE_LEVEL_VALUES,
    "multilevel_roi_align": ROI_VALUES
    | RATIO_VALUES
    | {
        "features": each_item(last, faults.WRONG_MAPS)
        | {
            "empty": [],
            "fewer-images": last(faults.fewer_rows),
            "fewer-channels": last(faults.fewer_columns),
            "too-many": lambda maps: maps[:1] * 17,
        },
        "spatial_scales": each_item(last, SCALE_VALUES)
        | {"shorter": [0.5, 0.25], "longer": [0.5] * 40, "increasing": [0.125, 0.25, 0.5]},
        "levels": faults.WRONG_LENGTH | {"floating": faults.to(torch.float32)},
        "canonical_scale": faults.NOT_POSITIVE_AND_FINITE,
        "canonical_level": {"nan": math.nan},
    },
    "nms": NMS_VALUES | {"metric": UNKNOWN},
    "batched_nms": NMS_VALUES | {"idxs": faults.WRONG_LENGTH | faults.NOT_REAL},
}

ROI_TYPES = {
    "boxes": faults.NOT_A_TENSOR | {"nested-lists": lambda rois: rois.tolist()},
    "output_size": faults.NOT_AN_INTEGER | {"none": None, "fractions": (2.5, 2.5)},
}
SINGLE_LEVEL_TYPES = ROI_TYPES | {
    "input": faults.NOT_A_TENSOR,
    "spatial_scale": faults.NOT_A_NUMBER,
}
SAMPLING_TYPES = {
    "sampling_ratio": faults.NOT_AN_INTEGER | {"none": None},
    "aligned": {"none": None, "text": "False", "tensor": torch.ones(3)},
}
NMS_TYPES = {
    "boxes": faults.NOT_A_TENSOR,
    "scores": faults.NOT_A_TENSOR,
    "iou_threshold": faults.NOT_A_NUMBER,
    "max_output": faults.NOT_AN_INTEGER,
    "offset": faults.NOT_AN_INTEGER | {"none": None},
}
NOT_TEXT = {"none": None, "number": 0, "list": ["iou"]}
WRONG_TYPES = {
    "box_iou": {"boxes1": faults.NOT_A_TENSOR, "boxes2": faults.NOT_A_TENSOR, "fmt": NOT_TEXT},
    "soft_nms": NMS_TYPES
    | {"idxs": {"list": [0] * 30}, "method": NOT_TEXT}
    | dict.fromkeys(["sigma", "score_threshold"], faults.NOT_A_NUMBER),
    "multiclass_nms": dict.fromkeys(["boxes", "scores"], faults.NOT_A_TENSOR)
    | dict.fromkeys(["score_threshold", "iou_threshold"], faults.NOT_A_NUMBER)
    | dict.fromkeys(["class_agnostic", "multi_label"], SAMPLING_TYPES["aligned"])
    | dict.fromkeys(["box_format", "metric"], NOT_TEXT)
    | {"max_detections": NMS_TYPES["offset"], "pre_nms_top_k": faults.NOT_AN_INTEGER},
    "roi_align": SINGLE_LEVEL_TYPES | SAMPLING_TYPES,
    "roi_pool": SINGLE_LEVEL_TYPES,
    "multilevel_roi_align": ROI_TYPES
    | SAMPLING_TYPES
    | {
        "features": each_item(last, faults.NOT_A_TENSOR)
        | {"one-tensor": lambda maps: maps[0], "dict": lambda maps: dict(enumerate(maps))},
        "spatial_scales": each_item(last, faults.NOT_A_NUMBER) | {"one-number": 0.5},
        "levels": {"list": [0] * 6},
        "canonical_scale": faults.NOT_A_NUMBER,
        "canonical_level": faults.NOT_A_NUMBER,
    },
    "nms": NMS_TYPES | {"metric": NOT_TEXT},
    "batched_nms": NMS_TYPES | {"idxs": faults.NOT_A_TENSOR},
}


def for_each_tensor(label, spoil):
    """A table in which `spoil` strikes each tensor that a function takes."""
    fault = {label: spoil}
    boxes = {"boxes": fault | {f"{label}-in-a-list": lambda r: [r[:, 1:], spoil(r[:, 1:])]}}
    pyramid = {"features": each_item(last, fault), "levels": fault}
    return {
        "roi_align": boxes | {"input": fault},
        "roi_pool": boxes | {"input": fault},
        "multilevel_roi_align": boxes | pyramid,
        "nms": {"boxes": fault, "scores": fault},
        "batched_nms": {"boxes": fault, "scores": fault, "idxs": fault},
        "soft_nms": {"boxes": fault, "scores": fault, "idxs": fault},
        "multiclass_nms": {"boxes": fault, "scores": fault},
        "box_iou": {"boxes1": fault, "boxes2": fault},
    }


@each_fault(WRONG_VALUES)
def test_wrong_values(device, name, argument, fault):
    assert_names(message_for(ValueError, name, argument, fault, device), name, argument)


@each_fault(WRONG_TYPES)
def test_wrong_types(name, argument, fault):
    assert_names(message_for(TypeError, name, argument, fault, "cpu"), name, argument)


@pytest.mark.cuda
@each_fault(for_each_tensor("moved", lambda x: x.cpu() if x.is_cuda else x.cuda()))
@pytest.mark.parametrize("others_on", ["cpu", "cuda"])
def test_mixed_devices(others_on, name, argument, fault):
    message = message_for(ValueError, name, argument, fault, others_on)
    assert message.startswith(name)
    assert all(word in message for word in ("device", "cpu", "cuda"))


@each_fault(for_each_tensor("meta", faults.to("meta")))
def test_one_meta_tensor_among_real_ones(name, argument, fault):
    # The dispatcher sends this to the fake kernel, whose result would be uninitialised memory.
    message = message_for(ValueError, name, argument, fault, "cpu")
    assert message.startswith(name)
    assert "device" in message


@each_fault(for_each_tensor("sparse", torch.Tensor.to_sparse))
def test_sparse_tensors(name, argument, fault):
    errors = (NotImplementedError, TypeError, ValueError)
    assert "sparse" in message_for(errors, name, argument, fault, "cpu").lower()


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
