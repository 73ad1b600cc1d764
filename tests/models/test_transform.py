"""The accelerated transform gives the stock one's bits, with or without its short cuts."""

import pytest
import torch

from tests.models.detectors import (
    accelerated_copy,
    assert_same_detections,
    detection,
    detector,
    images_for,
    targets_for,
)
from tests.support.checks import assert_equal
from tests.support.inputs import each_dtype, noise

# The detectors take sides of 48 to 72, and SSD takes 48 x 64. Scaling 20 x 72 changes nothing.
RIGHT_SIZES = [(48, 64), (72, 48), (20, 72)]
OTHER_SIZES = [(47, 64), (49, 49), (48, 73), (64, 48)]


def assert_same_batch(model, images):
    ours, stock = (each.transform(images)[0] for each in (accelerated_copy(model), model))
    assert_equal(ours.tensors, stock.tensors)
    assert ours.image_sizes == stock.image_sizes


@each_dtype()
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ["faster", "ssd"])
def test_batches_are_the_stock_bits(device, kind, dtype, autocast):
    images = [noise(3, *size, dtype=dtype, device=device) for size in RIGHT_SIZES + OTHER_SIZES]
    with torch.autocast(device, enabled=autocast):
        assert_same_batch(detector(kind), images)


@each_dtype(dtypes=[torch.float16, torch.float32, torch.float64, torch.int32])
def test_training_targets_are_the_stock_bits(device, dtype):
    model = detector("keypoint", device).train()
    model.transform.min_size = (40, 48, 60)
    images = images_for(model)
    targets = [target | {"boxes": target["boxes"].to(dtype)} for target in targets_for(images)]

    def transformed(model):
        torch.manual_seed(1)
        batch, resized = model.transform(images, targets)
        return batch.tensors, resized

    ours, stock = transformed(accelerated_copy(model)), transformed(model)
    torch.testing.assert_close(ours, stock, rtol=0, atol=0)


def test_images_of_the_right_size_are_not_resized(monkeypatch):
    model = accelerated_copy(detector("faster"))
    monkeypatch.delattr(torch.nn.functional, "interpolate")
    assert model.transform(images_for(model, RIGHT_SIZES))[0].image_sizes == RIGHT_SIZES


@pytest.mark.parametrize("kind", ["mask", "keypoint"])
def test_detections_in_images_of_the_right_size(device, kind):
    model = detector(kind, device)
    assert min(assert_same_detections(model, images_for(model, RIGHT_SIZES))) > 0


@pytest.mark.parametrize(
    "settings",
    [{"image_std": [0.5]}, {"image_mean": torch.ones(3)}, {"normalize": torch.neg}],
    ids=lambda settings: next(iter(settings)),
)
def test_other_ways_to_normalise(settings):
    model = detector("faster")
    vars(model.transform).update(settings)
    assert_same_batch(model, images_for(model))


def test_images_of_several_dtypes():
    images = [noise(3, 48, 64, dtype=dtype) for dtype in (torch.float32, torch.float64)]
    assert_same_batch(detector("faster"), images)


def test_a_users_resizing_is_still_called(monkeypatch):
    monkeypatch.setattr(detection.transform, "_resize_image_and_masks", lambda x, *_: (-x, None))
    model = detector("faster")
    assert_same_batch(model, images_for(model, RIGHT_SIZES))
