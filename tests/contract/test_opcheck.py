"""Schemas, fake kernels and autograd registrations, by `torch.library.opcheck`."""

import pytest
import torch

from tests.support.opcheck import opcheck
from tests.support.operators import (
    SCHEMAS,
    each_fixed_shape_op,
    valid_arguments,
)


@pytest.mark.compile
@pytest.mark.parametrize("name", [name for name, schema in SCHEMAS.items() if not schema.fast_path])
def test_every_schema(device, name):
    opcheck(name, valid_arguments(name, device), SCHEMAS[name].differentiable)


@each_fixed_shape_op
def test_meta_tensors_predict_the_results(op):
    def described(device):
        results = op.results(op.inputs(device, torch.float16))
        return [(result.shape, result.stride(), result.dtype) for result in results]

    assert described("meta") == described("cpu")
