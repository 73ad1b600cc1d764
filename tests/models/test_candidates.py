"""Decoding in one launch gives the bits of decoding step by step, and yields to users' changes."""

import math

import pytest
import torch
from torch.autograd import forward_ad

import detection_ops as ops
from tests.models.detectors import (
    accelerated_copy,
    detect,
    detection,
    detector,
    images_for,
    targets_for,
    train,
)
from tests.support.checks import assert_equal
from tests.support.inputs import clustered_boxes, each_dtype, noise

candidates = pytest.importorskip("detection_ops._models.candidates")
roi_heads = pytest.importorskip("detection_ops._models.roi_heads")
suppression = pytest.importorskip("detection_ops._models.suppression")

BOTH = {"_decode_proposals", "_decode_detections"}

each_autocast = pytest.mark.parametrize("autocast", [False, True], ids=["plain", "autocast"])
each_weighting = pytest.mark.parametrize("weights", [(1.0,) * 4, (10, 10, 5, 5), (3, 7, 1.5, 6)])


@pytest.fixture
def nearest_exp_on_cpu(monkeypatch):
    """PyTorch's is a vector library's, which now and then gives a neighbour of the nearest."""

    def exp(x):
        if x.is_cuda or x.element_size() == 2:
            return stock_exp(x)
        return x.to(torch.float64, copy=True).apply_(math.exp).to(x.dtype)

    stock_exp = torch.exp
    monkeypatch.setattr(torch, "exp", exp)
    monkeypatch.setattr(torch.Tensor, "exp", exp)


def autocast_for(device, dtype, enabled):
    return torch.autocast(device, dtype if dtype.itemsize == 2 else torch.bfloat16, enabled)


def wild_deltas(*shape, weights, **options):
    """Some pass the cap on growth, some leave a box too small, and a few are not finite."""
    deltas = noise(*shape, **options) * weights[2] * 2
    for start, value in enumerate([math.nan, math.inf, -math.inf]):
        deltas.view(-1)[start::211] = value
    return deltas


def proposals_step_by_step(rpn, images, maps, logits, deltas):
    counts = [level[0].numel() for level in logits]
    logits, deltas = detection.rpn.concat_box_prediction_layers(logits, deltas)
    logits = logits.view(len(maps[0]), -1)
    best = rpn._get_top_n_idx(logits, counts)
    boxes = rpn.box_coder.decode(deltas, rpn.anchor_generator(images, maps)).view(*logits.shape, 4)
    boxes = suppression.clipped(suppression.rows_of(boxes, best), images.image_sizes)
    scores = logits.gather(1, best).sigmoid()
    wanted = suppression.large_enough(boxes, rpn.min_size) & (scores >= rpn.score_thresh)
    levels = torch.block_diag(*(torch.ones(count, 1) for count in counts)).to(wanted)
    return boxes, scores[..., None].where(levels[best] & wanted[..., None], -math.inf)


@pytest.mark.usefixtures("nearest_exp_on_cpu")
@each_dtype()
@each_autocast
@each_weighting
@pytest.mark.parametrize("wide_anchors", [False, True])
def test_proposals_are_the_same_bits(device, dtype, autocast, weights, wide_anchors):
    rpn = accelerated_copy(detector("faster")).rpn
    rpn.box_coder.weights, rpn.min_size, rpn.score_thresh = weights, 1.3, 0.7
    # Half precision holds neither these sizes nor all multiples of their strides.
    images = detection.image_list.ImageList(torch.empty(2, 0, 803, 2999), [(803, 2999), (601, 777)])
    sizes, options = [(21, 38), (11, 19), (3, 5)], {"dtype": dtype, "device": device}
    maps = [torch.empty(2, 0, *size, **options) for size in sizes]
    maps = [level.float() for level in maps] if wide_anchors else maps
    logits = [(noise(2, 3, *size, **options) * 4).round() / 4 for size in sizes]  # with many ties
    deltas = [wild_deltas(2, 12, *size, weights=weights, **options) for size in sizes]
    deltas[1] = deltas[1].contiguous(memory_format=torch.channels_last)
    with autocast_for(device, dtype, autocast):
        assert candidates.can_fuse_proposals(rpn, maps, logits, deltas)
        boxes, scores = candidates.proposal_candidates(rpn, images, maps, logits, deltas)
        assert_equal((boxes, scores), proposals_step_by_step(rpn, images, maps, logits, deltas))
    assert 0.2 < scores.isfinite().any(-1).float().mean() < 0.9


