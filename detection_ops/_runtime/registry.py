"""How an op's file declares its schemas to the package, which holds `_C` to them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from detection_ops._runtime.extension import _C
from detection_ops._runtime.loader import BUILD
from detection_ops._runtime.refusals import refuse_backend, refuse_cuda
from detection_ops._runtime.torch_private import ONNX, takes_fewer_than

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

# Holds the Python side's registrations, which last as long as it does.
library = torch.library.Library("detection_ops", "FRAGMENT")

# The user has asked PyTorch to run such ops on the CPU, which a kernel of ours would prevent.
_MPS_FALLBACK = os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK") == "1"

# The ops declared so far, and how many arguments each takes.
declared: dict[str, int] = {}


def registered(name: str) -> Any:
    """The op's overload in `torch.ops.detection_ops`."""
    if not hasattr(torch.ops.detection_ops, name):
        raise _outdated(name)
    return getattr(torch.ops.detection_ops, name).default


def declare(name: str, signature: Callable[..., Any]) -> None:
    """Requires an op of `_C`. `signature` has one parameter for each argument of its schema."""
    declared[name] = len(inspect.signature(signature).parameters)
    # A schema only ever gains arguments.
    if takes_fewer_than(registered(name), declared[name]):
        raise _outdated(name)
    if not _C.has_cuda:
        library.impl(name, refuse_cuda, "CUDA")


def fake_kernel(name: str) -> Callable[[_Kernel], _Kernel]:
    """Declares an op by its fake kernel, which names every argument of the schema."""

    def register(kernel: _Kernel) -> _Kernel:
        declare(name, kernel)
        fake = kernel if ONNX.works else _refusing_onnx(kernel)
        torch.library.register_fake(registered(name), fake, lib=library)
        if not _MPS_FALLBACK:
            refusal = partial(refuse_backend, name, list(inspect.signature(kernel).parameters))
            library.impl(name, refusal, "CompositeExplicitAutograd")  # every other backend
        return kernel

    return register


def _refusing_onnx(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Says why there is no translation, where the exporter would only name the op."""

    def fake(*arguments: Any) -> Any:
        if torch.onnx.is_in_onnx_export():
            raise ONNX.error()
        return kernel(*arguments)

    return fake


def _outdated(name: str) -> ImportError:
    return ImportError(
        "detection_ops._C was built from older sources: rebuild. "
        f"It lacks the current {name}, so {BUILD}"
    )
