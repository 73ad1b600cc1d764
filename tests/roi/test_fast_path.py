"""Eager calls take the private fast-path ops. Whatever intercepts ops must see the public ones."""

import re

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.roi.descriptor_multilevel_roi_align import MULTILEVEL
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.descriptor_roi_pool import ROI_POOL
from tests.support.checks import assert_same_bits
from tests.support.inputs import each_layout

each_op = pytest.mark.parametrize("op", [ROI_ALIGN, ROI_POOL], ids=lambda op: op.name)


class Watcher:
    def __init__(self):
        super().__init__()
        self.seen = set()

    def watch(self, function, _types, arguments=(), keywords=None):
        if getattr(function, "namespace", None) == "detection_ops":
            self.seen.add(function.name().removeprefix("detection_ops::"))
        return function(*arguments, **keywords or {})


class DispatchWatcher(Watcher, TorchDispatchMode):
    __torch_dispatch__ = Watcher.watch


class FunctionWatcher(Watcher, TorchFunctionMode):
    __torch_function__ = Watcher.watch


def all_results(op, tensors):
    return [op(*tensors), *op.results(tensors)]


@each_op
def test_plain_tensors_take_them(op):
    with torch.autograd.profiler.profile() as profile:
        all_results(op, op.inputs("cpu"))
    names = {event.name.removeprefix("detection_ops::") for event in profile.function_events}
    assert f"_{op.name}_one_backward" in names
    assert ("_roi_align_one" in names) == (op is ROI_ALIGN)


@each_op
@each_layout()
def test_a_dispatch_mode_sees_the_public_ops_and_the_same_bits(device, op, layout):
    tensors = op.inputs(device, layout=layout)
    with DispatchWatcher() as watcher:
        watched = all_results(op, tensors)
    assert watcher.seen == {op.name, f"{op.name}_backward"}
    plain = all_results(op, tensors)
    assert_same_bits(plain, watched)
    assert [x.stride() for x in plain] == [x.stride() for x in watched]


@each_op
def test_a_function_mode_sees_the_public_op(op):
    tensors = op.inputs("cpu")
    with FunctionWatcher() as watcher:
        op(*tensors)
    assert watcher.seen == {op.name}


def test_a_subclass_gets_its_own_kind_back():
    maps, rois = ROI_ALIGN.inputs("cpu")
    both = ROI_ALIGN(TwoTensor(maps, -maps), rois)
    assert_same_bits([both.a, both.b], [ROI_ALIGN(maps, rois), ROI_ALIGN(-maps, rois)])


@each_op
def test_a_lazily_negated_gradient_is_negated(device, op):
    tensors = op.inputs(device)
    grad = op.upstream(tensors)
    assert_same_bits(op.results(tensors, torch._neg_view(grad)), op.results(tensors, -grad))


@each_op
def test_a_backward_pass_that_is_watched_alone_shows_the_public_op(op):
    maps, rois = op.inputs("cpu")
    output = op(maps.requires_grad_(), rois)
    with DispatchWatcher() as watcher:
        output.sum().backward()
    assert watcher.seen == {f"{op.name}_backward"}


@each_op
def test_a_gradient_of_a_subclass_gets_its_own_kind_back(op):
    tensors = maps, rois = op.inputs("cpu")
    grad = op.upstream(tensors)
    output = op(maps.requires_grad_(), rois)
    (plain,) = torch.autograd.grad(output, maps, grad, retain_graph=True)
    (both,) = torch.autograd.grad(output, maps, TwoTensor(grad, 2 * grad))
    assert_same_bits([both.a, both.b], [plain, 2 * plain])


def test_a_pyramid_takes_one_unless_it_is_watched():
    tensors = MULTILEVEL.inputs("cpu")
    with torch.autograd.profiler.profile() as profile:
        plain = MULTILEVEL.results(tensors)
    assert "detection_ops::_roi_align_any_backward" in {e.name for e in profile.function_events}
    with DispatchWatcher() as watcher:
        assert_same_bits(MULTILEVEL.results(tensors), plain)
    assert watcher.seen == {"roi_align", "roi_align_backward"}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "capture",
    [
        lambda function, tensors: torch.jit._trace.trace(function, tensors).graph,
        lambda function, tensors: make_fx(function, pre_dispatch=True)(*tensors).code,
        lambda function, tensors: make_fx(torch.func.functionalize(function))(*tensors).code,
    ],
    ids=["jit", "pre-dispatch", "functionalized"],
)
def test_captured_graphs_name_the_public_op(capture):
    text = str(capture(lambda maps, rois: ROI_ALIGN(maps, rois), tuple(ROI_ALIGN.inputs("cpu"))))
    assert set(re.findall(r"detection_ops(?:::|\.)(\w+)", text)) == {"roi_align"}


def test_a_call_from_a_decomposition_names_the_public_op():
    maps, rois = ROI_ALIGN.inputs("cpu")
    table = {torch.ops.aten.atan2.default: lambda maps, _same: ROI_ALIGN(maps, rois)}
    graph = make_fx(lambda maps: torch.atan2(maps, maps), decomposition_table=table)(maps)
    assert re.findall(r"detection_ops\.(\w+)", graph.code) == ["roi_align"]


@each_op
def test_forward_mode_around_vmap(op):
    maps, rois = op.inputs("cpu")
    batch = torch.stack([maps, -maps])
    pool = torch.func.vmap(lambda member: op(member, rois))
    # Both ops scale with their input.
    assert_same_bits(torch.func.jvp(pool, (batch,), (batch,)), (pool(batch), pool(batch)))


@each_op
def test_a_gradient_with_torch_function_keeps_its_type(op):
    class Marked(torch.Tensor):
        pass

    tensors = maps, rois = op.inputs("cpu")
    output = op(maps.requires_grad_(), rois)
    grads = [op.upstream(tensors).detach().as_subclass(Marked), None][: 1 + (op is ROI_POOL)]
    with torch.no_grad():
        assert type(output.grad_fn.apply(*grads)[-1]) is Marked
