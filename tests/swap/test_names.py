"""Every name and submodule of `torchvision.ops` is there, and none is loaded before it is used."""

import importlib
import pkgutil

import pytest
import torch

import detection_ops as ops
from tests.support.processes import run_python

torchvision = pytest.importorskip("torchvision")

OURS = {"nms", "batched_nms", "box_iou", "roi_align", "roi_pool", "deform_conv2d"}
OURS |= {"DeformConv2d", "RoIAlign", "RoIPool", "MultiScaleRoIAlign"}
SUBMODULES = [
    module.name
    for module in pkgutil.iter_modules(torchvision.ops.__path__)
    if not module.name.startswith("_")
]


def starred(module):
    names = {}
    exec(f"from {module} import *", names)
    return names


def test_a_name_is_ours_or_torchvisions_own():
    names = torchvision.ops.__all__
    assert {n for n in names if getattr(ops, n) is not getattr(torchvision.ops, n)} == OURS
    assert set(names) <= set(dir(ops)) & starred("detection_ops").keys()


@pytest.mark.parametrize("submodule", SUBMODULES)
def test_a_submodule_has_what_torchvisions_defines(submodule):
    theirs = importlib.import_module(f"torchvision.ops.{submodule}")
    ours = importlib.import_module(f"detection_ops.{submodule}")
    defined = {
        name: value
        for name, value in vars(theirs).items()
        if getattr(value, "__module__", None) == theirs.__name__ and not name.startswith("_")
    }
    assert defined
    for name in defined.keys() - {"lazy_compile", "maybe_cast"}:  # roi_align's helpers
        assert getattr(ours, name) is (getattr(ops, name) if name in OURS else defined[name])
        assert name in dir(ours)
        assert name in starred(ours.__name__)
    # Where a function has the submodule's name, importing the submodule must not hide it.
    assert callable(getattr(ops, submodule)) or getattr(ops, submodule) is ours
    assert callable(getattr(ops, submodule)) == (submodule in ops.__all__)


def test_focal_loss_also_serves_as_torchvisions_module():
    logits, targets = torch.tensor([0.5, -2]), torch.tensor([1.0, 0])
    expected = torchvision.ops.sigmoid_focal_loss(logits, targets, gamma=1)
    assert ops.focal_loss.sigmoid_focal_loss(logits, targets, gamma=1).equal(expected)


@pytest.mark.parametrize("module", [ops, ops.boxes, ops.misc], ids=lambda module: module.__name__)
def test_an_unknown_name(module):
    with pytest.raises(AttributeError, match=f"'{module.__name__}' has no attribute 'box_size'"):
        _ = module.box_size


@pytest.mark.compile
def test_torchvisions_names_compile_through_ours():
    def overlaps(boxes):
        corners = ops.box_convert(boxes, "xywh", "xyxy")
        return ops.boxes.box_iou(corners, corners) * ops.boxes.box_area(corners)

    boxes = torch.tensor([[0.0, 0, 4, 4], [2, 0, 4, 4]])
    compiled = torch.compile(overlaps, fullgraph=True, backend="eager")
    assert compiled(boxes).equal(overlaps(boxes))


def test_torchvision_is_imported_only_for_its_own_names():
    script = """
import sys
import detection_ops as ops
from detection_ops.boxes import batched_nms
from detection_ops.roi_align import RoIAlign
assert "box_convert" in dir(ops) and "box_area" in dir(ops.boxes)
assert not any(hasattr(module, "unheard_of") for module in (ops, ops.boxes, ops.misc))
assert "torchvision" not in sys.modules

pooler = ops.MultiScaleRoIAlign(["0"], 7, 2)
import torchvision
assert isinstance(pooler, torchvision.ops.MultiScaleRoIAlign)
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


def test_without_torchvision():
    script = """
import inspect, sys
sys.modules["torchvision"] = None
import pytest, torch
import detection_ops as ops
from detection_ops import *
from detection_ops.boxes import *

inspect.getmembers(ops), inspect.getmembers(ops.boxes)
pooler = MultiScaleRoIAlign(["0"], 1, 2)
assert pooler({"0": torch.ones(1, 1, 4, 4)}, [torch.tensor([[0.0, 0, 8, 8]])], [(8, 8)]) == 1
for line in ("ops.box_area", "from detection_ops.boxes import box_area"):
    with pytest.raises(ImportError, match="takes box_area from torchvision: pip install torchv"):
        exec(line)
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
