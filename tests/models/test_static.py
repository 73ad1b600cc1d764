"""`StaticDetector` in eager mode: its results, and what it refuses."""

import copy
import functools
import io
import pickle
import re

import pytest
import torch
from torch import nn

import detection_ops as ops
from tests.models.detectors import (
    anchors,
    detect,
    detection,
    detector,
    each_kind,
    images_for,
    torchvision,
)
from tests.models.static import (
    assert_as_stock,
    assert_detects_as_stock,
    batch_of,
    discerning,
    images_of,
    stock_results,
)
from tests.support.checks import assert_equal


def part_of(model, path):
    return functools.reduce(getattr, path.split(".")[1:], model)


def assert_same_detections(model):
    """Returns how many there are."""
    images = images_of(model, "xxx")
    found = ops.StaticDetector(model)(*batch_of(model, images))
    assert_as_stock(found, stock_results(model, images))
    return int(found["counts"].sum())


@each_kind
@pytest.mark.parametrize("switch", [ops.restore, ops.accelerate])
def test_it_gives_the_stock_results(kind, switch, device):
    model = discerning(kind, device, torch.float64)
    static = ops.StaticDetector(switch(copy.deepcopy(model)))
    assert_detects_as_stock(static, model, ["xxxx", "-x", "-"])


@each_kind
def test_images_that_fill_the_batch_need_no_sizes_or_padding(kind):
    model = detector(kind)
    images = images_for(model, [(48, 64 if kind == "ssd" else 70)] * 2)
    assert_as_stock(ops.StaticDetector(model)(torch.stack(images)), stock_results(model, images))


@each_kind
def test_no_images(kind):
    model = detector(kind)
    static, (images, sizes) = ops.StaticDetector(model), batch_of(model, images_of(model, "x"))
    expected = {name: field[:0] for name, field in static(images, sizes).items()}
    assert_equal(static(images[:0], sizes[:0]), expected)


def test_heat_maps_give_the_stock_keypoints():
    model = detector("keypoint")
    images = images_of(model, "x")
    found, (expected,) = ops.StaticDetector(model)(*batch_of(model, images)), detect(model, images)
    rows = (found[name][0, : found["counts"][0]] for name in ("keypoint_heatmaps", "boxes"))
    points = detection.roi_heads.heatmaps_to_keypoints(*rows)
    torch.testing.assert_close(points, (expected["keypoints"], expected["keypoints_scores"]))


def test_pasted_masks(device):
    model = discerning("mask", device, torch.float64)
    images = images_of(model, "x-x")
    found = ops.StaticDetector(model, paste=True)(*batch_of(model, images))
    assert found["masks"].shape == (3, 20, 1, 96, 96)
    for i, expected in enumerate(stock_results(model, images, paste=True)):
        own = {name: field[i : i + 1] for name, field in found.items()}
        own["masks"] = own["masks"][..., : images[i].shape[1], : images[i].shape[2]]
        assert_as_stock(own, [expected])


@pytest.mark.parametrize("kind", ["faster", "keypoint", "fcos"])
def test_other_models_ignore_paste(kind):
    model = detector(kind)
    inputs = batch_of(model, images_of(model, "x"))
    assert_equal(*(ops.StaticDetector(model, paste=paste)(*inputs) for paste in (True, False)))


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("mask", "model.rpn.score_thresh", 0.5),
        ("mask", "model.rpn.min_size", 9),
        ("mask", "model.rpn._post_nms_top_n", {"testing": 10**9}),
        ("mask", "model.rpn.box_coder.weights", (1.0, 0.2, 0.3, 0.1)),
        ("mask", "model.roi_heads.detections_per_img", None),
        ("mask", "model.roi_heads.nms_thresh", 0.1),
        ("mask", "model.roi_heads.box_roi_pool.canonical_level", 3),
        ("mask", "model.roi_heads.box_roi_pool.scales", [0.5, 0.25, 0.125]),
        ("mask", "model.roi_heads.mask_roi_pool.featmap_names", ["1"]),
        ("mask", "model.transform.image_mean", [0.3]),
        ("retinanet", "model.topk_candidates", 10**9),
        ("fcos", "model.box_coder.normalize_by_size", False),
        ("ssd", "model.anchor_generator.steps", [5, 9, 20]),
        ("ssd", "model.anchor_generator.clip", False),
    ],
)
def test_settings(kind, path, value):
    model = detector(kind)
    owner, _, name = path.rpartition(".")
    setattr(part_of(model, owner), name, value)
    assert assert_same_detections(model) > 0


