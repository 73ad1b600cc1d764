"""`apex.amp` over `torch.amp`. O0 and O1 work, and every other setting is refused.

apex's O1 casts everywhere, not only inside the model, and forks rely on that for their losses.
So autocast is turned on and left on.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from detection_ops.legacy._loss_scale import LossScale, parameters_of

__all__ = [
    "disable_casts",
    "float_function",
    "half_function",
    "init",
    "initialize",
    "load_state_dict",
    "master_params",
    "scale_loss",
    "state_dict",
]

_logger = logging.getLogger("detection_ops.legacy")


@dataclass
class _State:
    autocast_devices: set[str] = field(default_factory=set)
    # One for each loss. There are none in full precision, and no list before `initialize`.
    loss_scales: list[LossScale] | None = None
    overflowed: weakref.WeakKeyDictionary[Optimizer, bool] = field(
        default_factory=weakref.WeakKeyDictionary
    )


_state = _State()


def initialize(
    models: Any,
    optimizers: Any = None,
    enabled: bool = True,
    opt_level: str = "O1",
    *,
    loss_scale: float | str | None = None,
    num_losses: int = 1,
    verbosity: int = 1,
    min_loss_scale: float | None = None,
    max_loss_scale: float = 2.0**24,
    **overrides: object,
) -> Any:
    """Returns the models, and the optimizers if there are any."""
    if enabled:
        _refuse_unsupported(opt_level, overrides)
    mixed = enabled and opt_level == "O1"
    if loss_scale is None and mixed:
        loss_scale = "dynamic"
    devices = sorted({p.device.type for model in _listed(models) for p in model.parameters()})
    devices = devices or [_default_device()]

    _state.loss_scales = []
    if enabled and loss_scale is not None:
        if loss_scale != "dynamic":
            min_loss_scale = max_loss_scale = float(loss_scale)
        _state.loss_scales = [
            LossScale(devices[-1], min_loss_scale, max_loss_scale) for _ in range(num_losses)
        ]
        for optimizer in _listed(optimizers):
            optimizer.register_step_pre_hook(_skip_after_overflow)
            _state.overflowed[optimizer] = False
    if mixed:
        for device in devices:
            _start_autocast(device)
    return models if optimizers is None else (models, optimizers)


def init(
    enabled: bool = True,
    loss_scale: float | str = "dynamic",
    enable_caching: bool = True,
    verbose: bool = False,
    allow_banned: bool = False,
) -> SimpleNamespace:
    """The older way in, for inference. Training needs `initialize`, as it did in apex."""
    if enabled:
        _start_autocast(_default_device())

        # There is no model to ask, and it may yet turn out to be on the other device.
        def follow_first_layer(module: nn.Module, _inputs: object) -> None:
            if (parameter := next(module.parameters(), None)) is not None:
                hook.remove()
                _start_autocast(parameter.device.type)

        hook = nn.modules.module.register_module_forward_pre_hook(follow_first_layer)
    return SimpleNamespace(is_active=lambda: enabled)


@contextlib.contextmanager
def scale_loss(
    loss: Tensor,
    optimizers: Any,
    loss_id: int = 0,
    model: object = None,
    delay_unscale: bool = False,
    delay_overflow_check: bool = False,
) -> Iterator[Tensor]:
    """Yields the loss to call `backward` on. On leaving, the gradients are unscaled.

    If any overflowed, the optimizers skip their next step. The delays only saved apex time.
    """
    if _state.loss_scales is None:
        raise RuntimeError("amp.scale_loss: call amp.initialize first")
    if not _state.loss_scales:
        yield loss
        return
    optimizers = _listed(optimizers)
    if not all(optimizer in _state.overflowed for optimizer in optimizers):
        raise RuntimeError("amp.scale_loss: every optimizer must have been given to amp.initialize")
    scale = _state.loss_scales[loss_id]
    with disable_casts():
        yield scale.apply(loss, optimizers)
        overflowed = scale.remove(optimizers)
    if overflowed:
        _logger.warning("Gradient overflow: skipping a step. The loss scale is %g", scale.value)
        _state.overflowed.update(dict.fromkeys(optimizers, True))


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device in _state.autocast_devices:
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def float_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return _casting(function, torch.float16, torch.float32)


def half_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return _casting(function, torch.float32, torch.float16)


def master_params(optimizer: Optimizer) -> Iterator[Tensor]:
    return parameters_of([optimizer])


def state_dict() -> dict[str, dict[str, Any]]:
    return {name: scale.state_dict() for name, scale in _named_loss_scales().items()}


def load_state_dict(state: dict[str, dict[str, Any]]) -> None:
    for name, scale in _named_loss_scales().items():
        if name in state:
            scale.load_state_dict(state[name])


def _named_loss_scales() -> dict[str, LossScale]:
    return {f"loss_scaler{i}": scale for i, scale in enumerate(_state.loss_scales or [])}


def _refuse_unsupported(opt_level: str, overrides: dict[str, object]) -> None:
    if opt_level not in ("O0", "O1", "O2", "O3"):
        raise ValueError(f"amp.initialize: opt_level must be 'O0' or 'O1', got {opt_level!r}")
    refused = [f"{name}={value!r}" for name, value in overrides.items() if value is not None]
    if opt_level in ("O2", "O3"):
        refused.insert(0, f"opt_level={opt_level!r}")
    if refused:
        raise NotImplementedError(
            f"amp.initialize: detection_ops' apex.amp does not support {', '.join(refused)}. "
            "Use opt_level='O1' for mixed precision"
        )


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if isinstance(values, (list, tuple)) else [values]


def _default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _start_autocast(device: str) -> None:
    # The cache is emptied on leaving an autocast block, so here it would keep outdated weights.
    torch.set_autocast_cache_enabled(False)
    torch.set_autocast_dtype(device, torch.float16)
    torch.set_autocast_enabled(device, True)
    _state.autocast_devices.add(device)


def _skip_after_overflow(optimizer: Optimizer, *_arguments: object) -> None:
    if _state.overflowed.get(optimizer):
        _state.overflowed[optimizer] = False
        # An optimizer leaves a parameter with no gradient alone, momentum and decay included.
        optimizer.zero_grad(set_to_none=True)


def _casting(
    function: Callable[..., Any], source: torch.dtype, target: torch.dtype
) -> Callable[..., Any]:
    def cast(tensor: Tensor) -> Tensor:
        is_mixed = tensor.device.type in _state.autocast_devices
        return tensor.to(target) if is_mixed and tensor.dtype == source else tensor

    @functools.wraps(function)
    def with_casts(*arguments: Any, **options: Any) -> Any:
        if not any(map(torch.is_autocast_enabled, _state.autocast_devices)):
            return function(*arguments, **options)
        arguments, options = tree_map_only(Tensor, cast, (arguments, options))
        # Otherwise autocast would lower a float function's products again.
        with disable_casts() if target == torch.float32 else contextlib.nullcontext():
            return function(*arguments, **options)

    return with_casts
