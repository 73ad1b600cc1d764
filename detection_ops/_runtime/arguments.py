"""Python types to op arguments. Shapes, dtypes, devices and ranges are checked in C++."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

Size = int | Sequence[int]
if TYPE_CHECKING:
    Boxes = Tensor | Sequence[Tensor]
    NamedMaps = Mapping[str, Tensor]
    ImageShapes = Sequence[tuple[int, int]]
else:  # TorchScript reads the annotations of `forward`, and has no abstract containers.
    Boxes = Tensor | list[Tensor]
    NamedMaps = dict[str, Tensor]
    ImageShapes = list[tuple[int, int]]


def wrong_type(op: str, name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{op}: {name} must be {expected}, got {type(value).__name__}")


def tensor(op: str, name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise wrong_type(op, name, "a tensor", value)
    return value


def tensors(op: str, name: str, values: Any) -> list[Tensor]:
    if not isinstance(values, (list, tuple)):
        raise wrong_type(op, name, "a list of tensors", values)
    for index, value in enumerate(values):
        if not isinstance(value, Tensor):
            raise wrong_type(op, f"{name}[{index}]", "a tensor", value)
    return list(values)


def integer(op: str, name: str, value: Any) -> Any:
    """An int, or the symbol that stands for one while tracing."""
    if not isinstance(value, int):
        if isinstance(value, torch.SymInt):
            return value
        try:
            value = operator.index(value)
        except TypeError:
            raise wrong_type(op, name, "an integer", value) from None
    # Dynamo passes symbols off as ints, and a comparison would constrain them.
    if not torch.compiler.is_compiling() and not -(2**63) <= value < 2**63:
        raise ValueError(f"{op}: {name} must fit in 64 bits, got {value}")
    return value


def optional_integer(op: str, name: str, value: Any) -> Any:
    return None if value is None else integer(op, name, value)


def choice(op: str, name: str, value: Any, choices: tuple[str, ...]) -> int:
    """The place of `value` in `choices`. Ops take numbers, as strings leak before PyTorch 2.14."""
    if isinstance(value, str) and value in choices:
        return choices.index(value)
    expected = "one of " + ", ".join(f"'{option}'" for option in choices)
    if isinstance(value, str):
        raise ValueError(f"{op}: {name} must be {expected}, got '{value}'")
    raise wrong_type(op, name, expected, value)


def real(op: str, name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    if not isinstance(value, (str, bytes)):
        try:
            return float(value)
        except OverflowError:
            raise ValueError(f"{op}: {name} must fit in a float64, got {value}") from None
        except (TypeError, ValueError, RuntimeError):
            pass
    raise wrong_type(op, name, "a number", value)


def flag(op: str, name: str, value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if (not isinstance(value, int) and getattr(value, "ndim", 0) != 0) or value not in (0, 1):
        raise wrong_type(op, name, "True or False", value)
    return bool(value)


def boxes(op: str, value: Any, fields: int = 4) -> tuple[list[Tensor], bool]:
    """The ops' `boxes` and `per_image`. Lists go in as they are, which saves several launches."""
    if isinstance(value, Tensor):
        return [value], False
    if not isinstance(value, (list, tuple)):
        expected = f"a [K, {fields + 1}] tensor or a list of [L, {fields}] tensors"
        raise wrong_type(op, "boxes", expected, value)
    return tensors(op, "boxes", value), True


def output_size(op: str, value: Any, name: str = "output_size") -> tuple[int, int]:
    # An int first, as PyTorch 2.11 cannot compile `getattr` of a symbolic one.
    if isinstance(value, int) or not (
        isinstance(value, (list, tuple, range, Iterator)) or getattr(value, "ndim", 0) == 1
    ):
        side = integer(op, name, value)
        return side, side
    if not isinstance(value, (list, tuple)):
        value = tuple(value)
    if len(value) != 2:
        raise ValueError(f"{op}: {name} must be an int or (height, width), got {value}")
    return integer(op, name, value[0]), integer(op, name, value[1])


def is_channels_last(maps: Tensor) -> bool:
    """Whether channels vary fastest in memory. A slice of a channels-last tensor counts."""
    if maps.layout != torch.strided or maps.dim() != 4:
        return False
    _, channel, row, column = maps.stride()
    if channel >= row and channel >= column:  # without a size, of which torch.jit.trace would warn
        return False
    _, channels, _, width = maps.shape
    return bool(channels != 1 and 0 < channel < (column if width > 1 else row))


def same_device(op: str, first: Tensor, *others: Tensor | None) -> None:
    """For fake kernels. One meta tensor among real ones is sent there, not to a twin."""
    for other in others:
        if other is not None and other.device != first.device:
            raise ValueError(
                f"{op}: every tensor must be on the same device as the first, {first.device}, "
                f"got {other.device}"
            )


def float32(op: str, name: str, value: float) -> float:
    """Rounds to 24 significant bits by Veltkamp's splitting, which torch.compile can trace."""
    value = real(op, name, value)
    if not abs(value) < torch.finfo(torch.float32).max:
        return value
    split = value * (2**29 + 1)
    return split - (split - value)


def without_scores(op: str, dets: Tensor) -> Tensor:
    """`dets` without the column of scores that some callers leave on it."""
    if tensor(op, "dets", dets).dim() == 2 and dets.shape[1] == 5:
        return dets[:, :4]
    return dets
