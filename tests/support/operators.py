"""Finds every op's descriptor, and offers marks that run a test for each op with some trait."""

import importlib
from pathlib import Path

import pytest
import torch

from tests.support.descriptors import Descriptor, Schema


def discovered(kind):
    """Each instance of `kind` at the top of a `tests/<family>/descriptor_*.py`, by label."""
    found = {}
    for path in Path(__file__).parents[1].glob("*/descriptor_*.py"):
        for value in vars(
            importlib.import_module(f"tests.{path.parent.name}.{path.stem}")
        ).values():
            if isinstance(value, kind):
                assert found.setdefault(value.label, value) is value, f"two of {value.label}"
    return dict(sorted(found.items()))


OPS = discovered(Descriptor)
SCHEMAS = discovered(Schema)


def valid_arguments(name, device, dtype=torch.float32, *variant, **named_variant):
    """A valid call of an op in `torch.ops`. The ROI ops' variants are a layout and `per_image`."""
    return SCHEMAS[name].arguments(device, dtype, *variant, **named_variant)


def ops_with(**traits):
    """Each trait is compared as true or false."""
    return [
        op
        for op in OPS.values()
        if all(bool(getattr(op, trait)) == wanted for trait, wanted in traits.items())
    ]


def each_of(*ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.label)


def each_op_with(**traits):
    return each_of(*ops_with(**traits))


each_op = each_op_with()
each_roi_op = each_op_with(pools_rois=True)
# The ROI ops have stricter forms of the tests that take these two, over layouts and lists.
each_non_roi_op = each_op_with(pools_rois=False)
each_fixed_shape_op = each_op_with(pools_rois=False, variable_length=False)
each_variable_length_op = each_op_with(variable_length=True)
each_box_op = each_op_with(takes_boxes=True)
each_upright_roi_op = each_op_with(pools_rois=True, rotated=False)
each_align_op = each_op_with(pools_rois=True, selects=False, rotated=False)
each_nms_op = each_op_with(greedy_nms=True)
