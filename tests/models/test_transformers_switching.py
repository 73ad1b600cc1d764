"""What `accelerate` and `restore` change in a model of transformers, and what they leave."""

import copy
import functools
import logging
import pickle
import sys

import pytest
import torch
from torch import nn

import detection_ops as ops
from detection_ops import _transformers
from tests.models.transformers_models import (
    KINDS,
    SIBLINGS,
    attention_of,
    build,
    each_kind,
    frozen_norms_of,
    infer,
    inputs_for,
    small_model,
    transformers,
)
from tests.support.checks import assert_equal
from tests.support.processes import run_python

each_class = pytest.mark.parametrize(
    "kind", ["deformable_detr", "mask2former", "rt_detr_v2", "d_fine"]
)


def classes(model):
    return [type(module) for module in model.modules()]


def notices(caplog):
    records = (record for record in caplog.records if record.name == "detection_ops")
    return [record.message for record in records if record.levelno == logging.WARNING]


def to_switch(model):
    """The attention modules that `accelerate` would switch, by the names that it logs."""
    outer = {f"model.{name}": module for name, module in attention_of(model).items()}
    return dict((f"{n}.attn", m.attn) if hasattr(m, "attn") else (n, m) for n, m in outer.items())


def assert_left_alone(model, caplog, reason):
    before = [type(module) for module in to_switch(model).values()]
    assert [type(module) for module in to_switch(ops.accelerate(model)).values()] == before
    assert notices(caplog) == [f"accelerate: left {n} alone, as {reason}" for n in to_switch(model)]


def test_every_supported_model_is_tested():
    assert {model for model, _ in _transformers._REPLACEMENTS} == {*KINDS, *SIBLINGS}


@pytest.mark.parametrize("kind", KINDS + SIBLINGS)
def test_it_switches_one_model_in_place_and_back(kind, caplog):
    model, other = small_model(kind), small_model(kind)
    stock, parameters = classes(model), list(model.parameters())
    home = vars(sys.modules[type(model).__module__])
    names = dict(home)
    assert ops.accelerate(model) is model
    switched = classes(model)
    changed = {m for m, kind in zip(model.modules(), stock, strict=True) if type(m) is not kind}
    assert changed == {*to_switch(model).values(), *frozen_norms_of(model).values()}
    assert all(map(issubclass, switched, stock))
    assert classes(other) == stock
    assert home == names
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_equal(model.state_dict(), other.state_dict())
    assert classes(ops.accelerate(model)) == switched

    assert ops.restore(model) is model
    assert classes(model) == classes(ops.restore(model)) == stock
    assert b"detection_ops" not in pickle.dumps(attention_of(model))
    assert notices(caplog) == []


@each_kind
def test_copies_stay_accelerated(kind):
    model = ops.accelerate(small_model(kind))
    # Some stock models cannot be pickled whole, as their backbones have local functions as hooks.
    unpickled = small_model(kind)
    for name, module in (attention_of(model) | frozen_norms_of(model)).items():
        unpickled.set_submodule(name, pickle.loads(pickle.dumps(module)))
    for duplicate in (copy.deepcopy(model), unpickled):
        assert classes(duplicate) == classes(model)
        assert_equal(infer(duplicate), infer(model))
        assert classes(ops.restore(duplicate)) == classes(small_model(kind))


def test_save_pretrained_writes_a_stock_model(tmp_path):
    stock = small_model("rt_detr_v2", dtype=torch.float32)
    ops.accelerate(copy.deepcopy(stock)).save_pretrained(tmp_path)
    loaded = type(stock).from_pretrained(tmp_path)
    assert classes(loaded) == classes(stock)
    assert_equal(loaded.state_dict(), stock.state_dict())


def test_a_saved_model_loads_in_a_process_without_torchvision(tmp_path):
    model = ops.accelerate(small_model("d_fine"))
    assert b"cdetection_ops._transformers\nnew_accelerated\n" in pickle.dumps(model, 2)
    torch.save((model, inputs_for(model), model(**inputs_for(model)).logits), tmp_path / "model.pt")
    script = """
import sys, torch
sys.modules["torchvision"] = None
model, inputs, logits = torch.load("model.pt", weights_only=False)
torch.testing.assert_close(model(**inputs).logits, logits)
import detection_ops as ops
for switch in (lambda model: model, ops.restore, ops.accelerate):
    print(sum(type(part).__name__.startswith("Accelerated") for part in switch(model).modules()))
"""
    done = run_python("-c", script, cwd=tmp_path)
    switched = str(2 + len(frozen_norms_of(model)))
    assert done.stdout.split() == [switched, "0", switched], done.stderr