@pytest.mark.parametrize("kind", ["mask", "keypoint"])
def test_no_proposals(kind):
    model = detector(kind)
    model.rpn.score_thresh = 1.1
    assert assert_same_detections(model) == 0


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("fasterrcnn_mobilenet_v3_large_320_fpn", 96, {"min_size": 96, "rpn_score_thresh": 0}),
        ("ssdlite320_mobilenet_v3_large", 320, {}),
    ],
)
def test_torchvisions_own_small_models(name, size, options):
    torch.manual_seed(0)
    model = getattr(detection, name)(weights_backbone=None, num_classes=5, **options).double()
    # With their initial statistics, the features would vanish and the scores tie.
    for layer in model.eval().modules():
        layer.training = isinstance(layer, nn.BatchNorm2d)
    images = images_for(model, [(size, size)] * 2)
    found = ops.StaticDetector(model)(torch.stack(images))
    with torch.no_grad():
        assert_as_stock(found, model(images))
    assert found["counts"].all()


@each_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_gives_float32_boxes_and_scores(kind, dtype, autocast, device):
    model = detector(kind, device, torch.float32)
    inputs = batch_of(model, images_of(model, "x"))
    expected = ops.StaticDetector(model)(*inputs)
    with torch.autocast(device, dtype, enabled=autocast):
        found = ops.StaticDetector(model if autocast else model.to(dtype), paste=True)(*inputs)
    assert found["boxes"].dtype == found["scores"].dtype == torch.float32
    torch.testing.assert_close(found["scores"][0, 0], expected["scores"][0, 0], rtol=0.05, atol=0)


def test_maps_of_several_types():
    model, pooled = detector("faster", dtype=torch.float32), []
    model.roi_heads.box_head.register_forward_pre_hook(lambda _, given: pooled.extend(given))
    static, inputs = ops.StaticDetector(model), batch_of(model, images_of(model, "x"))
    with torch.autocast("cpu", torch.bfloat16):
        static(*inputs)
        model.backbone.levels[1].register_forward_hook(lambda *call: call[-1].float())
        static(*inputs)
    torch.testing.assert_close(*pooled, rtol=0, atol=0.02)


@each_kind
def test_the_model_is_shared_and_left_unchanged(kind):
    model = detector(kind)
    inputs, before = batch_of(model, images_of(model, "xx")), copy.deepcopy(model)
    static = ops.StaticDetector(model)
    found = static(*inputs)
    assert not any(field.requires_grad for field in found.values())
    assert_equal(inputs, batch_of(model, images_of(model, "xx")))
    assert list(static.state_dict()) == [f"model.{name}" for name in model.state_dict()]
    assert_equal(model.state_dict(), before.state_dict())
    for now, then in zip(model.modules(), before.modules(), strict=True):
        assert repr(now) == repr(then)
        for name in ("training", "scales", "map_levels", "cell_anchors"):
            assert repr(getattr(now, name, None)) == repr(getattr(then, name, None))

    model.backbone.levels[0].weight.data *= -1
    assert_as_stock(static(*inputs), stock_results(model, images_of(model, "xx")))


def test_it_can_be_saved_and_cast():
    model, file = detector("mask", dtype=torch.float32), io.BytesIO()
    torch.save(ops.StaticDetector(model), file)
    file.seek(0)
    static = torch.load(file, weights_only=False).double()
    assert b"detection_ops._" not in pickle.dumps(static)
    images = images_of(model.double(), "xx")
    expected = stock_results(model, images)
    assert_as_stock(static(*batch_of(model, images)), expected, rtol=1e-5, atol=1e-5)


