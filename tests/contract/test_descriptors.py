"""No op escapes the suites, which know an op only by its descriptor."""

import inspect

import pytest
import torch

import detection_ops
from tests.support.descriptors import registered
from tests.support.operators import (
    OPS,
    SCHEMAS,
    each_op,
    valid_arguments,
)

NOT_OPS = {"accelerate", "restore", "simd_path"}


def test_every_registered_op_has_a_descriptor():
    names = torch._C._dispatch_get_all_op_names()
    assert {n.split("::")[1] for n in names if n.startswith("detection_ops::")} == set(SCHEMAS)


def test_every_public_function_has_a_descriptor():
    public = vars(detection_ops).items()
    functions = {n for n, value in public if inspect.isfunction(value) and not n.startswith("_")}
    assert functions - NOT_OPS == {op.name for op in OPS.values()}
    assert functions <= set(detection_ops.__all__)


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_valid_call_follows_its_schema(name):
    expected = [argument.name for argument in registered(name)._schema.arguments]
    assert list(valid_arguments(name, "cpu")) == expected


@each_op
def test_an_op_is_scriptable_if_its_descriptor_says_so(op):
    assert hasattr(getattr(detection_ops, op.name), "__prepare_scriptable__") == op.scriptable