def test_transformers_is_not_imported_for_a_model_of_torchvision():
    pytest.importorskip("torchvision")
    script = """
import sys, detection_ops as ops
assert "torchvision" not in sys.modules
from tests.models.detectors import detector
ops.restore(ops.accelerate(detector("ssd")))
assert "transformers" not in sys.modules
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


def test_a_module_that_holds_a_model_of_each_library():
    from tests.models.detectors import detector

    models = [detector("faster"), small_model("rt_detr")]
    holder = nn.ModuleList(copy.deepcopy(models))
    stock = classes(holder)
    assert [*map(classes, ops.accelerate(holder))] == [classes(ops.accelerate(m)) for m in models]
    assert classes(ops.restore(holder)) == stock


def test_a_model_without_deformable_attention_is_refused():
    model = transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[8], depths=[1]))
    with pytest.raises(TypeError, match=r"with deformable attention, .* got ResNetModel$"):
        ops.accelerate(model)


@each_class
def test_hooks_see_what_they_saw(kind):
    seen = []
    model = small_model(kind)
    for attention in attention_of(model).values():
        for module in attention.modules():
            module.register_forward_hook(lambda module, _, output: seen.append((module, output)))
    runs = []
    for switch in (ops.restore, ops.accelerate):
        infer(switch(model))
        runs.append([*zip(*seen, strict=True)])
        seen.clear()
    (modules, outputs), (our_modules, our_outputs) = runs
    assert our_modules == modules
    torch.testing.assert_close(our_outputs, outputs)


@each_class
def test_a_users_subclass_is_left_alone(kind, caplog):
    model = small_model(kind)
    for module in to_switch(model).values():
        module.__class__ = type("Mine", (type(module),), {})
    assert_left_alone(model, caplog, "Mine is not one of transformers' classes")


def test_the_sampling_within_a_users_subclass_is_switched(caplog):
    model = small_model("deformable_detr")
    for module in attention_of(model).values():
        module.__class__ = type("Mine", (type(module),), {})
    switched = to_switch(ops.accelerate(model)).values()
    assert {type(m).__name__ for m in switched} == {"AcceleratedMultiScaleDeformableAttention"}
    assert notices(caplog) == []


def test_a_subclass_of_ours_is_copied_as_it_is_and_not_restored(caplog):
    _, module = to_switch(ops.accelerate(small_model("d_fine"))).popitem()
    module.__class__ = mine = type("Mine", (type(module),), {})
    assert type(ops.restore(copy.deepcopy(module))) is mine
    assert notices(caplog) == ["restore: left model accelerated, as it is now a Mine"]


@each_class
@pytest.mark.parametrize("where", [type, lambda module: module], ids=["class", "instance"])
def test_a_replaced_forward_is_left_alone(kind, where, caplog, monkeypatch):
    model = small_model(kind)
    for module in to_switch(model).values():
        wrapper = functools.wraps(module.forward)(lambda *_: None)
        monkeypatch.setattr(where(module), "forward", wrapper)
    assert_left_alone(model, caplog, f"{type(module).__name__}.forward has been replaced")


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("mask2former", "multi_scale_deformable_attention"),
        ("rt_detr_v2", "multi_scale_deformable_attention_v2"),
    ],
)
def test_a_replaced_function_is_left_alone(kind, function, caplog, monkeypatch):
    model = small_model(kind)
    name = f"{type(model).__module__}.{function}"
    monkeypatch.setattr(sys.modules[type(model).__module__], function, lambda *_: None)
    assert_left_alone(model, caplog, f"{name} has been replaced")


def test_d_fines_replaced_function_is_left_alone(caplog):
    model = small_model("d_fine")
    for module in to_switch(model).values():
        module.ms_deformable_attn_core = lambda *_: None
    assert_left_alone(model, caplog, "its ms_deformable_attn_core has been replaced")


def with_another_parameter(code):
    return code.replace(co_varnames=("self", "query", *code.co_varnames[2:]))


def with_another_attribute(code):
    return code.replace(co_names=(*code.co_names, "training"))


def with_another_function(code):
    return code.replace(co_names=tuple(n.replace("multi_scale", "new") for n in code.co_names))


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("deformable_detr", with_another_parameter),
        ("deformable_detr", with_another_attribute),
        ("d_fine", with_another_parameter),
        ("d_fine", with_another_attribute),
        ("mask2former", with_another_function),
        ("rt_detr_v2", with_another_function),
    ],
)
def test_another_versions_forward_is_left_alone(kind, change, caplog, monkeypatch):
    model = small_model(kind)
    stock = type(to_switch(model).popitem()[1])
    monkeypatch.setattr(stock.forward, "__code__", change(stock.forward.__code__))
    reason = f"{stock.__name__}.forward is different in this version of transformers"
    assert_left_alone(model, caplog, reason)


def test_a_batch_norm_with_another_epsilon_is_left_alone(caplog, monkeypatch):
    model = small_model("rt_detr")
    (stock,) = set(map(type, frozen_norms_of(model).values()))
    code = stock.forward.__code__
    constants = tuple(1e-3 if constant == 1e-5 else constant for constant in code.co_consts)
    monkeypatch.setattr(stock.forward, "__code__", code.replace(co_consts=constants))
    norms = frozen_norms_of(ops.accelerate(model))
    assert set(map(type, norms.values())) == {stock}
    reason = f"{stock.__name__}.forward is different in this version of transformers"
    assert notices(caplog) == [f"accelerate: left model.{n} alone, as {reason}" for n in norms]


def test_another_models_attention_is_left_alone(caplog):
    from transformers.models.oneformer import modeling_oneformer

    kind = modeling_oneformer.OneFormerPixelDecoderEncoderMultiscaleDeformableAttention
    model = nn.Sequential(kind(8, 2, 3, 4))
    assert_left_alone(model, caplog, f"{kind.__name__} is not supported")


@pytest.mark.parametrize(
    ("kind", "setting"), [("rt_detr_v2", "method"), ("d_fine", "decoder_method")]
)
def test_discrete_sampling_runs_as_stock(kind, setting, caplog):
    stock = build(kind, decoder_method="discrete").double()
    assert_left_alone(stock, caplog, f"its {setting} is 'discrete'")

    model = ops.accelerate(small_model(kind))
    for module in to_switch(model).values():
        setattr(module, setting, "discrete")
    assert_equal(infer(model), infer(stock))
