"""Inductor's dynamic shapes and CUDA graphs, and exported programs in another process.

test_compile.py takes each op through the compiler's front end, which is quicker.
"""

import os
import subprocess
import sys

import pytest
import torch
from torch._dynamo.utils import counters
from torch.export import Dim

from tests.support.checks import assert_equal
from tests.support.models import Calling, SecondStage, results_of
from tests.support.operators import (
    BATCHED_NMS,
    BOX_IOU,
    MULTICLASS_NMS,
    MULTILEVEL,
    NMS,
    PASTE_MASKS,
    ROI_ALIGN,
    ROI_POOL,
    SOFT_NMS,
    RoiOp,
)

pytestmark = pytest.mark.compile

FIXED_SHAPE_OPS = ROI_ALIGN, ROI_POOL, MULTILEVEL, MULTICLASS_NMS, BOX_IOU, PASTE_MASKS
ALL_OPS = *FIXED_SHAPE_OPS, NMS, BATCHED_NMS, SOFT_NMS


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def inputs_of(chosen, device, *, images=2, shape=(37, 51), count=24, seed=0):
    def sizes(op):
        if isinstance(op, RoiOp):
            return {"images": images, "channels": 9, "shape": shape}
        return {"images": images} if op is MULTICLASS_NMS else {}

    return [op.inputs(device, count=count, seed=seed, **sizes(op)) for op in chosen]


def calling(chosen):
    """One graph for many ops, as Inductor is slow to start. It takes a list of tensors for each."""
    return lambda *inputs: [op(*own) for op, own in zip(chosen, inputs, strict=True)]


def with_gradients(function, chosen, inputs):
    """The outputs, and the gradients of the ROI ops' maps."""
    leaves = [
        tensor.requires_grad_()
        for op, own in zip(chosen, inputs, strict=True)
        for tensor in own[: op.differentiated(own)]
    ]
    outputs = function(*inputs)
    pooled = [output for op, output in zip(chosen, outputs, strict=True) if isinstance(op, RoiOp)]
    return outputs, torch.autograd.grad(pooled, leaves, [x.detach().sin() for x in pooled])


def test_one_inductor_graph_serves_every_size(device):
    function = calling(ALL_OPS)
    compiled = torch.compile(function, fullgraph=True, dynamic=True)

    def check(**sizes):
        inputs = inputs_of(ALL_OPS, device, **sizes)
        results = with_gradients(compiled, ALL_OPS, inputs)
        assert_equal(results, with_gradients(function, ALL_OPS, inputs))

    check()
    with torch.compiler.set_stance("fail_on_recompile"):
        check(images=3, shape=(40, 33), count=17)
        check(images=4, shape=(70, 90), count=200)


def test_reduce_overhead_replays_the_fixed_shape_ops_on_new_values(device):
    function = calling(FIXED_SHAPE_OPS)
    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):  # it warms up, records, and then replays
        torch.compiler.cudagraph_mark_step_begin()
        inputs = inputs_of(FIXED_SHAPE_OPS, device, seed=seed)
        expected = with_gradients(function, FIXED_SHAPE_OPS, inputs)
        assert_equal(with_gradients(compiled, FIXED_SHAPE_OPS, inputs), expected)
    if device == "cuda":
        assert counters["inductor"]["cudagraph_skips"] == 0


@pytest.mark.cuda
def test_reduce_overhead_leaves_nms_out_of_its_cuda_graphs():
    compiled = torch.compile(SecondStage(), fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        tensors = SecondStage.inputs("cuda", seed)
        assert_equal(results_of(compiled, tensors, 2), results_of(SecondStage(), tensors, 2))


LOAD_AND_RUN = """
import detection_ops, torch
module = torch.export.load("program.pt2").module()
torch.save(module(torch.load("inputs.pt")), "outputs.pt")
"""


def test_an_exported_program_runs_in_a_new_process(device, tmp_path):
    example, model, boxes = inputs_of(ALL_OPS, device), Calling(calling(ALL_OPS)), Dim("boxes")
    shapes = [
        [None if axis is None else {axis: boxes} for axis in op.box_axes(own)]
        for op, own in zip(ALL_OPS, example, strict=True)
    ]
    program = torch.export.export(model, (example,), dynamic_shapes=(shapes,))
    inputs = inputs_of(ALL_OPS, device, count=70, seed=1)
    torch.export.save(program, tmp_path / "program.pt2")
    torch.save(inputs, tmp_path / "inputs.pt")
    done = subprocess.run(
        [sys.executable, "-c", LOAD_AND_RUN],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert_equal(torch.load(tmp_path / "outputs.pt"), model(inputs))
