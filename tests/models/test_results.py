"""An accelerated model gives the stock model's detections, losses and gradients."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.models.detectors import (
    TWO_STAGE,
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
from tests.support.inputs import clustered_boxes, each_dtype, noise


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def final_stage(model):
    return getattr(model, "roi_heads", model)


@each_kind
@pytest.mark.parametrize("seed", range(3))
def test_detections(device, kind, seed):
    model = detector(kind, device)
    assert min(assert_same_detections(model, images_for(model, seed=seed))) > 10


@each_kind
def test_every_survivor_of_one_image(device, kind):
    model = detector(kind, device)
    final_stage(model).detections_per_img = 10**12
    assert assert_same_detections(model, images_for(model)[:1])[0] > 20


@each_kind
def test_no_detections(device, kind):
    model = detector(kind, device)
    final_stage(model).score_thresh = 1
    assert assert_same_detections(model) == [0, 0, 0]


@each_kind
def test_detections_in_only_some_images(device, kind):
    model = detector(kind, device)
    best = [image["scores"][0].item() for image in detect(model, images_for(model))]
    final_stage(model).score_thresh = min(best) + 1e-9
    assert sorted(assert_same_detections(model))[:2] >= [0, 1]


@pytest.mark.parametrize("kind", TWO_STAGE)
@pytest.mark.parametrize(
    "settings",
    [{"score_thresh": 0.508}, {"score_thresh": 1}, {"min_size": 20}, {"nms_thresh": 0.1}],
    ids=str,
)
def test_few_proposals_or_none(device, kind, settings):
    model = detector(kind, device)
    vars(model.rpn).update(settings)
    counts = []
    model.rpn.register_forward_hook(lambda _, __, result: counts.append([*map(len, result[0])]))
    assert_same_detections(model)
    assert counts[0] == counts[1]
    assert min(counts[0]) < model.rpn.post_nms_top_n()
    assert_same_training(model)


def test_boxes_thrown_out_of_the_image_are_dropped(device):
    model = detector("faster", device)
    model.roi_heads.box_predictor.bbox_pred.bias.data[4::8] = 1000  # x of classes 1 and 3
    assert min(assert_same_detections(model)) > 0


@each_kind
@pytest.mark.parametrize("counts", [(4, 1, 7), (3, 0, 30), (0, 0, 0)], ids=str)
def test_losses_gradients_and_random_state(device, kind, counts):
    assert_same_training(detector(kind, device), counts)


@each_kind
def test_float32(device, kind):
    model = detector(kind, device, torch.float32)
    assert_same_training(model)
    images = images_for(model)
    # A heat map's peak can move by a pixel, and a mask's value by a few roundings of its logit.
    for found, expected in zip(
        detect(accelerated_copy(model), images), detect(model, images), strict=True
    ):
        for field in ("boxes", "scores", "labels"):
            torch.testing.assert_close(found[field], expected[field])


@each_kind
def test_gradients_of_detections(device, kind):
    def gradients(model, dtype):
        images = [image.requires_grad_() for image in images_for(model)]
        fields = [field for image in model(images) for field in image.values()]
        total = sum(field.square().sum() for field in fields)
        return [gradient.to(dtype) for gradient in torch.autograd.grad(total, images)]

    model = detector(kind, device)
    # Keypoints are float32 whatever the model, and so is the start of their backward pass.
    dtype = torch.float32 if kind == "keypoint" else torch.float64
    torch.testing.assert_close(*(gradients(m, dtype) for m in (accelerated_copy(model), model)))


@each_kind
def test_autocast_gives_the_stock_dtypes_and_losses(device, kind):
    model = detector(kind, device, torch.float32)
    images = images_for(model)
    targets = targets_for(images)
    outcomes = []
    for each in (accelerated_copy(model), model):
        with torch.autocast(device, torch.float16):
            dtypes = {name: field.dtype for name, field in detect(each, images)[0].items()}
            torch.manual_seed(0)
            outcomes.append((dtypes, each.train()(images, targets)))
    (dtypes, losses), (expected_dtypes, expected_losses) = outcomes
    assert dtypes == expected_dtypes
    torch.testing.assert_close(losses, expected_losses, rtol=2**-8, atol=0)


@each_dtype(dtypes=[torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("weights", [(10.0, 10.0, 5.0, 5.0), (1, 2, 3, 4)], ids=str)
def test_the_box_coder_gives_the_stock_bits(device, weights, dtype):
    model = detector("faster")
    model.roi_heads.box_coder.weights = weights
    ours, stock = accelerated_copy(model).roi_heads.box_coder, model.roi_heads.box_coder
    boxes, goals = (clustered_boxes(512, seed=seed)[0].to(device) for seed in (0, 1))
    deltas = noise(512, 12, dtype=dtype, device=device) * 9
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        assert_equal(ours.decode(deltas, [boxes]), stock.decode(deltas, [boxes]))
        assert_equal(*(coder.encode([goals], [boxes.to(dtype)]) for coder in (ours, stock)))


@each_dtype()
def test_anchors_are_the_stock_bits(device, dtype):
    model = detector("retinanet")
    images = detection.image_list.ImageList(torch.empty(2, 0, 803, 1344), [(803, 1333)] * 2)
    sizes = [(101, 168), (51, 84), (13, 21)]
    maps = [torch.empty(2, 0, *size, dtype=dtype, device=device) for size in sizes]
    assert_equal(*(m.anchor_generator(images, maps) for m in (accelerated_copy(model), model)))


@pytest.mark.parametrize("strides", [(4,), (4, 16), (4, 8, 8), (16, 8, 4), (4, 16, 8)], ids=str)
@pytest.mark.parametrize(
    "mapper",
    [{}, {"k_min": 1}, {"k_max": 2}, {"eps": 0.5}, {"s0": 20, "lvl0": 3}],
    ids=str,
)
def test_any_pyramid_and_level_mapper(device, strides, mapper):
    maps = {
        str(i): noise(1, 2, 128 // stride, 128 // stride, dtype=torch.float64, device=device)
        for i, stride in enumerate(strides)
    }
    sides = torch.linspace(3, 120, 20, dtype=torch.float64, device=device)[:, None]
    inputs = maps, [4 + sides * sides.new_tensor([0, 0, 1, 1])], [(128, 128)]
    model = detector("faster")
    pooler = torchvision.ops.MultiScaleRoIAlign(list(maps), 3, 2, canonical_scale=48)
    pooler(*inputs)  # it makes its mapper on the first call
    vars(pooler.map_levels).update(mapper)
    model.roi_heads.box_roi_pool = pooler
    ours = accelerated_copy(model).roi_heads.box_roi_pool
    torch.testing.assert_close(ours(*inputs), pooler(*inputs))


@each_kind
def test_nan_scores_do_not_crowd_out_the_others(device, kind):
    model = detector(kind, device)
    images = images_for(model)
    images[0][:, :9, :9] = torch.nan
    found, expected = detect(accelerated_copy(model), images), detect(model, images)
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.skipif(not torch.version.cuda, reason="needs a PyTorch that knows CUDA, but no GPU")
@pytest.mark.parametrize("autocast", [False, True])
def test_pasted_masks_have_the_dtype_that_cudas_autocast_resizes_in(monkeypatch, autocast):
    transform = accelerated_copy(detector("mask")).transform
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    with FakeTensorMode(), torch.autocast("cuda", enabled=autocast):
        masks = torch.empty(3, 1, 4, 4, dtype=torch.float16, device="cuda")
        found = {"boxes": torch.empty(3, 4, device="cuda"), "masks": masks}
        transform.postprocess([found], [(9, 9)], [(9, 9)])
        resized = torch.nn.functional.interpolate(masks, 9, mode="bilinear")
    assert found["masks"].dtype == resized.dtype == (torch.float32 if autocast else torch.float16)


def test_channels_last(device):
    model = detector("mask", device).to(memory_format=torch.channels_last)
    model.roi_heads.box_head.register_forward_pre_hook(lambda _, x: x[0].view(len(x[0]), -1))
    assert_same_detections(model)
    assert_same_training(model)


@pytest.mark.parametrize("kind", ["mask", "retinanet", "ssd"])
def test_targets_from_torchvisions_transforms(kind):
    model = detector(kind)
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    model.transform._skip_resize = True
    images = [tv_tensors.Image(x) for x in images_for(model, [(64, 64)] * 3)]
    targets = targets_for(images)
    for target in targets:
        target["masks"] = tv_tensors.Mask(target["masks"])
        target["boxes"] = tv_tensors.BoundingBoxes(
            target["boxes"], format="XYXY", canvas_size=(64, 64)
        )
    torch.testing.assert_close(
        *(train(m, images, targets) for m in (accelerated_copy(model), model))
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "fasterrcnn_mobilenet_v3_large_320_fpn",
            {"min_size": 96, "box_batch_size_per_image": 16, "rpn_post_nms_top_n_test": 20},
        ),
        ("ssdlite320_mobilenet_v3_large", {}),
    ],
)
def test_torchvisions_own_small_models(name, options):
    torch.manual_seed(0)
    model = getattr(detection, name)(weights_backbone=None, num_classes=5, **options).double()
    assert_same_training(model)
    # With the running statistics of a single step, the features would vanish and the scores tie.
    for layer in model.eval().modules():
        layer.training = isinstance(layer, torch.nn.BatchNorm2d)
    images = images_for(model)
    with torch.no_grad():
        torch.testing.assert_close(accelerated_copy(model)(images), model(images))


FAULTS = {
    "no-targets": lambda targets: None,
    "flipped-box": lambda targets: [t | {"boxes": t["boxes"].flip(1)} for t in targets],
    "five-columns": lambda targets: [
        t | {"boxes": t["boxes"][:, [0, 1, 2, 3, 3]]} for t in targets
    ],
    "int32-labels": lambda targets: [t | {"labels": t["labels"].int()} for t in targets],
    "no-masks": lambda targets: [{"boxes": t["boxes"], "labels": t["labels"]} for t in targets],
}


@pytest.mark.parametrize(
    ("kind", "fault"),
    [*(("mask", fault) for fault in FAULTS), *(("ssd", fault) for fault in list(FAULTS)[:3])],
)
def test_bad_targets_get_the_stock_errors(kind, fault):
    model = detector(kind)
    images = images_for(model)
    errors = []
    for each in (accelerated_copy(model), model):
        with pytest.raises((AssertionError, TypeError, ValueError)) as caught:
            train(each, images, FAULTS[fault](targets_for(images)))
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]
