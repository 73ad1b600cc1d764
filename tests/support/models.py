"""Small models around the ops, for the tools that capture them, and how to compare their runs."""

import torch

import detection_ops as ops
from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.support.checks import assert_same_bits
from tests.support.inputs import NHWC, clustered_boxes, noise


class Calling(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, tensors):
        return self.op(*tensors)


class SecondStage(torch.nn.Module):
    """Every op in one graph, where the number of ROIs is known only at run time."""

    def __init__(self):
        super().__init__()
        self.pyramid = ops.MultiScaleRoIAlign(
            ["a", "b"], 2, 2, canonical_scale=60, canonical_level=3
        )
        self.align, self.pool = ops.RoIAlign(2, 1 / 4, -1, True), ops.RoIPool(2, 1 / 8)

    def forward(self, fine, coarse, boxes, scores):
        boxes = [boxes[ops.nms(boxes, scores, 0.5, max_output=20)]]
        pyramid = self.pyramid({"a": fine, "b": coarse}, boxes, [(128, 160)])
        return torch.cat([pyramid, self.align(fine, boxes), self.pool(coarse, boxes)], 1)

    @staticmethod
    def inputs(device, seed):
        maps = [noise(1, 4, 128 // s, 160 // s, device=device, seed=seed) for s in (4, 8)]
        proposals = [tensor.to(device) for tensor in clustered_boxes(40, seed=seed)]
        return maps[0].contiguous(memory_format=NHWC), maps[1], *proposals


class Detector(torch.nn.Module):
    """Its scores require grad, and the number of its boxes is known only at run time."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(noise(4, 3) / 100)

    def forward(self, boxes, objectness):
        boxes = boxes[objectness > 0.5][None]
        return MULTICLASS_NMS(boxes, (boxes @ self.weights).sigmoid())


def results_of(function, tensors, differentiable):
    """The output, and the gradients of the first `differentiable` tensors."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors[:differentiable]]
    output = function(*leaves, *tensors[differentiable:])
    if not leaves:
        return [output] if isinstance(output, torch.Tensor) else list(output)
    grad = noise(*output.shape, dtype=output.dtype, device=output.device, seed=99)
    return [output.detach(), *torch.autograd.grad(output, leaves, grad)]


def assert_acts_as(function, op, tensors):
    expected = op.results(tensors)
    results = results_of(function, tensors, op.differentiated(tensors))
    assert_same_bits(results, expected)
    assert results[0].stride() == expected[0].stride()
