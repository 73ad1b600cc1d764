"""Serves one of our modules under another's name."""

from __future__ import annotations

import importlib
import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def serve(name: str, interface: str) -> None:
    """Makes `import name` give the `__all__` of the module `interface`, dunder names included."""
    # First, so that a binary left from an old build is never loaded.
    sys.meta_path.insert(0, _Importer(name, interface))
    if sys.modules.pop(name, None) is not None:
        importlib.import_module(name)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, name: str, interface: str) -> None:
        self._name = name
        self._interface = interface

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin="detection_ops") if name == self._name else None

    def exec_module(self, module: ModuleType) -> None:
        interface = importlib.import_module(self._interface)
        vars(module).update({name: getattr(interface, name) for name in interface.__all__})
