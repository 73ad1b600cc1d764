"""Lets an op on boxes take and return NumPy arrays. NumPy is optional."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from detection_ops._runtime.nested import map_tensors

if TYPE_CHECKING:
    from numpy import ndarray as ndarray
else:
    try:
        from numpy import ndarray
    except ImportError:
        ndarray = type("ndarray", (), {})

Array = TypeVar("Array", Tensor, ndarray)


def on_arrays(op: Callable[..., Any], arrays: dict[str, Any], **settings: Any) -> Any:
    """Calls `op` with tensors for `arrays`, whose first is an array, and returns arrays."""
    if torch.compiler.is_compiling():  # it would pass arrays off as tensors, and the reverse
        return torch.compiler.disable(on_arrays)(op, arrays, **settings)
    tensors = {}
    for name, array in arrays.items():
        if not isinstance(array, ndarray):
            raise TypeError(
                f"{op.__name__}: as {next(iter(arrays))} is a NumPy array, {name} must be one too, "
                f"got {type(array).__name__}"
            )
        tensors[name] = _tensor(op.__name__, name, array)
    return map_tensors(Tensor.numpy, op(**tensors, **settings))


def _tensor(op: str, name: str, array: ndarray) -> Tensor:
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind not in "biuf" or size > 8:
        raise ValueError(
            f"{op}: {name} must be of a floating-point or integer dtype of up to 64 bits, "
            f"got {array.dtype}"
        )
    # A copy, as a tensor cannot view an array that is reversed, read-only or byte-swapped.
    return torch.from_numpy(array.astype(f"={kind}{size}", order="C", subok=False))
