"""Every private PyTorch name that the package uses. No other module may use one.

They are grouped by feature. Where the probe rejects a feature, public API replaces it, or it
fails alone.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from detection_ops._runtime import nested
from detection_ops._runtime.probe import Feature

_Function = TypeVar("_Function", bound=torch.autograd.Function)


def _empty(requires_grad: bool = False) -> Tensor:
    return torch.empty(0, dtype=torch.float32, device="cpu", requires_grad=requires_grad)


def _is_dispatch_key(key: str) -> bool:
    try:
        torch.library.Library("detection_ops", "IMPL", key)
    except (RuntimeError, ValueError):
        return False
    return True


# The fast path: eager calls that bypass `torch.ops` and the Python kernel for autograd.

FAST_PATH = Feature("eager calls take some microseconds longer")
any_requires_grad = FAST_PATH.find("torch._C:_any_requires_grad")
are_transforms_active = FAST_PATH.find("torch._C:_are_functorch_transforms_active")
below_autograd = FAST_PATH.find("torch._C:_AutoDispatchBelowAutograd")
call_boxed = FAST_PATH.find("torch._C:_dispatch_call_boxed")
tracing_state = FAST_PATH.find("torch._C:_get_tracing_state")
_forward_level = FAST_PATH.find("torch.autograd.forward_ad:_current_level")
_neg_handle = FAST_PATH.find("torch:ops.aten.neg.default._handle")

_KEYS = (
    "PreDispatch",
    "PythonTLSSnapshot",  # dispatch modes and tensor subclasses
    "Python",  # the same, from inside one's handler
    "FuncTorchDynamicLayerFrontMode",
    "Batched",
    "Tracer",
    "Functionalize",
    "CompositeExplicitAutograd",  # devices with no twin
)
# The dispatch keys at which tracers, modes and transforms intercept an op.
INTERCEPTING_KEYS = tuple(filter(_is_dispatch_key, _KEYS))


@FAST_PATH.probe
def _try_fast_path() -> bool:
    tracked = _empty(requires_grad=True)
    tracing_state()
    with below_autograd():
        negated = call_boxed(_neg_handle, tracked)
    return (
        not negated.requires_grad
        and any_requires_grad(None, tracked)
        and not any_requires_grad(None, negated)
        and isinstance(are_transforms_active(), bool)
        and isinstance(_forward_level, int)
        and INTERCEPTING_KEYS == _KEYS
    )


def handle_of(overload: Any) -> Any:
    """For `call_boxed`."""
    return overload._handle


if FAST_PATH.works:

    def is_tracked(tensors: Sequence[Tensor]) -> bool:
        """Whether autograd follows any, in either mode."""
        if is_grad_enabled() and any_requires_grad(*tensors):
            return True
        return forward_ad._current_level >= 0 and _any_tangent(tensors)

    def may_use_fast_path(*tensors: Tensor | None) -> bool:
        """Whether a call may take a fast-path op. Kept cheap: it runs on every backward call."""
        return not (
            is_dynamo_compiling()
            or forward_ad._current_level >= 0
            or (is_grad_enabled() and any_requires_grad(*tensors))
            or has_torch_function(tensors)
        )

else:

    def is_tracked(tensors: Sequence[Tensor]) -> bool:
        tensors = [tensor for tensor in tensors if tensor is not None]  # the kernel refuses None
        if is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return True
        return _any_tangent(tensors)

    def may_use_fast_path(*tensors: Tensor | None) -> bool:
        return False


def _any_tangent(tensors: Sequence[Tensor | None]) -> bool:
    return any(x is not None and forward_ad.unpack_dual(x).tangent is not None for x in tensors)


_DIRECT_BACKWARD = Feature("backward calls take slightly longer")
_node_class = _DIRECT_BACKWARD.find("torch.autograd:Function._backward_cls")
_DIRECT_BACKWARD.probe(lambda: str(inspect.signature(_node_class.apply)) == "(self, *args)")


def direct_backward(function: type[_Function]) -> type[_Function]:
    """Has autograd call `backward` itself, and not a method that first looks for it."""
    if _DIRECT_BACKWARD.works:
        function._backward_cls.apply = function.backward
    return function


# Derivatives under torch.func, which are taken one transform at a time.

TORCH_FUNC = Feature("torch.func cannot differentiate the ops (torch.autograd and vmap work)")
TORCH_FUNC.why_missing = FAST_PATH.why_missing  # it too must dispatch below autograd
SingleLevelFunction = TORCH_FUNC.find("torch.autograd.function:_SingleLevelFunction")
single_level = TORCH_FUNC.find("torch._functorch.utils:enable_single_level_autograd_function")
is_forward_grad_enabled = TORCH_FUNC.find("torch._C:_is_fwd_grad_enabled")
set_forward_grad_enabled = TORCH_FUNC.find("torch.autograd.forward_ad:_set_fwd_grad_enabled")


@TORCH_FUNC.probe
def _try_torch_func() -> bool:
    with single_level(), set_forward_grad_enabled(False):
        return not is_forward_grad_enabled() and callable(SingleLevelFunction.apply)


# Exporting.

ONNX = Feature("torch.onnx.export cannot translate the ops")
FunctionalTensorMode = ONNX.find("torch._subclasses.functional_tensor:FunctionalTensorMode")
ONNX.probe(lambda: inspect.signature(FunctionalTensorMode.__torch_dispatch__).bind(*range(5)))

_NAMED_TUPLES = Feature("torch.export.save refuses a program that returns Detections or Merged")
_register_namedtuple = _NAMED_TUPLES.find("torch.utils._pytree:_register_namedtuple")
_NAMED_TUPLES.probe(lambda: inspect.signature(_register_namedtuple).bind(0, serialized_type_name=0))


def register_named_tuple(kind: type) -> None:
    """Lets exported programs store it, under the name that pickles use."""
    if _NAMED_TUPLES.works:
        _register_namedtuple(kind, serialized_type_name=f"{kind.__module__}.{kind.__name__}")


_SCHEMAS = Feature("a build whose ops lack new arguments is noticed only when they are called")
_neg_schema = _SCHEMAS.find("torch:ops.aten.neg.default._schema")
_SCHEMAS.probe(lambda: len(_neg_schema.arguments) == 1)


def takes_fewer_than(overload: Any, arguments: int) -> bool:
    return _SCHEMAS.works and len(overload._schema.arguments) < arguments


# For `accelerate`.

_HOOKS = Feature("an accelerated RPN decodes its proposals step by step")
_HOOKS.find("torch.nn.modules.module:_global_forward_hooks")
_HOOKS.find("torch.nn.modules.module:_global_forward_pre_hooks")


@_HOOKS.probe
def _try_hooks() -> bool:
    module = nn.Identity()
    module.register_forward_hook(lambda *_: None)
    module.register_forward_pre_hook(lambda *_: None)
    return len(module._forward_hooks) == len(module._forward_pre_hooks) == 1


def has_own_forward_hooks(module: nn.Module) -> bool:
    """False if PyTorch does not say."""
    return _HOOKS.works and bool(module._forward_hooks or module._forward_pre_hooks)


def may_have_forward_hooks(module: nn.Module) -> bool:
    if not _HOOKS.works:
        return True
    everywhere = nn.modules.module
    return has_own_forward_hooks(module) or bool(
        everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks
    )


# For `legacy`'s apex.amp.

_FOREACH = Feature("apex.amp scales accumulated gradients one at a time")
_foreach_mul_ = _FOREACH.find("torch:_foreach_mul_")


@_FOREACH.probe
def _try_foreach() -> bool:
    _foreach_mul_([_empty()], 2.0)
    return True


def multiply_all_(tensors: list[Tensor], factor: float) -> None:
    if _FOREACH.works:
        _foreach_mul_(tensors, factor)
    else:
        for tensor in tensors:
            tensor.mul_(factor)


_PYTREE = Feature(
    "apex.amp casts the tensors in lists, tuples and dicts, but in no other container"
)
_tree_map_only = _PYTREE.find("torch.utils._pytree:tree_map_only")
_PYTREE.probe(lambda: _tree_map_only(int, str, {"key": [1, None]}) == {"key": ["1", None]})


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Over every container that PyTorch knows, users' own included."""
    if _PYTREE.works:
        return _tree_map_only(Tensor, function, tree)
    return nested.map_tensors(function, tree)
