"""The replacement for `apex.amp`."""

import copy
import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from detection_ops.legacy import _amp as amp
from tests.support.checks import assert_equal
from tests.support.inputs import noise


@pytest.fixture(autouse=True)
def _restore_autocast(monkeypatch):
    monkeypatch.setattr(amp, "_state", amp._State())
    yield
    amp._state.autocast.stop()


def linear(device):
    model = nn.Linear(4, 2, bias=False, device=device)
    model.weight.data = noise(2, 4, device=device)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)


def backward(model, optimizer, factor=2.0**-4, **options):
    """The weight's gradient grows by `factor` in every place."""
    loss = model(torch.ones(1, 4, device=model.weight.device)).float().sum() * factor
    with amp.scale_loss(loss, optimizer, **options) as scaled:
        scaled.backward()


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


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


each_way_in = pytest.mark.parametrize(
    "start", [amp.initialize, lambda _: amp.init()], ids=["initialize", "init"]
)


@each_way_in
def test_mixed_precision_holds_in_other_threads(device, start):
    (model, _), x = linear(device), noise(3, 4, device=device)
    start(model)
    assert model(x).dtype == torch.float16
    assert in_another_thread(model, x).dtype == torch.float16
    assert in_another_thread(amp.float_function(model), x).dtype == torch.float32


@each_way_in
def test_mixed_precision_outlives_the_block_that_it_began_in(device, start):
    (model, _), x = linear(device), noise(3, 4, device=device)
    with torch.inference_mode():
        start(model)
        model(x)
    assert model(x).dtype == torch.float16
    with torch.autocast(device, enabled=False):
        assert model(x).dtype == torch.float32


def test_o1_is_ready_for_a_model_that_has_yet_to_move_to_the_gpu(monkeypatch):
    model, _ = linear("cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    amp.initialize(model, opt_level="O1")
    assert torch.is_autocast_enabled("cuda")


def test_a_model_may_move_after_initialize(device):
    model, optimizer = amp.initialize(*linear("cpu"), opt_level="O1")
    assert model.to(device)(noise(3, 4, device=device)).dtype == torch.float16
    backward(model, optimizer, 2.0**-30)
    assert model.weight.grad.unique().tolist() == [2.0**-30]


def test_o0_after_o1_is_full_precision_and_says_so(device, caplog):
    def settings():
        return torch.get_autocast_dtype(device), torch.is_autocast_cache_enabled()

    before = settings()
    amp.initialize(*linear(device), opt_level="O1")
    model, _ = amp.initialize(*linear(device), opt_level="O0")
    assert model(noise(3, 4, device=device)).dtype == torch.float32
    assert settings() == before
    assert "mixed precision is now off" in caplog.text


def test_an_optimizer_steps_in_full_precision(device):
    class Preconditioned(torch.optim.SGD):
        def step(self):
            return model.weight @ model.weight.T

    model, _ = linear(device)
    _, optimizer = amp.initialize(model, Preconditioned(model.parameters()), opt_level="O1")
    assert optimizer.step().dtype == torch.float32
    assert (model.weight @ model.weight.T).dtype == torch.float16


def test_schedulers_from_before_and_after_initialize_see_a_skipped_step():
    model, optimizer = linear("cpu")
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]
    other = torch.optim.SGD(linear("cpu")[0].parameters())
    amp.initialize(model, [optimizer, other], opt_level="O1")
    schedulers.append(torch.optim.lr_scheduler.ExponentialLR(other, 0.5))
    backward(model, [optimizer, other], math.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for scheduler in schedulers:
            scheduler.optimizer.step()
            scheduler.step()
    assert_equal(model.weight.data, noise(2, 4))


def test_a_closure_is_refused_before_its_overflow_reaches_the_weights():
    model, optimizer = amp.initialize(*linear("cpu"), opt_level="O1")
    with pytest.raises(NotImplementedError, match="closure"):
        optimizer.step(lambda: backward(model, optimizer, math.inf))
    with pytest.raises(NotImplementedError, match="closure"):
        optimizer.step(closure=lambda: backward(model, optimizer, math.inf))
    assert_equal(model.weight.data, noise(2, 4))


@pytest.mark.parametrize("delay", ["delay_unscale", "delay_overflow_check"])
def test_a_delay_leaves_the_scale_to_the_last_backward_pass(device, delay):
    # Under DDP's `no_sync`, only that pass is the same on every rank.
    model, optimizer = amp.initialize(*linear(device), opt_level="O1")
    backward(model, optimizer, 0.25, **{delay: True})
    backward(model, optimizer, 0.125)
    assert model.weight.grad.unique().tolist() == [0.375]
    backward(model, optimizer, 1e6, **{delay: True})
    assert loss_scale() == 2.0**16
    backward(model, optimizer)
    optimizer.step()
    assert loss_scale() == 2.0**15
    assert_equal(model.weight.data, noise(2, 4))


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
