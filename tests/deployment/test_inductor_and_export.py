"""Inductor's dynamic shapes and CUDA graphs, and exported programs in another process.

test_compile.py takes each op through the compiler's front end, which is quicker.
"""

import pytest
import torch
from torch._dynamo.utils import counters
from torch.export import Dim

from tests.support.checks import assert_equal
from tests.support.models import Calling, SecondStage, results_of
from tests.support.operators import (
    ops_with,
)
from tests.support.processes import run_python

pytestmark = pytest.mark.compile

ALL_OPS, FIXED_SHAPE_OPS = ops_with(), ops_with(variable_length=False)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def inputs_of(chosen, device, *, images=2, shape=(37, 51), count=24, seed=0):
    sizes = {"images": images, "shape": shape, "count": count, "seed": seed}
    return [op.sized_inputs(device, **sizes) for op in chosen]


def calling(chosen):
    """One graph for many ops, as Inductor is slow to start. It takes a list of tensors for each."""
    return lambda *inputs: [op(*own) for op, own in zip(chosen, inputs, strict=True)]


def with_gradients(function, chosen, inputs):
    """The outputs, and the gradients that come from kernels."""
    leaves = [
        tensor.requires_grad_()
        for op, own in zip(chosen, inputs, strict=True)
        for tensor in own[: op.differentiated(own)]
    ]
    outputs = function(*inputs)
    roots = [output for op, output in zip(chosen, outputs, strict=True) if op.backward_kernel]
    return outputs, torch.autograd.grad(roots, leaves, [x.detach().sin() for x in roots])


def test_one_inductor_graph_serves_every_size(device):
    function = calling(ALL_OPS)
    compiled = torch.compile(function, fullgraph=True, dynamic=True)

    def check(**sizes):
        inputs = inputs_of(ALL_OPS, device, **sizes)
        results = with_gradients(compiled, ALL_OPS, inputs)
        assert_equal(results, with_gradients(function, ALL_OPS, inputs))

    check(images=11, count=47)  # no fixed axis has these sizes, or the compiler would tie them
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
        [None if axis is None else {axis: boxes} for axis in op.count_axes(own)]
        for op, own in zip(ALL_OPS, example, strict=True)
    ]
    program = torch.export.export(model, (example,), dynamic_shapes=(shapes,))
    inputs = inputs_of(ALL_OPS, device, count=70, seed=1)
    torch.export.save(program, tmp_path / "program.pt2")
    torch.save(inputs, tmp_path / "inputs.pt")
    done = run_python("-c", LOAD_AND_RUN, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_equal(torch.load(tmp_path / "outputs.pt"), model(inputs))