def test_changes_that_it_need_not_replace_are_kept():
    class Flattens(nn.Module):
        def forward(self, pooled):
            return pooled.view(len(pooled), -1)[:, ::18]

    model = detector("mask").to(memory_format=torch.channels_last)
    model.__class__ = type("Mine", (type(model),), {})
    model.rpn.compute_loss = None
    model.roi_heads.box_head = Flattens()
    model.roi_heads.mask_roi_pool = ops.MultiScaleRoIAlign(["0", "1"], 5, 1, canonical_scale=30)
    model.roi_heads.mask_roi_pool.scales = [0.125, 0.0625]
    model.backbone.register_forward_hook(lambda *call: {k: -x for k, x in call[-1].items()})
    static, images = ops.StaticDetector(model), images_of(model, "xx")
    found = static(*batch_of(model, images))
    assert_as_stock(found, stock_results(model.to(memory_format=torch.contiguous_format), images))


def refused(path, reason):
    message = f"StaticDetector: {path} cannot be made static, as {reason}"
    return pytest.raises(ValueError, match=f"^{re.escape(message)}")


@pytest.mark.parametrize("on_a_subclass", [False, True])
@pytest.mark.parametrize(
    ("kind", "path", "method"),
    [
        ("mask", "model", "forward"),
        ("mask", "model.transform", "normalize"),
        ("mask", "model.rpn", "filter_proposals"),
        ("mask", "model.rpn.anchor_generator", "grid_anchors"),
        ("mask", "model.rpn.box_coder", "decode_single"),
        ("mask", "model.roi_heads", "postprocess_detections"),
        ("mask", "model.roi_heads.box_coder", "decode"),
        ("mask", "model.roi_heads.mask_roi_pool", "forward"),
        ("retinanet", "model", "postprocess_detections"),
        ("fcos", "model.box_coder", "decode"),
        ("ssd", "model.anchor_generator", "forward"),
    ],
)
def test_a_replaced_method_is_refused(kind, path, method, on_a_subclass):
    model = detector(kind)
    part = part_of(model, path)
    if on_a_subclass:
        part.__class__ = type("Mine", (type(part),), {method: lambda *_: None})
    else:
        setattr(part, method, lambda *_: None)
    with refused(path, f"its {method} has been replaced"):
        ops.StaticDetector(model)


@pytest.mark.parametrize(
    ("function", "path"),
    [
        ("torchvision.ops.boxes.batched_nms", "model"),
        ("torchvision.ops.poolers.roi_align", "model.roi_heads.box_roi_pool"),
        ("torchvision.ops.poolers.initLevelMapper", "model.roi_heads.box_roi_pool"),
        ("torchvision.ops.poolers._infer_scale", "model.roi_heads.box_roi_pool"),
        ("torchvision.models.detection.roi_heads.maskrcnn_inference", "model.roi_heads"),
    ],
)
def test_a_replaced_function_is_refused(function, path, monkeypatch):
    monkeypatch.setattr(function, lambda *_: None)
    with refused(path, f"{function} has been replaced"):
        ops.StaticDetector(detector("mask"))


def test_a_part_of_another_class_is_refused():
    model = detector("faster")
    model.rpn = nn.Identity()
    with refused("model.rpn", "Identity is not torchvision's RegionProposalNetwork"):
        ops.StaticDetector(model)


def test_a_hook_that_would_be_skipped_is_refused():
    model = detector("faster")
    model.roi_heads.register_forward_hook(lambda *_: None)
    with refused("model.roi_heads", "it has a forward hook"):
        ops.StaticDetector(model)


def test_a_replaced_call_is_refused():
    model = detector("faster")
    model.rpn.__class__ = type("Mine", (type(model.rpn),), {"__call__": lambda *_: None})
    with refused("model.rpn", "its __call__ has been replaced"):
        ops.StaticDetector(model)


