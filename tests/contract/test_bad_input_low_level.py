"""`torch.ops` and `_C` skip the public functions' checks, and must be as safe."""

import math

import pytest
import torch

from detection_ops import _C
from tests.support import faults
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.faults import each_fault, each_item, first, last, refusal
from tests.support.inputs import floats, random_groups
from tests.support.operators import NMS, ROI_POOL
from tests.support.registered import registered, valid_arguments
from tests.support.views import VIEWS

WRONG_SIZE = {"negative": -1, "past-32-bits": 2**32 + 2, "vast": 2**62}
WRONG_GRAD = faults.WRONG_MAPS | {"fewer-rows": faults.fewer_rows}
WRONG_ARGMAX = faults.WRONG_LENGTH | {
    "fewer-channels": faults.fewer_columns,
    "int64": faults.to(torch.int64),
    "int8": faults.to(torch.int8),
    "floating": faults.to(torch.float32),
}
WRONG_THRESHOLD = {"negative": -1.0, "nan": math.nan}
WRONG_CODE = {"negative": -1, "unknown": 3, "past-8-bits": 256}

BOXES = {
    "boxes": each_item(first, faults.WRONG_BOXES) | {"none": [], "two": lambda boxes: boxes * 2},
    "per_image": {"five-columns": True},
}
SAMPLING = BOXES | {
    "levels": {"empty": torch.zeros(0, dtype=torch.int64)},
    "spatial_scales": each_item(first, faults.NOT_POSITIVE_AND_FINITE)
    | {"empty": [], "longer": [0.5] * 40},
    "sampling_ratio": {"past-32-bits": 2**32 + 2},
    "canonical_scale": faults.NOT_POSITIVE_AND_FINITE | {"none": None},
    "canonical_level": {"nan": math.nan, "inf": math.inf},
}
BINS = {"height": faults.WRONG_SIDE, "width": faults.WRONG_SIDE}
SCALE = {"spatial_scale": faults.NOT_POSITIVE_AND_FINITE}
SIZE_LIST = each_item(last, WRONG_SIZE) | {"empty": [], "shorter": [4], "longer": [4] * 40}

REGISTERED_FAULTS = {
    "nms": {
        "boxes": faults.WRONG_BOXES,
        "scores": faults.WRONG_LENGTH | faults.NOT_FLOATING,
        "idxs": faults.WRONG_LENGTH | faults.NOT_REAL,
        "iou_threshold": WRONG_THRESHOLD,
        "max_output": {"negative": -1},
        "offset": {"two": 2},
        "metric": WRONG_CODE,
    },
    "multiclass_nms": {
        "boxes": {"other-classes": lambda boxes: boxes[:, :, None].expand(-1, -1, 4, -1)},
        "box_format": WRONG_CODE,
        "metric": WRONG_CODE,
    },
    "soft_nms": {"method": WRONG_CODE},
    "box_iou": dict.fromkeys(["boxes1", "boxes2"], faults.WRONG_BOXES),
    "roi_align": SAMPLING
    | BINS
    | {
        "features": each_item(last, faults.WRONG_MAPS)
        | {
            "empty": [],
            "too-many": lambda maps: maps * 6,
            "fewer-images": last(faults.fewer_rows),
            "fewer-channels": last(faults.fewer_columns),
            "mixed-dtypes": last(faults.to(torch.float16)),
        }
    },
    "roi_align_backward": SAMPLING
    | {
        "grad": WRONG_GRAD | {"no-bins": lambda grad: grad[:, :, :0]},
        "batch_size": WRONG_SIZE,
        "heights": SIZE_LIST,
        "widths": SIZE_LIST,
        "channels_last": {"shorter": [0]},
    },
    "roi_pool": BOXES | BINS | SCALE | {"input": faults.WRONG_MAPS},
    "roi_pool_backward": BOXES
    | SCALE
    | {"grad": WRONG_GRAD, "argmax": WRONG_ARGMAX}
    | dict.fromkeys(["batch_size", "height", "width"], WRONG_SIZE),
    "_roi_align_one": BINS | SCALE | {"input": faults.WRONG_MAPS, "boxes": faults.WRONG_BOXES},
    "_roi_align_one_backward": {"grad": WRONG_GRAD, "height": WRONG_SIZE},
    "_roi_pool_one_backward": {"argmax": WRONG_ARGMAX, "boxes": faults.WRONG_BOXES},
}

LEGACY_ROIS = SCALE | {"rois": faults.WRONG_BOXES | faults.NOT_A_TENSOR}
LEGACY_FORWARD = LEGACY_ROIS | {
    "input": faults.WRONG_MAPS | faults.NOT_A_TENSOR,
    "pooled_height": faults.WRONG_SIDE | faults.NOT_AN_INTEGER,
    "pooled_width": faults.WRONG_SIDE,
}
LEGACY_BACKWARD = (
    LEGACY_ROIS
    | {"grad": WRONG_GRAD | faults.NOT_A_TENSOR}
    | {size: {"not-the-grads": 9} for size in ("pooled_height", "pooled_width", "channels")}
    | dict.fromkeys(["batch_size", "height", "width"], WRONG_SIZE)
)
LEGACY_FAULTS = {
    "nms": {
        "dets": faults.WRONG_BOXES | faults.NOT_A_TENSOR,
        "scores": faults.WRONG_LENGTH | faults.NOT_A_TENSOR,
        "threshold": WRONG_THRESHOLD | faults.NOT_A_NUMBER,
    },
    "roi_align_forward": LEGACY_FORWARD,
    "roi_align_backward": LEGACY_BACKWARD,
    "roi_pool_forward": LEGACY_FORWARD,
    "roi_pool_backward": LEGACY_BACKWARD | {"argmax": WRONG_ARGMAX | faults.NOT_A_TENSOR},
}


