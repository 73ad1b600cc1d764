"""What `accelerate` and `restore` change, and what they leave as it was."""

import copy
import functools
import io
import logging
import pickle

import pytest
import torch
from torch import nn

import detection_ops as ops
from tests.models.detectors import (
    accelerated_copy,
    assert_same_detections,
    assert_same_training,
    detect,
    detection,
    detector,
    each_kind,
    images_for,
    targets_for,
    torchvision,
    train,
)
from tests.support.checks import assert_equal
from tests.support.processes import run_python


def classes(model):
    parts = [*model.modules()]
    parts += [getattr(m, name, None) for m in parts for name in ("box_coder", "proposal_matcher")]
    return [type(part) for part in parts]


def notices(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


@each_kind
def test_it_switches_one_model_in_place_and_back(kind):
    model, other = detector(kind), detector(kind)
    stock, parameters = classes(model), list(model.parameters())
    assert ops.accelerate(model) is model
    switched = classes(model)
    assert switched != stock
    assert all(map(issubclass, switched, stock))
    assert classes(other) == classes(detector(kind)) == stock
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_equal(model.state_dict(), other.state_dict())
    assert classes(ops.accelerate(model)) == switched

    images = images_for(model)
    detect(model, images)
    assert ops.restore(model) is model
    assert classes(model) == classes(ops.restore(model)) == stock
    assert_equal(detect(model, images), detect(other, images))
    assert b"detection_ops" not in pickle.dumps(model)


@each_kind
def test_none_of_torchvisions_own_ops_is_left(kind):
    def calls(model):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            detect(model, images)
            train(model, images, targets_for(images))
        return {event.name.partition("::")[0] for event in profile.events()}

    model = detector(kind)
    images = images_for(model)
    assert "torchvision" in calls(model)
    assert calls(ops.accelerate(model)) & {"torchvision", "detection_ops"} == {"detection_ops"}


def test_restore_after_fully_shard():
    script = """
import copy, torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
import detection_ops as ops
from tests.models.detectors import detect, detector, images_for

distributed.init_process_group("fake", store=distributed.HashStore(), rank=0, world_size=1)
stock = detector("mask")
model, images = ops.accelerate(copy.deepcopy(stock)), images_for(stock)
for part in (model.rpn, model.roi_heads, model):
    fully_shard(part, mesh=init_device_mesh("cpu", (1,)))
ops.restore(model)
assert isinstance(model.rpn, FSDPModule) and isinstance(model.roi_heads, FSDPModule)
for part in model.modules():
    assert not any(kind.__name__.startswith("Accelerated") for kind in type(part).__mro__), part
torch.testing.assert_close(detect(model, images), detect(stock, images), rtol=0, atol=0)
"""
    pytest.importorskip("torch.testing._internal.distributed.fake_pg")
    done = run_python("-c", "import torch.testing._internal.distributed.fake_pg" + script)
    assert done.returncode == 0, done.stderr


def test_restore_names_a_part_that_it_cannot_switch_back(caplog):
    model = ops.accelerate(detector("faster"))
    model.rpn.__class__ = type("Mine", (type(model.rpn),), {})
    ops.restore(model)
    assert notices(caplog) == ["restore: left model.rpn accelerated, as it is now a Mine"]


def test_it_logs_what_it_switched(caplog):
    model = detector("mask")
    with caplog.at_level(logging.INFO, "detection_ops"):
        ops.restore(ops.accelerate(ops.accelerate(model)))
    first, second, third = caplog.messages
    assert "model.rpn, " in first
    assert "model.roi_heads.mask_roi_pool" in first
    assert second == "accelerate: switched nothing"
    assert third == first.replace("accelerate: switched", "restore: switched back")


@each_kind
def test_hooks_see_what_they_saw(kind):
    seen = []

    def note(name, _module, _inputs, output):
        if not (name == "transform" or name.startswith("backbone")):
            seen.append((name, output))

    model = detector(kind)
    for name, module in model.named_modules():
        module.register_forward_hook(functools.partial(note, name))
    images, runs = images_for(model), []
    for switch in (ops.restore, ops.accelerate):
        detect(switch(model), images)
        train(model, images, targets_for(images))
        runs.append([*zip(*seen, strict=True)])
        seen.clear()
    (names, outputs), (our_names, our_outputs) = runs
    assert our_names == names
    torch.testing.assert_close(our_outputs, outputs)


@each_kind
def test_copies_stay_accelerated(kind):
    model = ops.accelerate(detector(kind))
    saved = io.BytesIO()
    torch.save(model, saved)
    saved.seek(0)
    images = images_for(model)
    for duplicate in (copy.deepcopy(model), torch.load(saved, weights_only=False)):
        assert classes(duplicate) == classes(model)
        assert_equal(detect(duplicate, images), detect(model, images))


def test_the_names_in_saved_models_stay_importable():
    from detection_ops._models import STOCK

    names = "AnchorGenerator BoxCoder FCOS Matcher MultiScaleRoIAlign RegionProposalNetwork"
    names += " RetinaNet RoIHeads SSD Transform"
    stored = [f"cdetection_ops._models\nAccelerated{name}\n.".encode() for name in names.split()]
    assert [pickle.loads(reference) for reference in stored] == list(STOCK)
    assert [pickle.dumps(kind, 0).replace(b"p0\n", b"") for kind in STOCK] == stored


def test_a_module_that_holds_a_detector():
    holder = nn.ModuleDict({"detector": detector("faster")})
    assert classes(ops.accelerate(holder))[1:5] == classes(ops.accelerate(detector("faster")))[:4]


@pytest.mark.parametrize("switch", [ops.accelerate, ops.restore])
@pytest.mark.parametrize("model", [nn.Linear(1, 1), None], ids=["Linear", "NoneType"])
def test_other_models_are_refused(switch, model):
    with pytest.raises(TypeError, match=f"^{switch.__name__}: .*SSD, got {type(model).__name__}$"):
        switch(model)


def test_torchvision_is_optional():
    script = (
        "import sys; sys.modules['torchvision'] = None\n"
        "import detection_ops, torch\n"
        "detection_ops.accelerate(torch.nn.Identity())"
    )
    errors = run_python("-c", script).stderr
    assert errors.splitlines()[-1].startswith("TypeError: accelerate: model must be")


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("mask", "model"),
        ("mask", "model.transform"),
        ("mask", "model.rpn"),
        ("mask", "model.rpn.anchor_generator"),
        ("mask", "model.rpn.proposal_matcher"),
        ("mask", "model.roi_heads"),
        ("mask", "model.roi_heads.box_coder"),
        ("mask", "model.roi_heads.mask_roi_pool"),
        ("retinanet", "model"),
    ],
)
def test_a_users_subclass_is_left_alone_with_a_notice(caplog, kind, path):
    model = detector(kind)
    part = functools.reduce(getattr, path.split(".")[1:], model)
    part.__class__ = mine = type("Mine", (type(part),), {})
    assert_same_training(model)
    assert_same_detections(model)
    caplog.clear()
    ops.accelerate(model)
    assert type(part) is mine
    assert notices(caplog) == [
        f"accelerate: left {path} alone, as Mine is not one of torchvision's classes"
    ]


