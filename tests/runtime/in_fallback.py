"""What differs in the fallback. test_fallback.py runs this with DETECTION_OPS_PUBLIC_API=1."""

import collections

import pytest
import torch
from torch import func

from detection_ops._cli import doctor
from detection_ops._runtime import probe, torch_private
from tests.boxes.descriptor_nms import NMS
from tests.roi.descriptor_roi_align import ROI_ALIGN
from tests.roi.test_fast_path import DispatchWatcher
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.descriptors import registered
from tests.support.models import Calling, SecondStage, assert_acts_as, results_of
from tests.support.operators import SCHEMAS, each_op, each_roi_op, valid_arguments


def test_nothing_private_is_in_use():
    assert not any(feature.works for feature in probe.FEATURES)


def test_doctor_says_so(capsys):
    doctor.run()
    text = capsys.readouterr().out
    assert "fallback, by PyTorch's public API, as DETECTION_OPS_PUBLIC_API=1" in text
    assert "note: torch.func cannot differentiate" in text
    assert "FAILED" not in text


@each_op
def test_results(device, op):
    op.check(op.inputs(device))


def test_compile(device):
    model, tensors = SecondStage(), SecondStage.inputs(device, seed=0)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_equal(results_of(compiled, tensors, 2), results_of(model, tensors, 2))


@each_op
def test_export(device, op):
    module = torch.export.export(Calling(op), (op.inputs(device),)).module()
    assert_acts_as(lambda *given: module(list(given)), op, op.inputs(device, seed=1))


@each_roi_op
def test_vmap(device, op):
    first, *others = op.inputs(device)
    results = func.vmap(lambda maps: op(maps, *others))(torch.stack([first, -first]))
    assert_same_bits(results, torch.stack([op(first, *others), op(-first, *others)]))


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd], ids=["reverse", "forward"])
def test_a_derivative_by_torch_func_is_refused(transform):
    maps, rois = ROI_ALIGN.tiny_inputs("cpu")
    with pytest.raises(NotImplementedError, match=r"torch\.func cannot differentiate the ops"):
        transform(lambda maps: ROI_ALIGN(maps, rois))(maps)


def test_onnx_export_is_refused():
    pytest.importorskip("onnxscript")
    with pytest.raises(torch.onnx.OnnxExporterError, match="cannot translate the ops, as"):
        torch.onnx.export(Calling(NMS).eval(), (NMS.inputs("cpu"),), verbose=False)


@pytest.mark.parametrize("name", [name for name, schema in SCHEMAS.items() if schema.fast_path])
def test_a_mode_still_sees_a_public_op_for_a_fast_path_op(name):
    arguments = valid_arguments(name, "cpu")
    with DispatchWatcher() as watcher:
        watched = registered(name)(**arguments)
    (seen,) = watcher.seen
    assert not SCHEMAS[seen].fast_path
    assert_same_bits(watched, registered(name)(**arguments))


def test_the_replacements_for_small_helpers():
    Pair = collections.namedtuple("Pair", "tensor other")
    one = torch.ones(2)
    mapped = torch_private.map_tensors(torch.neg, ([one], {"pair": Pair(one, 3)}))
    assert_equal(mapped, ([-one], {"pair": (-one, 3)}))
    assert type(mapped[1]["pair"]) is Pair
    torch_private.multiply_all_([one], 3.0)
    assert one.tolist() == [3, 3]
    assert torch_private.may_have_forward_hooks(torch.nn.Identity())
