"""Small detectors of every supported kind, and their inputs."""

import copy

import pytest
import torch
from torch import nn

import detection_ops as ops
from tests.support.inputs import seeded

torchvision = pytest.importorskip("torchvision")
detection = pytest.importorskip("torchvision.models.detection")

CHANNELS = 32  # FCOS's heads normalise in 32 groups
CLASSES = 5
KEYPOINTS = 3
SIZES = [(60, 83), (90, 50), (64, 64)]
TWO_STAGE = ["faster", "mask", "keypoint"]
KINDS = [*TWO_STAGE, "retinanet", "fcos", "ssd"]

each_kind = pytest.mark.parametrize("kind", KINDS)


class Pyramid(nn.Module):
    """Maps of strides 4, 8 and 16."""

    out_channels = CHANNELS

    def __init__(self):
        super().__init__()
        self.levels = nn.ModuleList(nn.Conv2d(3, CHANNELS, side, side) for side in (4, 8, 16))

    def forward(self, images):
        return {str(i): level(images).tanh() for i, level in enumerate(self.levels)}


def pooler(size):
    return torchvision.ops.MultiScaleRoIAlign(["0", "1", "2"], size, 2, canonical_scale=48)


def anchors(*ratios):
    return detection.anchor_utils.AnchorGenerator([(8,), (16,), (32,)], [ratios] * 3)


def two_stage(kind, sizes):
    options = sizes | {
        "rpn_anchor_generator": anchors(0.5, 1, 2),
        "rpn_pre_nms_top_n_train": 150,
        "rpn_pre_nms_top_n_test": 100,
        "rpn_post_nms_top_n_train": 200,
        "rpn_post_nms_top_n_test": 60,
        "rpn_batch_size_per_image": 16,
        "box_roi_pool": pooler(3),
        "box_head": detection.faster_rcnn.TwoMLPHead(CHANNELS * 9, 16),
        "box_predictor": detection.faster_rcnn.FastRCNNPredictor(16, CLASSES),
        "box_batch_size_per_image": 24,
        "box_detections_per_img": 20,
    }
    if kind == "faster":
        return detection.FasterRCNN(Pyramid(), **options)
    if kind == "mask":
        predictor = detection.mask_rcnn.MaskRCNNPredictor(CHANNELS, 8, CLASSES)
        options |= {"mask_roi_pool": pooler(4), "mask_predictor": predictor}
        return detection.MaskRCNN(Pyramid(), mask_head=nn.Tanh(), **options)
    predictor = detection.keypoint_rcnn.KeypointRCNNPredictor(CHANNELS, KEYPOINTS)
    options |= {"keypoint_roi_pool": pooler(3), "keypoint_predictor": predictor}
    return detection.KeypointRCNN(Pyramid(), keypoint_head=nn.Tanh(), **options)


def one_stage(kind, sizes):
    options = {"topk_candidates": 40, "detections_per_img": 70, "score_thresh": 0.3}
    if kind == "ssd":
        boxes = detection.anchor_utils.DefaultBoxGenerator([[2]] * 3)
        head = detection.ssd.SSDHead([CHANNELS] * 3, boxes.num_anchors_per_location(), CLASSES)
        return detection.ssd.SSD(Pyramid(), boxes, (64, 48), CLASSES, head=head, **options)
    if kind == "fcos":
        model = detection.FCOS(Pyramid(), CLASSES, anchor_generator=anchors(1), **sizes, **options)
    else:
        options["anchor_generator"] = anchors(0.5, 1, 2)
        model = detection.RetinaNet(Pyramid(), CLASSES, **sizes, **options)
    # As initialised, every score is close to 0.01 and every box close to its anchor.
    for layer in model.head.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    nn.init.constant_(model.head.classification_head.cls_logits.bias, -2)
    return model


def detector(kind, device="cpu", dtype=torch.float64):
    """In float64 by default, where rounding cannot decide what NMS keeps."""
    torch.manual_seed(0)
    model = (two_stage if kind in TWO_STAGE else one_stage)(kind, {"min_size": 48, "max_size": 72})
    return model.to(device, dtype).eval()


def accelerated_copy(model):
    return ops.accelerate(copy.deepcopy(model))


def images_for(model, sizes=SIZES, seed=0):
    g = seeded(seed)
    return [torch.rand(3, *size, generator=g).to(next(model.parameters())) for size in sizes]


def targets_for(images, counts=(4, 1, 7), seed=0):
    g = seeded(seed)
    targets = []
    for image, count in zip(images, counts, strict=True):
        height, width = image.shape[1:]
        extent = torch.tensor([width, height])
        corners = torch.rand(count, 2, generator=g) * extent / 2
        sides = (0.15 + 0.35 * torch.rand(count, 2, generator=g)) * extent
        points = corners[:, None] + torch.rand(count, KEYPOINTS, 2, generator=g) * sides[:, None]
        target = {
            "boxes": torch.cat([corners, corners + sides], 1).to(image.dtype),
            "labels": torch.randint(1, CLASSES, (count,), generator=g),
            "masks": torch.randint(2, (count, height, width), generator=g, dtype=torch.uint8),
            "keypoints": nn.functional.pad(points, (0, 1), value=1),
        }
        targets.append({name: field.to(image.device) for name, field in target.items()})
    return targets


@torch.no_grad()
def detect(model, images):
    return model.eval()(images)


def train(model, images, targets, seed=0):
    """Return the losses, each parameter's gradient, and the next random number."""
    torch.manual_seed(seed)
    model.train().zero_grad()
    losses = model(images, targets)
    sum(losses.values()).backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return losses, gradients, torch.rand(1, device=images[0].device)


def assert_same_detections(model, images=None):
    """Compare `model` with an accelerated copy, and return how many each image has."""
    images = images or images_for(model)
    found, expected = detect(accelerated_copy(model), images), detect(model, images)
    torch.testing.assert_close(found, expected)
    assert [list(image) for image in found] == [list(image) for image in expected]
    return [len(image["boxes"]) for image in found]


def assert_same_training(model, counts=(4, 1, 7)):
    images = images_for(model)
    targets = targets_for(images, counts)
    ours, expected = train(accelerated_copy(model), images, targets), train(model, images, targets)
    torch.testing.assert_close(ours, expected)
    assert list(ours[0]) == list(expected[0])
