"""Shims that several frameworks need, and the means to write one.

Each supplies something only where it is missing, and yields the names of what it supplied.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from detection_ops.legacy._importer import serve


def jit_script() -> Iterator[str]:
    return add_attributes(torch.jit, script=_unscripted)


def _unscripted(function: Any) -> Any:
    """Frameworks script functions only for speed, so they can run as they are."""
    return function


def numpy_aliases() -> Iterator[str]:
    if imports("numpy"):
        aliases = {kind.__name__: kind for kind in (bool, complex, float, int, object, str)}
        numpy = sys.modules["numpy"]
        yield from add_attributes(numpy, **aliases, row_stack=numpy.vstack)


def pkg_resources() -> Iterator[str]:
    if not exists("pkg_resources"):
        # By an importer, as mmengine reloads it.
        serve("pkg_resources", "detection_ops.legacy._pkg_resources")
        yield "pkg_resources"


def local_rank() -> Iterator[str]:
    """torchrun sets LOCAL_RANK and passes no `--local_rank`, which leaves every rank on GPU 0.

    torch.distributed.launch sets it too, and passes a `--local-rank` that old scripts do not know.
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


def numpy_in_checkpoints() -> Iterator[str]:
    """Lets `torch.load` read arrays and scalars of numbers, saved under NumPy 1 or 2."""
    import numpy

    makers = numpy.empty(0).__reduce__()[0], numpy.float64().__reduce__()[0]
    names: dict[str, Any] = {
        f"numpy.{core}.multiarray.{maker.__name__}": maker  # type: ignore[union-attr]
        for maker in makers
        for core in ("core", "_core")
    }
    dtypes = (type(numpy.dtype(code)) for code in "?bBhHiIlLqQefd")
    names |= {f"{kind.__module__}.{kind.__qualname__}": kind for kind in dtypes}
    names |= {"numpy.ndarray": numpy.ndarray, "numpy.dtype": numpy.dtype}
    return allow_in_checkpoints("NumPy's numbers", names)


def allow_in_checkpoints(description: str, names: dict[str, Callable[..., Any]]) -> Iterator[str]:
    """Adds to what `torch.load` takes under `weights_only`, by the names that pickles store."""
    allowed = {
        entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"
        for entry in torch.serialization.get_safe_globals()
    }
    if missing := [name for name in names if name not in allowed]:
        torch.serialization.add_safe_globals([(names[name], name) for name in missing])
        yield f"{description} in torch.load"


def exists(name: str) -> bool:
    """Whether there is such a top-level module, without importing it."""
    return name in sys.modules or importlib.util.find_spec(name) is not None


def imports(name: str) -> bool:
    try:
        importlib.import_module(name)
    except Exception:  # An outdated apex, or PyPI's unrelated one, can fail in any way.
        return False
    return True


def add_module(name: str, **attributes: object) -> None:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(attributes)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def add_attributes(module: ModuleType, **attributes: object) -> Iterator[str]:
    for name, value in attributes.items():
        # Not `hasattr`, at which NumPy warns.
        if name not in vars(module):
            setattr(module, name, value)
            yield f"{module.__name__}.{name}"
