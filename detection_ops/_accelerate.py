"""Switches a model of torchvision or transformers to our ops, and back. Neither is needed."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TypeVar

from torch import nn

from detection_ops import _transformers
from detection_ops._runtime.naming import public

Model = TypeVar("Model", bound=nn.Module)

_log = logging.getLogger("detection_ops")


@public
def accelerate(model: Model) -> Model:
    """Switches a detector to our ops, in place, for inference and training.

    Each stock part becomes an instance of a faster subclass, and keeps its weights, settings and
    hooks. A subclassed, patched or unrecognised part is left alone, with a logged warning.

    Args:
        model: torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD, a model of
            transformers with deformable attention, such as Deformable DETR, Grounding DINO,
            Mask2Former, RT-DETR or D-FINE, or a module that holds one.

    Returns:
        `model`.
    """
    switched = []
    for library in _libraries("accelerate", model):
        for name, part in _parts(model):
            if reason := library.why_not_stock(part):
                _log.warning("accelerate: left %s alone, as %s", name, reason)
            elif faster := library.faster_class(type(part)):
                part.__class__ = faster
                switched.append(name)
    _log.info("accelerate: switched %s", ", ".join(switched) or "nothing")
    return model


@public
def restore(model: Model) -> Model:
    """Undoes `accelerate` in place, and returns `model`."""
    stock_of: dict[type, type] = {}
    for library in _libraries("restore", model):
        stock_of |= library.STOCK
    switched = []
    for name, part in _parts(model):
        kind = type(part)
        if stock := stock_of.get(kind) or _sharded_stock_class(kind, stock_of):
            part.__class__ = stock
            switched.append(name)
        elif isinstance(part, tuple(stock_of)):
            _log.warning("restore: left %s accelerated, as it is now a %s", name, kind.__name__)
    _log.info("restore: switched back %s", ", ".join(switched) or "nothing")
    return model


def _sharded_stock_class(kind: type, stock_of: dict[type, type]) -> type | None:
    """`fully_shard` gives a module a class of two bases: FSDPModule, and the one that it had."""
    mixin = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    if kind.__bases__[:-1] != (mixin,) or kind.__bases__[-1] not in stock_of:
        return None
    stock = stock_of[kind.__bases__[-1]]
    return type(f"FSDP{stock.__name__}", (kind.__bases__[0], stock), dict(vars(kind)))


def is_detector(module: object) -> bool:
    """Whether it is one of torchvision's. Only then is torchvision imported."""
    homes = (kind.__module__ for kind in type(module).__mro__)
    if not any(home.startswith("torchvision.models.detection.") for home in homes):
        return False
    from detection_ops import _models

    return isinstance(module, _models.DETECTORS)


def _libraries(op: str, model: object) -> list[ModuleType]:
    """Our packages for the model's parts. Each has `STOCK`, `faster_class` and `why_not_stock`."""
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    libraries: list[ModuleType] = []
    if any(map(is_detector, modules)):
        from detection_ops import _models

        libraries.append(_models)
    if any(map(_transformers.is_attention, modules)):
        libraries.append(_transformers)
    if not libraries:
        raise TypeError(
            f"{op}: model must be or hold a transformers model with deformable attention, or a "
            "torchvision Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD, "
            f"got {type(model).__name__}"
        )
    return libraries


def _parts(model: nn.Module) -> Iterator[tuple[str, object]]:
    """The modules, and the helpers of theirs that are not modules."""
    for name, module in model.named_modules(prefix="model"):
        yield name, module
        for helper in ("box_coder", "proposal_matcher"):
            if helper in vars(module):
                yield f"{name}.{helper}", vars(module)[helper]
