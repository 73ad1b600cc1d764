"""Mistakes in a user's files or options."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(Exception):
    """A mistake in a user's file or options. The message is one line: where, then what."""


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def validate(data: Any, kind: type[T], file: Path, key: str = "") -> T:
    """Return `data`, which is under `key` in `file`, as a `kind`. Or raise `InputError`."""
    import msgspec

    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at ")
        key += inner.rpartition("$")[2].rstrip("`")
        raise InputError(": ".join(filter(None, [str(file), key.lstrip("."), problem]))) from None
