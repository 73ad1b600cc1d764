"""CUDA work goes to the tensor's device and the current stream, and does not wait for it."""

import functools
import warnings

import pytest
import torch

from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import each_layout, random_groups
from tests.support.modes import on_gpu_wait
from tests.support.operators import (
    each_fixed_shape_op,
    each_non_roi_op,
    each_op,
    each_roi_op,
    each_variable_length_op,
)

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype"),
]

# Small enough to be read in place, and large enough to be staged.
each_roi_count = pytest.mark.parametrize("count", [12, 700])


def late_on_a_side_stream(function, tensors):
    """Call `function` on copies that hold zeros until a busy side stream fills them in."""
    copies = [torch.zeros_like(tensor) for tensor in tensors]
    stream = torch.cuda.Stream()
    # A kernel's first launch and a stream's first allocation may wait, and hide a wrong stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function(copies)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        for copy, tensor in zip(copies, tensors, strict=True):
            copy.copy_(tensor)
        results = [result.clone() for result in function(copies)]
    torch.cuda.synchronize()
    return results


def captured(function):
    """Return a CUDA graph of `function()` and the tensors that a replay writes."""
    function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function()
    return graph, results


@each_roi_op
@each_layout()
@each_roi_count
def test_roi_ops_on_a_side_stream(op, count, layout):
    def run(tensors):
        return op.results(tensors[:-1], grad=tensors[-1])

    tensors = op.inputs("cuda", layout=layout, channels=32, count=count)
    tensors.append(op.upstream(tensors))
    assert_same_bits(late_on_a_side_stream(run, tensors), run(tensors))


@each_non_roi_op
@pytest.mark.parametrize("count", [300, 7000, 33_000])
def test_other_ops_on_a_side_stream(op, count):
    tensors = op.inputs("cuda", count=count)
    run = functools.partial(op.results, grad=op.upstream(tensors))
    assert_equal(late_on_a_side_stream(run, tensors), run(tensors))


@each_roi_op
@each_layout()
@each_roi_count
@pytest.mark.parametrize("as_list", [False, True], ids=["tensor", "list"])
def test_roi_ops_in_a_graph(op, as_list, count, layout):
    sizes = {"layout": layout, "images": 40, "channels": 32, "count": count}
    *maps, rois = tensors = op.inputs("cuda", **sizes)
    boxes = list(rois[:, 1:].tensor_split(40)) if as_list else rois
    grad = op.upstream(tensors)
    graph, results = captured(lambda: op.results([*maps, boxes], grad))
    for seed in (1, 2):
        for tensor, fresh in zip(tensors, op.inputs("cuda", **sizes, seed=seed), strict=True):
            tensor.copy_(fresh)
        grad.neg_()
        graph.replay()
        assert_same_bits(results, op.results([*maps, boxes], grad))


@each_fixed_shape_op
@pytest.mark.parametrize("count", [300, 9000])
def test_other_ops_in_a_graph(op, count):
    tensors = op.inputs("cuda", count=count)
    grad = op.upstream(tensors)
    graph, results = captured(lambda: op.results(tensors, grad))
    for seed in (1, 2):
        for tensor, fresh in zip(tensors, op.inputs("cuda", count=count, seed=seed), strict=True):
            tensor.copy_(fresh)
        graph.replay()
        assert_same_bits(results, op.results(tensors, grad))


def test_chosen_levels_in_a_graph():
    levels = torch.zeros(24, dtype=torch.int64, device="cuda")
    op = MULTILEVEL.but(levels=levels)
    tensors = op.inputs("cuda")
    grad = op.upstream(tensors)
    graph, results = captured(lambda: op.results(tensors, grad))
    levels.copy_(random_groups(24, 3))
    graph.replay()
    assert_same_bits(results, op.check(tensors, grad))


@each_variable_length_op
def test_nms_refuses_a_graph_and_leaves_the_capture_intact(op):
    tensors = op.inputs("cuda")
    counter = torch.zeros(1, device="cuda").add_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter.add_(1)
        with pytest.raises(RuntimeError, match=r"(nms|merge_boxes).*graph"):
            op(*tensors)
    graph.replay()
    assert counter.item() == 2
    op.check(tensors)


@each_roi_op
@each_layout()
@each_roi_count
def test_roi_ops_never_wait(op, count, layout):
    *maps, rois = tensors = op.inputs("cuda", layout=layout, channels=32, count=count)
    grad = op.upstream(tensors)
    for boxes in (rois, list(rois[:, 1:].chunk(2))):
        with on_gpu_wait("error"):
            results = op.results([*maps, boxes], grad)
        assert_same_bits(results, op.results([*maps, boxes], grad))


@each_variable_length_op
def test_nms_waits_at_most_once(op):
    tensors = op.inputs("cuda", count=5000)
    with on_gpu_wait("warn"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        op(*tensors)
    assert sum("synchronizing" in str(warning.message) for warning in caught) <= 1


@each_op
def test_work_goes_to_the_tensors_device(op):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(0):
        op.check(op.inputs("cuda:1"))
        assert torch.cuda.current_device() == 0
    first, *rest = op.inputs("cuda:0")
    with pytest.raises(ValueError, match=f"^{op.name}.*device"):
        op(first.to("cuda:1"), *rest)