@each_kind
def test_a_stock_model_gets_no_notice(caplog, kind):
    ops.accelerate(ops.accelerate(detector(kind)))
    assert notices(caplog) == []


def test_a_patched_class_is_left_alone_with_a_notice(caplog, monkeypatch):
    heads = detection.roi_heads.RoIHeads
    stock = heads.subsample
    monkeypatch.setattr(heads, "subsample", functools.wraps(stock)(lambda *given: stock(*given)))
    assert type(ops.accelerate(detector("faster")).roi_heads) is heads
    assert notices(caplog) == [
        "accelerate: left model.roi_heads alone, as RoIHeads.subsample has been replaced"
    ]


@pytest.mark.parametrize(
    ("kind", "op", "part"),
    [
        ("faster", "boxes.nms", "model.rpn"),
        ("faster", "boxes.batched_nms", "model.roi_heads"),
        ("faster", "poolers.roi_align", "model.roi_heads.box_roi_pool"),
        ("retinanet", "boxes.box_iou", "model"),
        ("fcos", "boxes.clip_boxes_to_image", "model"),
        ("ssd", "boxes.batched_nms", "model"),
    ],
)
def test_a_part_whose_op_is_patched_is_left_alone_with_a_notice(
    caplog, monkeypatch, kind, op, part
):
    monkeypatch.setattr(f"torchvision.ops.{op}", lambda *_: None)
    model = ops.accelerate(detector(kind))
    assert type(model.get_submodule(part.partition(".")[2])).__module__.startswith("torchvision")
    reason = f"torchvision.ops.{op} has been replaced"
    assert f"accelerate: left {part} alone, as {reason}" in notices(caplog)


def test_functions_replaced_in_torchvision_are_still_called(monkeypatch):
    model = ops.accelerate(detector("mask"))
    images = images_for(model)
    monkeypatch.setattr(detection.roi_heads, "maskrcnn_loss", lambda *_: torch.tensor(7.0))
    monkeypatch.setattr(detection.transform, "paste_masks_in_image", lambda *_: "mine")
    assert train(model, images, targets_for(images))[0]["loss_mask"] == 7
    assert detect(model, images)[0]["masks"] == "mine"


def test_a_users_sampler_similarity_and_levels_are_used():
    class TakesAll(detection._utils.BalancedPositiveNegativeSampler):
        def __call__(self, labels):
            return [(x >= 1).byte() for x in labels], [(x == 0).byte() for x in labels]

    model = detector("faster")
    detect(model, images_for(model))  # the pooler makes its mapper on the first call
    model.rpn.fg_bg_sampler = model.roi_heads.fg_bg_sampler = TakesAll(1, 0.5)
    model.rpn.box_similarity = lambda *boxes: torchvision.ops.box_iou(*boxes).sqrt()
    model.roi_heads.box_roi_pool.map_levels = lambda boxes: torch.cat(boxes)[:, 0].long() % 3
    assert_same_training(model)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", ["mask", "ssd"])
def test_torchscript_is_refused_by_name(kind):
    model = ops.accelerate(detector(kind))
    with pytest.raises(RuntimeError, match=r"call detection_ops.restore\(model\) first"):
        torch.jit.script(model)
    with pytest.raises(RuntimeError, match=r"call detection_ops.restore\(model\) first"):
        torch.jit.trace(model, (images_for(model),))


@pytest.mark.compile
@pytest.mark.parametrize("kind", ["mask", "keypoint", "fcos"])
def test_under_torch_compile(kind):
    torch.compiler.reset()
    model = detector(kind)
    images = images_for(model)[:2]
    graphs = []
    compiled = torch.compile(accelerated_copy(model), backend=lambda g, _: graphs.append(g) or g)
    torch.testing.assert_close(detect(compiled, images), detect(model, images))
    assert graphs
    assert not any("bicubic" in graph.code for graph in graphs), "a resize for each box"
