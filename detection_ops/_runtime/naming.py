"""The module that defines a function or a class, and the one that pickles and torch.fx store."""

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


def home_of(function: object) -> str:
    """The module that defined it. A wrapper can copy `__module__`, but not the globals."""
    return str(getattr(function, "__globals__", {}).get("__name__"))