@pytest.mark.usefixtures("nearest_exp_on_cpu")
@each_dtype()
@each_autocast
@each_weighting
@pytest.mark.parametrize("counts", [[900, 0, 70], [3, 1] * 35], ids=["long", "many images"])
def test_detections_are_the_same_bits(device, dtype, autocast, weights, counts):
    coder = accelerated_copy(detector("faster")).roi_heads.box_coder
    coder.weights = weights
    rows, options = sum(counts), {"dtype": dtype, "device": device}
    proposals = list(clustered_boxes(rows)[0].to(device).split(counts))
    sizes = [(301 + 2 * i, 259 - i) for i in range(len(counts))]
    deltas = wild_deltas(rows, 20, weights=weights, **options)
    with autocast_for(device, dtype, autocast):
        inputs = coder, noise(rows, 5, **options).softmax(-1), deltas, proposals, sizes, 0.01
        boxes, scores = candidates.detection_candidates(*inputs)
        expected_boxes, expected_scores = roi_heads._candidates_step_by_step(*inputs)
    assert_equal((boxes[:, :, 1:], scores), (expected_boxes[:, :, 1:], expected_scores))
    assert 20 < scores.isfinite().sum() < 4 * rows


def fused_ops(model, run=detect):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = run(model, images_for(model))
    return found, {event.name.removeprefix("detection_ops::") for event in profile.events()} & BOTH


def test_a_stock_model_decodes_in_one_launch_a_stage():
    assert fused_ops(ops.accelerate(detector("faster")))[1] == BOTH


def test_so_do_the_proposals_in_training():
    def step(model, images):
        return train(model, images, targets_for(images))

    assert fused_ops(ops.accelerate(detector("faster")), step)[1] == {"_decode_proposals"}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("rpn", "filter_proposals"),
        ("rpn", "_get_top_n_idx"),
        ("rpn.anchor_generator", "forward"),
        ("rpn.anchor_generator", "grid_anchors"),
        ("rpn.anchor_generator", "set_cell_anchors"),
        ("rpn.box_coder", "decode"),
        ("rpn.box_coder", "decode_single"),
        ("roi_heads.box_coder", "decode"),
        ("roi_heads.box_coder", "decode_single"),
    ],
)
def test_a_method_set_on_a_part_is_still_called(path, name):
    part = model = ops.accelerate(detector("faster"))
    expected = detect(model, images_for(model))
    for step in path.split("."):
        part = getattr(part, step)
    method, calls = getattr(part, name), []
    setattr(part, name, lambda *given: calls.append(name) or method(*given))
    found, fused = fused_ops(model)
    torch.testing.assert_close(found, expected)
    assert calls == [name]
    assert fused == {"_decode_detections" if path.startswith("rpn") else "_decode_proposals"}


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
@pytest.mark.parametrize("everywhere", [False, True])
def test_hooks_on_the_anchor_generator_are_still_called(kind, everywhere):
    model, seen = ops.accelerate(detector("faster")), []
    generator = model.rpn.anchor_generator
    owner, prefix = (torch.nn.modules.module, "module_") if everywhere else (generator, "")
    with getattr(owner, f"register_{prefix}{kind}")(lambda module, *_: seen.append(module)):
        detect(model, images_for(model))
    assert generator in seen


def test_a_head_whose_levels_differ_in_dtype():
    model = detector("faster")
    model.rpn.head.register_forward_hook(lambda *c: (c[2][0], [c[2][1][0].float(), *c[2][1][1:]]))
    found, fused = fused_ops(accelerated_copy(model))
    torch.testing.assert_close(found, detect(model, images_for(model)))
    assert fused == {"_decode_detections"}


def test_anchors_that_learn_keep_their_gradients():
    def gradients(model):
        generator = model.rpn.anchor_generator
        cells = [cell.double().requires_grad_() for cell in generator.cell_anchors]
        generator.cell_anchors = cells
        images = images_for(model)
        train(model, images, targets_for(images))
        return [cell.grad for cell in cells]

    model = detector("faster")
    torch.testing.assert_close(gradients(accelerated_copy(model)), gradients(model))


def test_detections_keep_their_gradients():
    def gradient(model):
        found = model(images_for(model))[0]
        total = found["boxes"].sum() + found["scores"].sum()
        return torch.autograd.grad(total, [*model.roi_heads.box_predictor.parameters()])

    model = detector("faster")
    torch.testing.assert_close(gradient(accelerated_copy(model)), gradient(model))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_detections_keep_their_tangents():
    def tangent(model):
        with forward_ad.dual_level():
            deltas = forward_ad.make_dual(noise(9, 20), noise(9, 20, seed=1))
            inputs = noise(9, 5), deltas, [clustered_boxes(9)[0] + 50], [(200, 200)]
            boxes = model.roi_heads.postprocess_detections(*inputs)[0][0]
            return forward_ad.unpack_dual(boxes).tangent

    model = detector("faster")
    torch.testing.assert_close(tangent(accelerated_copy(model)), tangent(model))
