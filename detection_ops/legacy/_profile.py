"""What `install` needs to know of a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

# Supplies something where it is missing, and yields the names of what it supplied.
Shim = Callable[[], Iterable[str]]


class Profile(NamedTuple):
    """Making one has no effect on the process.

    Attributes:
        extension: the compiled module that we stand in for. Its package, if any, must be found.
        interface: our module whose `__all__` it offers, imported when the framework imports it.
        shims: what else the framework needs, in order.
        remedy: how to get the package, where that is not to put a checkout on the path.
    """

    extension: str
    interface: str
    shims: tuple[Shim, ...] = ()
    remedy: str | None = None

    @property
    def package(self) -> str:
        return self.extension.rpartition(".")[0]