def test_a_change_after_wrapping_is_refused():
    model = detector("faster")
    static, inputs = ops.StaticDetector(model), batch_of(model, images_of(model, "x"))
    with model.rpn.register_forward_hook(lambda *_: None), refused("model.rpn", "it has a forward"):
        static(*inputs)
    ops.accelerate(model)
    assert_equal(copy.deepcopy(static)(*inputs), static(*inputs))


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("faster", "model.transform.image_mean", [0.1, 0.2, 0.3]),
        ("faster", "model.transform.image_std", [0.1, 0.2, 0.3]),
        ("faster", "model.rpn.anchor_generator", anchors(0.3, 1, 3)),
        ("retinanet", "model.anchor_generator", anchors(0.3, 1, 3)),
    ],
)
def test_stale_constants_are_refused(kind, path, value):
    model = detector(kind)
    static, (owner, _, name) = ops.StaticDetector(model), path.rpartition(".")
    setattr(part_of(model, owner), name, value)
    with pytest.raises(ValueError, match=f"^StaticDetector: {path} has been replaced: wrap"):
        static(*batch_of(model, images_of(model, "x")))


def test_a_patched_level_mapper_is_refused(monkeypatch):
    monkeypatch.setattr("torchvision.ops.poolers.LevelMapper.__call__", lambda *_: None)
    with refused("model.roi_heads.box_roi_pool", "its map_levels has been changed"):
        ops.StaticDetector(detector("faster"))


def test_a_pooler_with_other_levels_is_refused():
    model = detector("faster")
    detect(model, images_for(model))  # the pooler makes its mapper on the first call
    model.roi_heads.box_roi_pool.map_levels = lambda boxes: torch.cat(boxes)[:, 0].long() % 3
    with refused("model.roi_heads.box_roi_pool", "its map_levels has been changed"):
        ops.StaticDetector(model)
    model.roi_heads.box_roi_pool = torchvision.ops.MultiScaleRoIAlign(["0", "2"], 3, 2)
    with refused("model.roi_heads.box_roi_pool", "its maps skip a scale"):
        ops.StaticDetector(model)(*batch_of(model, images_of(model, "x")))


@pytest.mark.parametrize("kind", ["faster", "retinanet"])
@pytest.mark.parametrize(
    ("levels", "fault"), [(2, "has 2 levels, but"), (3, "gives 756 anchors, but")]
)
def test_anchors_that_do_not_fit_the_network(kind, levels, fault):
    model = detector(kind)
    generator = detection.anchor_utils.AnchorGenerator([(8,)] * levels, [(1,)] * levels)
    getattr(model, "rpn", model).anchor_generator = generator
    with pytest.raises(ValueError, match=f"^StaticDetector: the anchor generator {fault}"):
        ops.StaticDetector(model)(*batch_of(model, images_of(model, "x")))


def test_other_models_are_refused():
    with pytest.raises(
        TypeError, match=r"^StaticDetector: model must be a torch.*SSD, got Linear$"
    ):
        ops.StaticDetector(nn.Linear(1, 1))


def test_training_mode_is_refused():
    static = ops.StaticDetector(detector("faster").train())
    with pytest.raises(RuntimeError, match=r"^StaticDetector: .* call eval\(\) first"):
        static(torch.rand(1, 3, 64, 64))
    assert static.eval()(torch.rand(1, 3, 64, 64))["counts"] > 0


IMAGES = torch.zeros(2, 3, 32, 32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([list(IMAGES)], TypeError, "images must be a tensor, got list"),
        ([IMAGES.byte()], TypeError, "images must be floating point, from 0 to 1, got torch.uint8"),
        ([IMAGES[0]], ValueError, "images must be [B, 3, H, W], got [3, 32, 32]"),
        ([IMAGES.movedim(1, 3)], ValueError, "images must be [B, 3, H, W], got [2, 32, 32, 3]"),
        ([IMAGES[:, :, :0]], ValueError, "images must have pixels, got [2, 3, 0, 32]"),
        ([IMAGES, [(32, 32)] * 2], TypeError, "image_sizes must be a tensor, got list"),
        ([IMAGES, torch.ones(2)], ValueError, "image_sizes must be [2, 2], got [2]"),
        ([IMAGES, torch.ones(2, 2).bool()], TypeError, "image_sizes must count pixels, got torch."),
        ([IMAGES, torch.ones(2, 2, device="meta")], ValueError, "image_sizes must be on cpu"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=f"^StaticDetector: {re.escape(message)}"):
        ops.StaticDetector(detector("faster"))(*arguments)
