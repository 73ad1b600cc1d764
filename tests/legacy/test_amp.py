"""The stand-in for `apex.amp`."""

import copy
import math

import pytest
import torch
from torch import nn

from detection_ops.legacy import _amp as amp
from tests.support.checks import assert_equal
from tests.support.inputs import noise


@pytest.fixture(autouse=True)
def _restore_autocast(monkeypatch):
    monkeypatch.setattr(amp, "_state", amp._State())
    hooks = nn.modules.module._global_forward_pre_hooks
    before = hooks.copy()
    # Leaving these blocks puts back the settings that the stand-in changes for good.
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
    hooks.clear()
    hooks.update(before)


def linear(device):
    model = nn.Linear(4, 2, bias=False, device=device)
    model.weight.data = noise(2, 4, device=device)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)


def backward(model, optimizer, factor=2.0**-4):
    """The weight's gradient grows by `factor` in every place."""
    loss = model(torch.ones(1, 4, device=model.weight.device)).float().sum() * factor
    with amp.scale_loss(loss, optimizer) as scaled:
        scaled.backward()


def loss_scale():
    return amp.state_dict()["loss_scaler0"]["loss_scale"]


@pytest.mark.parametrize("options", [{"opt_level": "O0"}, {"enabled": False}], ids=str)
def test_full_precision_changes_nothing(device, options):
    model, optimizer = linear(device)
    assert amp.initialize(model, optimizer, **options) == (model, optimizer)
    loss = model(noise(3, 4, device=device)).sum()
    assert loss.dtype == torch.float32
    with amp.scale_loss(loss, optimizer) as scaled:
        assert scaled is loss


def test_o1_trains_in_float16_with_float32_weights(device):
    model, optimizer = amp.initialize(*linear(device), opt_level="O1")
    x = noise(16, 4, device=device, seed=1)
    first = model(x)
    assert (first.dtype, model.weight.dtype) == (torch.float16, torch.float32)
    for _ in range(60):
        optimizer.zero_grad()
        with amp.scale_loss(model(x).float().square().mean(), optimizer) as scaled:
            scaled.backward()
        optimizer.step()
    assert model(x).norm() < first.norm() / 10


def test_scaling_saves_a_gradient_too_small_for_float16(device):
    model, optimizer = amp.initialize(*linear(device), opt_level="O1")
    backward(model, optimizer, 2.0**-30)
    assert model.weight.grad.unique().tolist() == [2.0**-30]


def test_gradients_accumulate_unscaled(device):
    model, optimizer = amp.initialize(*linear(device), opt_level="O1")
    backward(model, optimizer, 0.25)
    backward(model, optimizer, 0.125)
    assert model.weight.grad.unique().tolist() == [0.375]


@pytest.mark.parametrize(("setting", "scale_after"), [(None, 2.0**15), (128, 128)])
def test_an_overflow_skips_one_step(device, setting, scale_after):
    model, optimizer = amp.initialize(*linear(device), opt_level="O1", loss_scale=setting)
    for factor, moves in [(0.25, True), (1e6, False), (0.25, True)]:
        before = copy.deepcopy(model.weight)
        optimizer.zero_grad()
        backward(model, optimizer, factor)
        optimizer.step()
        assert model.weight.equal(before) != moves
    assert model.weight.isfinite().all()
    assert loss_scale() == scale_after


def test_endless_overflow_never_reaches_the_weights():
    model, optimizer = amp.initialize(*linear("cpu"), opt_level="O1")
    for _ in range(200):
        backward(model, optimizer, math.nan)
        optimizer.step()
    assert_equal(model.weight.data, noise(2, 4))


def test_the_scale_is_saved_and_loaded_in_apexs_format(device):
    model, optimizer = amp.initialize(*linear(device), opt_level="O1")
    amp.load_state_dict({"loss_scaler0": {"loss_scale": 8.0, "unskipped": 5}})
    backward(model, optimizer)
    assert amp.state_dict() == {"loss_scaler0": {"loss_scale": 8.0, "unskipped": 6}}


def test_lists_of_models_and_optimizers_and_a_scale_for_each_loss(device):
    models, optimizers = map(list, zip(linear(device), linear(device), strict=True))
    assert amp.initialize(models, optimizers, num_losses=2) == (models, optimizers)
    loss = sum(model(torch.ones(4, device=device)).float().sum() for model in models)
    with amp.scale_loss(loss * math.inf, optimizers, loss_id=1) as scaled:
        scaled.backward()
    assert [state["loss_scale"] for state in amp.state_dict().values()] == [2.0**16, 2.0**15]
    for optimizer in optimizers:
        optimizer.step()
        assert all(weight.isfinite().all() for weight in amp.master_params(optimizer))


@pytest.mark.parametrize(("enabled", "dtype"), [(True, torch.float16), (False, torch.float32)])
def test_init_serves_inference_on_the_models_device(device, enabled, dtype):
    model, _ = linear(device)
    assert amp.init(enabled=enabled, verbose=False).is_active() == enabled
    assert model(noise(3, 4, device=device)).dtype == dtype


def test_decorators_cast_only_under_mixed_precision(device):
    def dtypes(x, *, others):
        return x.dtype, others[0].dtype, (x @ x).dtype

    in_float, in_half = amp.float_function(dtypes), amp.half_function(dtypes)
    x = noise(2, 2, device=device)
    assert set(in_float(x.half(), others=[x.half()])) == {torch.float16}
    assert set(in_half(x, others=[x])) == {torch.float32}
    amp.initialize(linear(device)[0], opt_level="O1")
    assert set(in_float(x.half(), others=[x.half()])) == {torch.float32}
    assert set(in_half(x, others=[x])) == {torch.float16}
    with amp.disable_casts():
        assert (x @ x).dtype == torch.float32
    assert (x @ x).dtype == torch.float16


@pytest.mark.parametrize(
    "options", [{"opt_level": "O2"}, {"opt_level": "O3"}, {"master_weights": True}], ids=str
)
def test_what_is_not_supported_is_refused(options):
    with pytest.raises(NotImplementedError, match=f"does not support {next(iter(options))}="):
        amp.initialize(*linear("cpu"), **options)


def test_misuse_is_named():
    model, optimizer = linear("cpu")
    with pytest.raises(ValueError, match="opt_level must be 'O0' or 'O1', got '01'"):
        amp.initialize(model, optimizer, opt_level="01")
    with pytest.raises(RuntimeError, match=r"call amp\.initialize first"):
        backward(model, optimizer)
    amp.initialize(model, opt_level="O1")
    with pytest.raises(RuntimeError, match="every optimizer must have been given"):
        backward(model, optimizer)
