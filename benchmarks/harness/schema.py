"""Build dataclasses from parsed YAML or JSON, so that their annotations are the schema."""

from __future__ import annotations

import dataclasses
import math
import reprlib
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, TypeVar

T = TypeVar("T")

_SCALARS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


class InputError(Exception):
    """A mistake in a user's file or options. The message is one line: where, then what."""


class SchemaError(Exception):
    """A wrong value, and the path of keys that leads to it."""

    def __init__(self, problem: str, key: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.key = key

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}" if self.key else self.problem


@dataclasses.dataclass(frozen=True)
class Rule:
    """A constraint on a value, attached to its type with `Annotated`."""

    expected: str
    holds: Callable[[Any], bool]


def parse(kind: type[T], value: object, *, ignore_unknown_keys: bool = False) -> T:
    """Return `value` as the dataclass `kind`, or raise `SchemaError`."""
    return _Parser(ignore_unknown_keys).parse(kind, value)


@dataclasses.dataclass(frozen=True)
class _Parser:
    ignore_unknown_keys: bool

    def parse(self, kind: Any, value: object) -> Any:
        origin, args = typing.get_origin(kind), typing.get_args(kind)
        if origin is Annotated:
            base, rule = args
            result = self.parse(base, value)
            if not rule.holds(result):
                raise _unexpected(rule.expected, value)
            return result
        if origin is Literal:
            if value not in args:
                raise _unexpected(" or ".join(map(str, args)), value)
            return value
        if origin in (typing.Union, types.UnionType):
            return self._union(args, value)
        if origin is tuple:
            return self._tuple(args, value)
        if origin is dict:
            return self._dict(args, value)
        if dataclasses.is_dataclass(kind):
            return self._dataclass(kind, value)
        return _scalar(kind, value)

    def _union(self, options: tuple[Any, ...], value: object) -> Any:
        if value is None and types.NoneType in options:
            return None
        # The value's shape picks the option, so that an error is about the one that was meant.
        alike = (option for option in options if _is_tuple(option) == isinstance(value, list))
        return self.parse(next(alike, options[0]), value)

    def _tuple(self, kinds: tuple[Any, ...], value: object) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise _unexpected("a list", value)
        if kinds[-1] is Ellipsis:
            kinds = kinds[:1] * len(value)
        if len(value) != len(kinds):
            raise _unexpected(f"a list of {len(kinds)}", value)
        return tuple(self._child(f"[{i}]", kinds[i], item) for i, item in enumerate(value))

    def _dict(self, kinds: tuple[Any, ...], value: object) -> dict[Any, Any]:
        return {
            self._child(str(key), kinds[0], key): self._child(str(key), kinds[1], item)
            for key, item in _mapping(value).items()
        }

    def _dataclass(self, kind: Any, value: object) -> Any:
        given = _mapping(value)
        hints = typing.get_type_hints(kind, include_extras=True)
        unknown = [key for key in given if key not in hints]
        if unknown and not self.ignore_unknown_keys:
            raise SchemaError(f"unknown key; expected one of {', '.join(hints)}", str(unknown[0]))
        arguments = {}
        for field in dataclasses.fields(kind):
            if field.name in given:
                arguments[field.name] = self._child(
                    field.name, hints[field.name], given[field.name]
                )
            elif field.default is field.default_factory is dataclasses.MISSING:
                raise SchemaError("missing key", field.name)
        return kind(**arguments)

    def _child(self, key: str, kind: Any, value: object) -> Any:
        with _under(key):
            return self.parse(kind, value)


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        separator = "." if error.key and not error.key.startswith("[") else ""
        error.key = key + separator + error.key
        raise


def _is_tuple(kind: Any) -> bool:
    if typing.get_origin(kind) is Annotated:
        kind = typing.get_args(kind)[0]
    return typing.get_origin(kind) is tuple


def _mapping(value: object) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise _unexpected("keys and values", value)
    return value


def _scalar(kind: type, value: object) -> object:
    # Types are compared exactly, because isinstance takes `true` for an integer.
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        raise _unexpected(_SCALARS[kind], value)
    return value


def _unexpected(expected: str, value: object) -> SchemaError:
    got = "nothing" if value is None else reprlib.repr(value)
    return SchemaError(f"expected {expected}, got {got}")
