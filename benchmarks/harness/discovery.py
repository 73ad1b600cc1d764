"""Find the op families' descriptors, so that a new family needs no edit here."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

import benchmarks
from benchmarks.harness.workload import Workload


def descriptors() -> dict[str, type[Workload]]:
    """Return each `Workload` that sets a `section`, by that section."""
    found: dict[str, type[Workload]] = {}
    for module in _modules(benchmarks):
        for kind in vars(module).values():
            is_workload = type(kind) is type(Workload) and issubclass(kind, Workload)
            if is_workload and "section" in vars(kind):
                first = found.setdefault(kind.section, kind)
                if first is not kind:
                    raise TypeError(f"{first} and {kind} both describe '{kind.section}'")
    return found


def _modules(package: ModuleType) -> Iterator[ModuleType]:
    for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if entry.name != __package__:
            module = importlib.import_module(entry.name)
            yield module
            if entry.ispkg:
                yield from _modules(module)
