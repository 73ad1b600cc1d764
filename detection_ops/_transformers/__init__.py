"""Faster subclasses of the deformable attention and frozen batch norms of transformers' models.

Every model's file defines classes of its own, and importing them all would take seconds. So they
are known by name, each subclass is made when it is first needed, and transformers is never
imported here. Pickles name `new_accelerated` in this module, so it must always have it.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from torch import nn

from detection_ops._runtime.naming import home_of
from detection_ops._transformers.attention import (
    DFineAttention,
    Mask2FormerAttention,
    RTDetrV2Attention,
    Sampling,
)
from detection_ops._transformers.batch_norm import FrozenBatchNorm
from detection_ops._transformers.replacement import Replacement

# By the model's name in transformers, and the stock class's.
_REPLACEMENTS: dict[tuple[str, str], type[Replacement]] = {
    ("d_fine", "DFineMultiscaleDeformableAttention"): DFineAttention,
    ("deimv2", "Deimv2MultiscaleDeformableAttention"): DFineAttention,
    (
        "mask2former",
        "Mask2FormerPixelDecoderEncoderMultiscaleDeformableAttention",
    ): Mask2FormerAttention,
    ("rt_detr_v2", "RTDetrV2MultiscaleDeformableAttention"): RTDetrV2Attention,
} | {
    (model, "MultiScaleDeformableAttention"): Sampling
    for model in (
        "deformable_detr",
        "grounding_dino",
        "lw_detr",
        "mm_grounding_dino",
        "omdet_turbo",
        "pp_doclayout_v2",
        "pp_doclayout_v3",
        "pp_doclayout_v4",
        "rf_detr",
        "rt_detr",
    )
}
_MODELS = {model for model, _ in _REPLACEMENTS}

STOCK: dict[type, type] = {}  # by each subclass made so far


def is_attention(part: object) -> bool:
    """Whether it is any of transformers' deformable attention modules, known to us or not."""
    return any(
        _model_of(kind) and kind.__name__.endswith("DeformableAttention")
        for kind in type(part).__mro__
    )


def faster_class(stock: type) -> type | None:
    replacement: type | None = _replacement(stock)
    return replacement and _subclass(replacement, stock)


@functools.cache
def _subclass(replacement: type, stock: type) -> type:
    names = {"__module__": __name__, "__reduce_ex__": _reduce}
    faster = type(f"Accelerated{stock.__name__}", (replacement, stock), names)
    STOCK[faster] = stock
    return faster


def new_accelerated(stock: type) -> object:
    """An empty instance of the subclass, for `pickle` and `copy` to fill."""
    return object.__new__(faster_class(stock) or stock)


def _reduce(module: nn.Module, protocol: int) -> Any:
    """Names the stock class, as the subclass does not exist yet in the process that loads it."""
    if type(module) not in STOCK:
        return object.__reduce_ex__(module, protocol)
    return new_accelerated, (STOCK[type(module)],), module.__getstate__()


def why_not_stock(part: Any) -> str | None:
    """What keeps a module of a kind that we replace from being switched, if anything."""
    kind = type(part)
    replacement = _replacement(kind)
    if replacement is None:
        if isinstance(part, Replacement) or not is_attention(part):
            return None
        if any(map(is_attention, part.children())):
            return None  # it leaves the sampling to that one
        what = "supported" if _model_of(kind) else "one of transformers' classes"
        return f"{kind.__name__} is not {what}"

    forward = kind.forward
    if "forward" in vars(part) or home_of(forward) != kind.__module__:
        return f"{kind.__name__}.forward has been replaced"
    # Its own attributes, parameters, buffers and submodules, but not its methods.
    read = {
        name
        for name in forward.__code__.co_names
        if name in vars(part) or (hasattr(part, name) and not hasattr(kind, name))
    }
    function = replacement.stock_function
    if (
        _parameters(forward) != _parameters(replacement.forward)
        or read != set(replacement.stock_attributes.split())
        or not set(replacement.stock_constants) <= set(forward.__code__.co_consts)
        or function not in (None, *forward.__code__.co_names)
    ):
        return f"{kind.__name__}.forward is different in this version of transformers"
    if function and home_of(forward.__globals__[function]) != kind.__module__:
        return f"{kind.__module__}.{function} has been replaced"
    core = "ms_deformable_attn_core"
    if core in read and home_of(getattr(part, core)) != kind.__module__:
        return f"its {core} has been replaced"
    for setting in read & {"method", "decoder_method"}:
        if (method := getattr(part, setting)) != "default":
            return f"its {setting} is {method!r}"
    return None


def _model_of(kind: type) -> str | None:
    match = re.fullmatch(r"transformers\.models\.(\w+)\.modeling_\w+", kind.__module__)
    return match[1] if match else None


def _replacement(kind: type) -> type[Replacement] | None:
    model = _model_of(kind) or ""
    if model in _MODELS and kind.__name__.endswith("FrozenBatchNorm2d"):
        return FrozenBatchNorm
    return _REPLACEMENTS.get((model, kind.__name__))


def _parameters(function: Callable[..., object]) -> list[tuple[str, object, object]]:
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
