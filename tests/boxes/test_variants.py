"""Each variant of the NMS kernels, forced on and off. The other tests meet them by their sizes."""

import functools

import torch

from tests.boxes.descriptor_multiclass_nms import MULTICLASS_NMS
from tests.boxes.descriptor_nms import BATCHED_NMS, NMS
from tests.support.inputs import each_dtype
from tests.support.variants import each_variant, expecting, forcing


@functools.cache
def problems(dtype):
    """Return each with the reference's results."""
    ops = [NMS, BATCHED_NMS, NMS.but(max_output=7, metric="ios"), BATCHED_NMS.but(metric="diou")]
    found = [(op, op.inputs("cpu", dtype, count=count)) for op in ops for count in (1, 33, 2100)]
    found.append((MULTICLASS_NMS, MULTICLASS_NMS.inputs("cpu", dtype, images=1, count=6000)))
    return [(op, tensors, op.reference_results(tensors)) for op, tensors in found]


@each_variant("nms", "multiclass_nms")
@each_dtype(dtypes=[torch.float16, torch.float32, torch.float64])
def test_a_variant_runs_when_forced_and_changes_no_result(device, variant, dtype):
    for on in (True, False):
        with forcing({variant: on}), expecting(device, {variant: on}):
            for op, tensors, expected in problems(dtype):
                op.compare(tensors, op.results([x.to(device) for x in tensors]), expected)
