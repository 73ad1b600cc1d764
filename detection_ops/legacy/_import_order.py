"""For shims that depend on when a framework's own module is imported."""

from __future__ import annotations

import importlib.abc
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from detection_ops.legacy._profile import Shim

_Patch = Callable[[ModuleType], None]


def not_yet_imported(name: str) -> Shim:
    """For a module that catches a failed import of the extension, and never tries again."""

    def require() -> Iterable[str]:
        if name in sys.modules:
            raise RuntimeError(
                f"install: {name} has been imported already, and will not look for its extension "
                "again. Restart Python, and call install first"
            )
        return ()

    return require


def after_import(name: str, patch: _Patch) -> None:
    """Calls `patch` on the module `name` once its source has run, before anything can use it."""
    sys.meta_path.insert(0, _Finder(name, patch))


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, patch: _Patch) -> None:
        self._name = name
        self._patch = patch

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == self._name else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(spec.loader, self._patch)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, original: SourceFileLoader, patch: _Patch) -> None:
        super().__init__(original.name, original.path)
        self._patch = patch

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._patch(module)
