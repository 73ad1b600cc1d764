"""`sigmoid_focalloss_forward` and `sigmoid_focalloss_backward`."""

import math

import pytest
import torch

from detection_ops.legacy._maskrcnn_benchmark import interface as _C
from tests.legacy.support import assert_all_close, exact_results
from tests.support.inputs import each_dtype, floats, noise
from tests.support.views import transposed


def focal_loss(logits, targets, gamma, alpha):
    """The paper's formula, an element at a time."""
    losses = torch.zeros_like(logits)
    for row, target in enumerate(targets):
        for column, p in enumerate(logits[row].sigmoid()):
            if target == column + 1:
                losses[row, column] = -alpha * (1 - p) ** gamma * p.log()
            elif target >= 0:
                losses[row, column] = -(1 - alpha) * p**gamma * (1 - p).log()
    return losses


def results(logits, targets, upstream, gamma=2.0, alpha=0.25):
    targets = torch.tensor(targets, dtype=torch.int32, device=logits.device)
    settings = logits.shape[1], gamma, alpha
    return [
        _C.sigmoid_focalloss_forward(logits, targets, *settings),
        _C.sigmoid_focalloss_backward(logits, targets, upstream, *settings),
    ]


@each_dtype()
@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (0.0, 0.5), (0.5, 0.875), (-0.5, -1)])
def test_loss_and_gradient(device, dtype, gamma, alpha):
    logits, upstream = (noise(6, 4, dtype=dtype, device=device, seed=seed) for seed in (0, 1))
    logits, targets = transposed(2 * logits).requires_grad_(), [0, 1, 4, -1, 2, 5]
    actual = results(logits, targets, upstream, gamma, alpha)
    for result in actual:
        assert (result.dtype, result.is_contiguous(), result.requires_grad) == (dtype, True, False)
    exact = exact_results(lambda x: focal_loss(x, targets, gamma, alpha), upstream, logits)
    assert_all_close(actual, exact)


def test_saturated_logits_stay_finite(device):
    logits = floats([[-1000, 1000], [1000, -1000]], device)
    losses, gradient = results(logits, [1, 1], torch.ones_like(logits))
    assert losses.tolist() == [[250, 750], [0, 0]]
    assert gradient.tolist() == [[-0.25, 0.75], [0, 0]]


def test_an_ignored_row_is_zero_whatever_it_holds(device):
    logits = floats([[math.nan, math.inf]], device)
    assert [t.tolist() for t in results(logits, [-1], logits)] == [[[0, 0]]] * 2


def test_no_rows(device):
    logits = torch.empty(0, 3, device=device)
    assert [t.shape for t in results(logits, [], logits)] == [(0, 3)] * 2


def test_bad_input_is_named():
    logits, targets = torch.zeros(2, 3), torch.zeros(2, dtype=torch.int32)
    with pytest.raises(ValueError, match=r"logits must be of shape \[\*, 4\], got \[2, 3\]"):
        _C.sigmoid_focalloss_forward(logits, targets, 4, 2.0, 0.25)
    with pytest.raises(ValueError, match=r"targets must be of shape \[2\], got \[1\]"):
        _C.sigmoid_focalloss_forward(logits, targets[:1], 3, 2.0, 0.25)
    with pytest.raises(ValueError, match="targets must be integers"):
        _C.sigmoid_focalloss_forward(logits, targets.float(), 3, 2.0, 0.25)
    with pytest.raises(ValueError, match="targets must be on cpu, got meta"):
        _C.sigmoid_focalloss_forward(logits, targets.to("meta"), 3, 2.0, 0.25)
    with pytest.raises(TypeError, match="backward: d_losses must be a tensor"):
        _C.sigmoid_focalloss_backward(logits, targets, 1.0, 3, 2.0, 0.25)
