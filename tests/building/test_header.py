"""The C++ header gives Python's results and messages, in a program with no Python."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import detection_ops as ops
from build_support.find import inspect_host
from tests.building.copies import LIBRARY
from tests.support.checks import assert_same_bits
from tests.support.inputs import NHWC, clustered_boxes, noise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses GNU tools")

PACKAGE = Path(ops.__file__).parent
COUNT = 40


def inputs():
    boxes, scores = clustered_boxes(COUNT)
    centres, sides = (boxes[:, 2:] + boxes[:, :2]) / 2, boxes[:, 2:] - boxes[:, :2]
    maps = noise(1, 4, 16, 20)
    return {
        "boxes": boxes,
        "turned": torch.cat([centres, sides, noise(COUNT, 1)], 1),
        "scores": scores,
        "idxs": torch.arange(COUNT) % 2,
        "classes": noise(1, COUNT, 3).sigmoid(),
        "rois": torch.nn.functional.pad(boxes, (1, 0)),
        "maps": maps,
        "nhwc": maps.contiguous(memory_format=NHWC),
        "coarse": noise(1, 4, 8, 10, seed=1),
        "masks": noise(COUNT, 1, 5, 5).sigmoid(),
        "value": noise(1, 10, 2, 4),
        "points": noise(1, 3, 2, 2, 2, 2).sigmoid(),
        "offset": noise(1, 18, 4, 4),
        "mask": noise(1, 9, 4, 4),
        "weight": noise(2, 4, 3, 3),
        "bias": noise(2),
    }


def calls(boxes, turned, scores, idxs, classes, rois, maps, nhwc, coarse, masks, **rest):
    """Those of without_python.cpp, by name."""
    call, many = functools.partial, boxes[0].expand(2**28, 4)
    value, points = rest["value"], rest["points"]
    layer = rest["offset"], rest["weight"], rest["bias"]
    multiclass = call(
        ops.multiclass_nms,
        boxes[None],
        classes,
        score_threshold=0.3,
        iou_threshold=0.5,
        max_detections=50,
    )
    soft = {"method": "linear", "iou_threshold": 0.1, "score_threshold": 0.2, "max_output": 30}
    agnostic = {"pre_nms_top_k": 20, "class_agnostic": True, "box_format": "cxcywh"}
    levels = {"canonical_scale": 40, "canonical_level": 3, "fmt": "cxcywha"}
    pyramid = ops.multilevel_roi_align
    return {
        "nms": call(ops.nms, boxes, scores, 0.5),
        "nms, set": call(ops.nms, boxes, scores, 0.5, max_output=9, offset=1, metric="diou"),
        "nms, rotated": call(ops.nms, turned, scores, 0.5, metric="probiou", fmt="cxcywha"),
        "batched_nms": call(ops.batched_nms, boxes, scores, idxs, 0.5),
        "soft_nms": call(ops.soft_nms, boxes, scores),
        "soft_nms, set": call(ops.soft_nms, turned, scores, idxs, **soft, fmt="xywhr"),
        "multiclass_nms": multiclass,
        "multiclass_nms, set": call(multiclass, **agnostic, metric="ios"),
        "merge_boxes": call(ops.merge_boxes, boxes, scores, 0.5),
        "merge_boxes, set": call(
            ops.merge_boxes, boxes, scores, 0.5, idxs, metric="ios", method="weighted"
        ),
        "box_iou": call(ops.box_iou, boxes, boxes.flip(0)),
        "box_iou, set": call(
            ops.box_iou, turned, turned.flip(0), "cxcywhr", metric="iof", paired=True
        ),
        "roi_align": call(ops.roi_align, maps, rois, 3),
        "roi_align, set": call(ops.roi_align, nhwc, [boxes], (2, 3), 0.25, 2, True),
        "roi_align_rotated": call(ops.roi_align_rotated, maps, [turned], 3),
        "multilevel_roi_align": call(pyramid, [maps, coarse], rois, 3, [0.125, 0.0625]),
        "multilevel_roi_align, set": call(
            pyramid, [nhwc, coarse], [turned], 3, [0.25, 0.125], 2, True, **levels
        ),
        "roi_pool": call(ops.roi_pool, nhwc, rois, (2, 3), 0.25),
        "paste_masks": call(ops.paste_masks, masks, boxes, (40, 50)),
        "paste_masks, set": call(ops.paste_masks, masks, boxes, 40, threshold=0.5, aligned=True),
        "ms_deform_attn": call(ops.ms_deform_attn, value, [(2, 3), (1, 4)], points, points[..., 0]),
        "deform_conv2d": call(
            ops.deform_conv2d, nhwc, *layer, (4, 5), (1, 0), (2, 1), rest["mask"]
        ),
        "a bad value": call(ops.nms, boxes, scores, -1),
        "a bad shape": call(ops.roi_align, maps[0], rois, 3),
        "a bad index": call(ops.roi_align, maps, rois + 5, 3),
        "too large": call(ops.box_iou, many, many),
    }


# Python cannot make these calls, or refuses them before they reach the library.
ONLY_IN_CPP = {
    "unloaded": "runtime_error: detection_ops::nms is not registered: link to",
    "no maps": "invalid_argument: multilevel_roi_align: features must hold a map",
    "no tensor": "invalid_argument: roi_align: input must be a tensor",
    "no second tensor": "invalid_argument: nms: scores must be a tensor",
    "no tensors": "c10::Error",
    "sparse": "c10::Error",
    "not rotated": "invalid_argument: roi_align_rotated: fmt must be rotated",
}
EXCEPTIONS = {
    ValueError: "invalid_argument",
    IndexError: "out_of_range",
    torch.OutOfMemoryError: "bad_alloc",
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    host = inspect_host()
    target = tmp_path_factory.mktemp("program") / "without_python"
    command = [
        *host.compilers[0].command,
        *("-std=c++20", "-Wall", "-Wextra", "-Werror", f"-I{PACKAGE / 'include'}"),
        *(f"-isystem{folder}" for folder in host.torch.include_dirs),
        Path(__file__).with_name("without_python.cpp"),
        f"-L{host.torch.library_dir}",
        f"-Wl,-rpath,{host.torch.library_dir},--no-as-needed",
        *("-ltorch_cpu", "-lc10", "-ldl", *(["-ltorch_cuda"] if torch.cuda.is_available() else [])),
        f"-o{target}",
    ]
    subprocess.run(command, check=True)
    needed = subprocess.check_output(["ldd", target], text=True)
    assert "libtorch_cpu" in needed
    assert "libpython" not in needed
    return target


def outcome(call):
    try:
        result = call()
    except tuple(EXCEPTIONS) as error:
        return f"{EXCEPTIONS[type(error)]}: {error}"
    return [result] if isinstance(result, torch.Tensor) else list(result)


def test_each_function_acts_as_pythons(program, device, tmp_path):
    given, results = tmp_path / "inputs.pt", tmp_path / "results.pt"
    torch.save(inputs(), given)
    subprocess.run([program, PACKAGE / LIBRARY, device, given, results], check=True, timeout=240)
    found = torch.load(results, weights_only=False)

    for name, start in ONLY_IN_CPP.items():
        assert found.pop(name).startswith(start), name
    in_python = calls(**{name: tensor.to(device) for name, tensor in inputs().items()})
    assert list(found) == list(in_python)
    for name, call in in_python.items():
        expected = outcome(call)
        if isinstance(expected, str):
            assert found[name] == expected
            continue
        assert_same_bits(list(found[name]), expected)
        assert found[name][0].stride() == expected[0].stride(), name
        assert not found[name][0].requires_grad, name
