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
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from detection_ops._runtime.torch_private import map_tensors
from detection_ops.legacy._autocast import LastingAutocast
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
    autocast: LastingAutocast = field(default_factory=LastingAutocast)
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

    _state.loss_scales = []
    if enabled and loss_scale is not None:
        if loss_scale != "dynamic":
            min_loss_scale = max_loss_scale = float(loss_scale)
        _state.loss_scales = [LossScale(min_loss_scale, max_loss_scale) for _ in range(num_losses)]
        for optimizer in _listed(optimizers):
            if optimizer not in _state.overflowed:
                _guard_step(optimizer)
            _state.overflowed[optimizer] = False
    if mixed:
        parameters = (p for model in _listed(models) for p in model.parameters())
        _state.autocast.start(parameter.device.type for parameter in parameters)
    elif _state.autocast.devices:
        # Left on, it would run without the loss scaling that it needs.
        _logger.warning("amp.initialize: mixed precision is now off, for earlier models too")
        _state.autocast.stop()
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
        _state.autocast.start([])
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

    If any overflowed, the optimizers skip their next step. Either delay leaves that check, and
    any change of scale, to a later call: ranks that accumulate apart must keep the same scale.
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
        if delay_unscale or delay_overflow_check:
            scale.remove_unchecked(optimizers)
            return
        overflowed = scale.remove(optimizers)
    if overflowed:
        _logger.warning("Gradient overflow: skipping a step. The loss scale is %g", scale.value)
        _state.overflowed.update(dict.fromkeys(optimizers, True))


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    with _state.autocast.paused():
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


def _guard_step(optimizer: Optimizer) -> None:
    """Makes `step` run in full precision, and change nothing after an overflow."""
    step = optimizer.step

    @functools.wraps(step)
    def guarded(self: Optimizer, *arguments: Any, **options: Any) -> Any:
        if _state.loss_scales and any(map(callable, [*arguments, options.get("closure")])):
            raise NotImplementedError(
                "detection_ops' apex.amp does not support a closure in optimizer.step, "
                "whose overflow would reach the weights. Call backward before step"
            )
        if _state.overflowed.get(self):
            _state.overflowed[self] = False
            # An optimizer leaves a parameter with no gradient alone, momentum and decay included.
            self.zero_grad(set_to_none=True)
        with disable_casts():
            return step(*arguments, **options)

    # A method, because learning-rate schedulers unbind it.
    optimizer.step = MethodType(guarded, optimizer)  # type: ignore[method-assign]


def _casting(
    function: Callable[..., Any], source: torch.dtype, target: torch.dtype
) -> Callable[..., Any]:
    def cast(tensor: Tensor) -> Tensor:
        is_mixed = tensor.device.type in _state.autocast.devices
        return tensor.to(target) if is_mixed and tensor.dtype == source else tensor

    @functools.wraps(function)
    def with_casts(*arguments: Any, **options: Any) -> Any:
        if not _state.autocast.renew():
            return function(*arguments, **options)
        arguments, options = map_tensors(cast, (arguments, options))
        # Otherwise autocast would lower a float function's products again.
        with disable_casts() if target == torch.float32 else contextlib.nullcontext():
            return function(*arguments, **options)

    return with_casts
