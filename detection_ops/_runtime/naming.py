"""The module names that pickles and torch.fx graphs store for functions and classes."""

from collections.abc import Callable
from typing import TypeVar

_Named = TypeVar("_Named", bound=Callable[..., object])


def stored_as(module: str) -> Callable[[_Named], _Named]:
    """Has pickles name `module`, which must always offer the object, and not the defining file."""

    def rename(named: _Named) -> _Named:
        named.__module__ = module
        return named

    return rename


def public(named: _Named) -> _Named:
    """For everything that `detection_ops` exports."""
    return stored_as("detection_ops")(named)