def legacy_arguments(name, device):
    if name == "nms":
        boxes, scores = NMS.inputs(device, count=30)
        return {"dets": boxes, "scores": scores, "threshold": 0.5}
    feature, rois = tensors = ROI_POOL.inputs(device, count=6)
    bins = {"spatial_scale": 0.5, "pooled_height": 3, "pooled_width": 4}
    ratio = {"sampling_ratio": 2} if "align" in name else {}
    if name.endswith("forward"):
        return {"input": feature, "rois": rois} | bins | ratio
    grad = {"grad": ROI_POOL.upstream(tensors)}
    sizes = dict(zip(["batch_size", "channels", "height", "width"], feature.shape, strict=True))
    if name == "roi_align_backward":
        return grad | {"rois": rois} | bins | sizes | ratio
    argmax = _C.roi_pool_forward(feature, rois, *bins.values())[1]
    return grad | {"input": feature, "rois": rois, "argmax": argmax} | bins | sizes


def stem(name):
    return name.removesuffix("_forward").removesuffix("_backward").removesuffix("_one").lstrip("_")


@each_fault(REGISTERED_FAULTS)
def test_torch_ops(device, name, argument, fault):
    message = refusal(ValueError, registered(name), valid_arguments(name, device), argument, fault)
    assert stem(name) in message.split(":")[0]


@each_fault(
    {
        "nms": {"boxes": {"none": None}, "scores": {"none": None}},
        "soft_nms": {"boxes": {"none": None}, "scores": {"none": None}},
        "multiclass_nms": {"boxes": {"none": None}, "scores": {"none": None}},
        "paste_masks": {"masks": {"none": None}, "boxes": {"none": None}},
        "box_iou": {"boxes1": {"none": None}, "boxes2": {"none": None}},
        "roi_align": {"features": {"none": last(lambda _: None)}, "boxes": {"none": [None]}},
        "roi_align_backward": {"grad": {"none": None}, "boxes": {"none": [None]}},
        "roi_pool": {"input": {"none": None}, "boxes": {"none": [None]}},
        "roi_pool_backward": {"grad": {"none": None}, "argmax": {"none": None}},
        "_roi_align_one": {"input": {"none": None}, "boxes": {"none": None}},
        "_roi_align_one_backward": {"grad": {"none": None}},
        "_roi_pool_one_backward": {"grad": {"none": None}},
    }
)
def test_none_for_a_tensor_in_torch_ops(device, name, argument, fault):
    # PyTorch passes None on as an undefined tensor, or refuses it with a RuntimeError of its own.
    errors = (ValueError, TypeError, RuntimeError)
    assert refusal(errors, registered(name), valid_arguments(name, device), argument, fault)


@each_fault(LEGACY_FAULTS)
def test_legacy_functions(device, name, argument, fault):
    function, arguments = getattr(_C, name), legacy_arguments(name, device)
    errors = (ValueError, TypeError)
    message = refusal(errors, function, arguments, argument, fault, by_position=True)
    assert stem(name) in message.split(":")[0]


@pytest.mark.parametrize("name", ["roi_align_backward", "roi_pool_backward"])
def test_a_batch_size_that_the_rois_do_not_fit(device, name):
    arguments = legacy_arguments(name, device)
    assert arguments["rois"][:, 0].unique().tolist() == [0, 1]
    function, smaller = getattr(_C, name), arguments | {"batch_size": 1}
    if device == "cpu":
        with pytest.raises(IndexError, match=f"^{name}.*image"):
            function(*smaller.values())
    else:
        assert_same_bits(function(*smaller.values()), function(*arguments.values())[:1])


@pytest.mark.parametrize("pixel", [-2, -(2**31), 21 * 27, 2**31 - 1])
def test_an_argmax_outside_the_map_adds_nothing(device, pixel):
    arguments = legacy_arguments("roi_pool_backward", device)
    arguments["argmax"][::2] = -1
    expected = _C.roi_pool_backward(*arguments.values())
    arguments["argmax"][::2] = pixel
    assert_same_bits(_C.roi_pool_backward(*arguments.values()), expected)


def test_an_argmax_from_another_map_stays_in_its_own_plane(device):
    arguments = legacy_arguments("roi_pool_backward", device)
    argmax, grad = arguments["argmax"], arguments["grad"]
    argmax.copy_(random_groups(argmax.numel(), 4 * 21 * 27).view_as(argmax) - 21 * 27)
    arguments["rois"][:] = floats([0, 0, 0, 52, 40], device)
    grad.zero_()[:, 2] = 1
    gradient = _C.roi_pool_backward(*arguments.values())
    gradient[0, 2] = 0
    assert_equal(gradient, torch.zeros_like(gradient))


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.__name__)
def test_an_argmax_may_be_a_view(device, view):
    arguments = legacy_arguments("roi_pool_backward", device)
    viewed = arguments | {"argmax": view(arguments["argmax"])}
    assert_same_bits(*(_C.roi_pool_backward(*given.values()) for given in (viewed, arguments)))
