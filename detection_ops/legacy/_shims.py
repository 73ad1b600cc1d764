"""What the forks expect of their environment. Each is supplied only where it is missing."""

from __future__ import annotations

import argparse
import collections.abc
import functools
import importlib
import importlib.util
import math
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch.hub

from detection_ops.legacy import _amp


def supply_missing() -> list[str]:
    """Returns the names of what it supplied."""
    # apex comes after the names that a real one would need in order to import.
    shims = (_torch_six, _torch_functions, _numpy_aliases, _apex, _cityscapes, _local_rank)
    return [name for shim in shims for name in shim()]


def _torch_six() -> Iterator[str]:
    if not _imports("torch._six"):
        _add_module(
            "torch._six",
            PY2=False,
            PY3=True,
            PY37=True,
            container_abcs=collections.abc,
            inf=math.inf,
            int_classes=int,
            nan=math.nan,
            string_classes=(str, bytes),
        )
        yield "torch._six"


def _torch_functions() -> Iterator[str]:
    yield from _add_attributes(torch.hub, _download_url_to_file=torch.hub.download_url_to_file)
    yield from _add_attributes(torch.jit, script=_unscripted)


def _unscripted(function: Any) -> Any:
    """Forks script functions only for speed, so they can run as they are."""
    return function


def _numpy_aliases() -> Iterator[str]:
    if _imports("numpy"):
        aliases = {kind.__name__: kind for kind in (bool, complex, float, int, object, str)}
        numpy = sys.modules["numpy"]
        yield from _add_attributes(numpy, **aliases, row_stack=numpy.vstack)


def _apex() -> Iterator[str]:
    if not _imports("apex.amp"):
        # An apex that has lost only `amp` keeps the rest.
        if not _imports("apex"):
            _add_module("apex")
        _add_module("apex.amp", **{name: getattr(_amp, name) for name in _amp.__all__})
        yield "apex.amp"


def _cityscapes() -> Iterator[str]:
    """The original imports these helpers whichever data set it is given."""
    if "cityscapesscripts" not in sys.modules and not importlib.util.find_spec("cityscapesscripts"):
        _add_module("cityscapesscripts")
        _add_module("cityscapesscripts.helpers")
        _add_module("cityscapesscripts.helpers.csHelpers", __getattr__=_cityscapes_helper)
        yield "a placeholder for cityscapesscripts"


def _cityscapes_helper(name: str) -> _MissingHelper:
    if name.startswith("_"):
        raise AttributeError(name)
    return _MissingHelper()


class _MissingHelper:
    """Can be imported, and nothing more."""

    def _refuse(self, *_arguments: object, **_options: object) -> NoReturn:
        raise ModuleNotFoundError(
            "Cityscapes needs its own package: pip install cityscapesscripts",
            name="cityscapesscripts",
        )

    __call__ = __getitem__ = __iter__ = __len__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        # Tools that search every module probe for private names, and expect the usual error.
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def _local_rank() -> Iterator[str]:
    """torchrun sets LOCAL_RANK and passes no `--local_rank`, which leaves every rank on GPU 0.

    torch.distributed.launch sets it too, and passes a `--local-rank` that forks do not know.
    """
    container = argparse._ActionsContainer  # the base of parsers and of their groups
    add_argument = container.add_argument
    if "LOCAL_RANK" not in os.environ or hasattr(add_argument, "_supplies_local_rank"):
        return
    rank = os.environ["LOCAL_RANK"]

    @functools.wraps(add_argument)
    def with_rank(parser: Any, *names: str, **options: Any) -> argparse.Action:
        if "--local_rank" in names:
            # argparse converts a string default as it would the argument.
            options.update(default=rank, required=False)
            if (passed := f"--local-rank={rank}") in sys.argv:
                sys.argv[sys.argv.index(passed)] = f"--local_rank={rank}"
        return add_argument(parser, *names, **options)

    vars(with_rank)["_supplies_local_rank"] = True
    container.add_argument = with_rank  # type: ignore[method-assign, assignment]
    yield f"--local_rank={rank}"


def _imports(name: str) -> bool:
    try:
        importlib.import_module(name)
    except Exception:  # An outdated apex, or PyPI's unrelated one, can fail in any way.
        return False
    return True


def _add_module(name: str, **attributes: object) -> None:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(attributes)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _add_attributes(module: ModuleType, **attributes: object) -> Iterator[str]:
    for name, value in attributes.items():
        # Not `hasattr`, at which NumPy warns.
        if name not in vars(module):
            setattr(module, name, value)
            yield f"{module.__name__}.{name}"
