"""Derivatives against finite differences. tests/roi/test_autograd.py has more for the ROI ops."""

import pytest
from torch.autograd import gradcheck, gradgradcheck

from tests.support.operators import each_op_with


@each_op_with(differentiable=True)
def test_first_and_second_derivatives_in_both_modes(device, op):
    tensors, count = op.tiny_inputs(device), op.differentiable
    leaves = [tensor.clone().requires_grad_() for tensor in tensors[:count]]

    def function(*given):
        # The sine gives a linear op a second derivative.
        outputs = op.outputs([*given, *tensors[count:]])
        return tuple(output.sin() for output in outputs if output.is_floating_point())

    assert gradcheck(function, leaves, fast_mode=True, check_forward_ad=True)
    if op.second_derivative:
        assert gradgradcheck(function, leaves, fast_mode=True, check_fwd_over_rev=True)
    else:
        with pytest.raises(NotImplementedError, match=f"{op.name} has no second derivative"):
            gradgradcheck(function, leaves, fast_mode=True)
