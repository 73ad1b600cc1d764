"""What the tests of the profiles share: comparing with a reference that autograd differentiates."""

import importlib.util

import pytest
import torch

from tests.support.checks import SUM_ROUNDINGS, assert_within, roundoff


def assert_close(actual, exact, roundings=SUM_ROUNDINGS):
    """Allows `roundings` of the largest value in the working type, then one to the result's."""
    working = torch.promote_types(actual.dtype, torch.float32)
    exact = exact.detach()
    allowance = roundings * roundoff(working) * exact.abs().max()
    assert_within(actual, exact, allowance + roundoff(actual.dtype) * exact.abs())


def exact_results(function, upstream, *tensors):
    """The function's float64 result, then its gradient for each tensor."""
    tensors = [tensor.detach().cpu().double().requires_grad_() for tensor in tensors]
    result = function(*tensors)
    return [result, *torch.autograd.grad(result, tensors, upstream.cpu().double())]


def assert_all_close(actual, exact, roundings=SUM_ROUNDINGS):
    for one, other in zip(actual, exact, strict=True):
        assert_close(one, other, roundings)


def require_mmcv():
    """Skips without mmcv-lite, or where its OpenCV cannot load for want of the system's libGL."""
    if not importlib.util.find_spec("mmcv"):
        pytest.skip("needs mmcv-lite")
    pytest.importorskip("cv2", exc_type=ImportError)
