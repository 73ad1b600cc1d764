"""`torch.ops` and `_C` skip the public functions' checks, and must be as safe."""

import pytest
import torch

from detection_ops import _C
from tests.boxes.descriptor_nms import NMS, WRONG_THRESHOLD
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.roi.faults import SCALE, WRONG_ARGMAX, WRONG_GRAD
from tests.support import faults
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.descriptors import registered
from tests.support.faults import each_fault, last, refusal
from tests.support.inputs import floats, random_groups
from tests.support.operators import (
    SCHEMAS,
    valid_arguments,
)
from tests.support.views import VIEWS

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
    | dict.fromkeys(["batch_size", "height", "width"], faults.WRONG_SIZE)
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
    for suffix in ("_forward", "_backward", "_one", "_rotated"):
        name = name.removesuffix(suffix)
    return name.lstrip("_")


@each_fault({name: schema.faults for name, schema in SCHEMAS.items()})
def test_torch_ops(device, name, argument, fault):
    message = refusal(ValueError, registered(name), valid_arguments(name, device), argument, fault)
    assert stem(name) in message.split(":")[0]


def none_for_each_tensor(name):
    nones = {"Tensor": None, "List[Tensor]": last(lambda _: None)}
    types = {argument.name: str(argument.type) for argument in registered(name)._schema.arguments}
    return {argument: {"none": nones[kind]} for argument, kind in types.items() if kind in nones}


@each_fault({name: none_for_each_tensor(name) for name in SCHEMAS})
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
