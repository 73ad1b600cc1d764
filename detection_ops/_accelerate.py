"""Switches a torchvision detector to our ops, and back. torchvision is imported only when asked."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TypeVar

from torch import nn

from detection_ops._runtime.naming import public

Model = TypeVar("Model", bound=nn.Module)

_log = logging.getLogger("detection_ops")


@public
def accelerate(model: Model) -> Model:
    """Switches a torchvision detector to our ops, in place, for inference and training.

    Each stock part becomes an instance of a faster subclass, and keeps its weights, settings and
    hooks. A part that the user has subclassed or patched is left alone, with a logged warning.

    Args:
        model: a Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD, or a module that holds one.

    Returns:
        `model`.
    """
    _check("accelerate", model)
    from detection_ops._models import FASTER, why_not_stock

    switched = []
    for name, part in _parts(model):
        if reason := why_not_stock(part):
            _log.warning("accelerate: left %s alone, as %s", name, reason)
        elif type(part) in FASTER:
            part.__class__ = FASTER[type(part)]
            switched.append(name)
    _log.info("accelerate: switched %s", ", ".join(switched) or "nothing")
    return model


@public
def restore(model: Model) -> Model:
    """Undoes `accelerate` in place, and returns `model`."""
    _check("restore", model)
    from detection_ops._models import STOCK

    switched = []
    for name, part in _parts(model):
        kind = type(part)
        if stock := STOCK.get(kind) or _sharded_stock_class(kind, STOCK):
            part.__class__ = stock
            switched.append(name)
        elif isinstance(part, tuple(STOCK)):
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


def _check(op: str, model: object) -> None:
    if find_spec("torchvision") is None:
        raise ImportError(f"{op} works on torchvision's models: pip install torchvision")
    from detection_ops._models import DETECTORS

    modules = model.modules() if isinstance(model, nn.Module) else ()
    if not any(isinstance(module, DETECTORS) for module in modules):
        raise TypeError(
            f"{op}: model must be or hold a torchvision Faster, Mask or Keypoint R-CNN, RetinaNet, "
            f"FCOS or SSD, got {type(model).__name__}"
        )


def _parts(model: nn.Module) -> Iterator[tuple[str, object]]:
    """The modules, and the helpers of theirs that are not modules."""
    for name, module in model.named_modules(prefix="model"):
        yield name, module
        for helper in ("box_coder", "proposal_matcher"):
            if helper in vars(module):
                yield f"{name}.{helper}", vars(module)[helper]
