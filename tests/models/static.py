"""Batches for `StaticDetector`, and the stock model's results for them."""

import copy

import torch
from torch import nn

from tests.models.detectors import TWO_STAGE, detect, detector, images_for

# The detectors' transforms would not resize these.
SIZES = [(48, 72), (72, 48), (48, 53), (61, 48)]
SSD_SIZE = 48, 64


def discerning(kind, device="cpu", dtype=torch.float32):
    """A detector that finds objects in noise, and none in a blank image."""
    model = detector(kind, device, dtype)
    final_stage = model.roi_heads if kind in TWO_STAGE else model
    if kind in TWO_STAGE:
        final_stage.box_predictor.cls_score.weight.data *= 20
    final_stage.score_thresh = 0
    blanks = [blank(model, size) for size in sizes_for(model, len(SIZES))]
    final_stage.score_thresh = 0.01 + max(float(x["scores"].max()) for x in detect(model, blanks))
    return model


def sizes_for(model, count):
    return [SSD_SIZE] * count if model.transform.fixed_size else SIZES[:count]


def blank(model, size):
    mean = torch.tensor(model.transform.image_mean, dtype=torch.float64)
    return mean.view(3, 1, 1).repeat(1, *size).to(next(model.parameters()))


def images_of(model, pattern, seed=0):
    """For each character, noise ("x") or a blank image ("-")."""
    images = images_for(model, sizes_for(model, len(pattern)), seed)
    pairs = zip(pattern, images, strict=True)
    return [image if kind == "x" else blank(model, image.shape[1:]) for kind, image in pairs]


def batch_of(model, images):
    """The arguments of a `StaticDetector`. What fills the padding must not matter."""
    size = SSD_SIZE if model.transform.fixed_size else (96, 96)
    batch = images[0].new_full((len(images), 3, *size), 0.9)
    for slot, image in zip(batch, images, strict=True):
        slot[:, : image.shape[1], : image.shape[2]] = image
    return batch, torch.tensor([image.shape[1:] for image in images], device=batch.device)


def stock_results(model, images, size=None, paste=False):
    """With small masks unless `paste`, and heat maps in place of keypoints."""
    model, heat_maps = copy.deepcopy(model), []
    if size is not None:  # as if a larger image were in the batch
        model.transform.size_divisible = size
    if not paste:
        model.transform.postprocess = lambda results, *_: results
    if predictor := getattr(getattr(model, "roi_heads", None), "keypoint_predictor", None):
        predictor.register_forward_hook(lambda *call: heat_maps.append(call[-1]))
    results = detect(model, images)
    if heat_maps:
        counts = [len(result["boxes"]) for result in results]
        for result, own in zip(results, heat_maps[0].split(counts), strict=True):
            del result["keypoints"], result["keypoints_scores"]
            result["keypoint_heatmaps"] = own
    return results


def assert_as_stock(found, expected, **tolerance):
    """Also checks the padding."""
    assert set(found) == {"counts", *expected[0]}
    assert found["counts"].tolist() == [len(image["boxes"]) for image in expected]
    for name in expected[0]:
        for rows, image in zip(found[name], expected, strict=True):
            count = len(image[name])
            torch.testing.assert_close(rows[:count], image[name], **tolerance)
            assert (rows[count:] == (-1 if name == "labels" else 0)).all()


def assert_detects_as_stock(run, model, patterns, **tolerance):
    """`run` takes what a `StaticDetector` does. Each pattern is a new batch, as for `images_of`."""
    for seed, pattern in enumerate(patterns, 1):
        images = images_of(model, pattern, seed)
        batch, sizes = batch_of(model, images)
        expected = stock_results(model, images, None if model.transform.fixed_size else 96)
        assert [len(image["boxes"]) > 0 for image in expected] == [x == "x" for x in pattern]
        assert_as_stock(run(batch, sizes), expected, **tolerance)


def with_varied_norms(model):
    """As initialised, a batch norm does nothing."""
    for layer in model.modules():
        if getattr(layer, "running_var", None) is not None:
            for name in ("weight", "running_var"):
                nn.init.uniform_(getattr(layer, name), 0.5, 1.5)
            for name in ("bias", "running_mean"):
                nn.init.normal_(getattr(layer, name), std=0.2)
    return model
