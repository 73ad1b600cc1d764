"""An infinite gradient of an output that depends on no input must not become 0 * inf, or NaN."""

import math

import torch

import detection_ops as ops
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.support.checks import assert_equal
from tests.support.inputs import noise
from tests.support.operators import each_roi_op


def assert_ignores(output, leaves, unused):
    assert unused.any()
    grad = noise(*output.shape, device=output.device)
    gradients = [
        torch.autograd.grad(output, leaves, grad.masked_fill(unused, value), retain_graph=True)
        for value in (math.inf, 0)
    ]
    assert all(gradient.isfinite().all() for gradient in gradients[0])
    assert_equal(*gradients)


@each_roi_op
def test_padding_rows_and_bins_off_the_map(device, op):
    *maps, rois = op.inputs(device)
    odd = op.rows([[-1, 2, 2, 9, 9], [0, -90, -90, -50, -50], [1, -60, -60, 20, 20]], device)
    output = op(*(feature.requires_grad_() for feature in maps), torch.cat([rois, odd]))
    assert_ignores(output, maps, output == 0)


def test_the_padding_of_detections(device):
    boxes, scores = (tensor.requires_grad_() for tensor in MULTICLASS_NMS.inputs(device, count=5))
    found = MULTICLASS_NMS.but(max_detections=99)(boxes, scores)
    assert_ignores(found.scores, scores, found.labels < 0)
    assert_ignores(found.boxes, boxes, found.labels[..., None] < 0)


def test_the_ignored_rows_of_a_loss(device):
    logits = noise(4, 37, device=device).requires_grad_()
    labels = torch.tensor([0, -1, 37, -1], device=device)
    losses = ops.focal_loss(logits, labels)
    assert_ignores(losses, logits, labels[:, None] < 0)
    (gradient,) = torch.autograd.grad(losses.sum(), logits, create_graph=True)
    assert_ignores(gradient, logits, labels[:, None] < 0)
