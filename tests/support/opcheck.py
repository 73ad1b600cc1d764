"""`torch.library.opcheck` of a call by keyword."""

import torch

from tests.support.descriptors import registered


def opcheck(name, arguments, differentiable=()):
    for key in differentiable:
        for tensor in torch.utils._pytree.tree_leaves(arguments[key]):
            tensor.requires_grad_()
    outcomes = torch.library.opcheck(registered(name), tuple(arguments.values()))
    assert set(outcomes.values()) == {"SUCCESS"}
