"""Gives `torch.jit.script` a form to compile in place of a function that it cannot read.

A form has the function's arguments, less the `*`. The compiler checks their types, and the op
checks the rest. `int | float` is for modules, whose attributes the compiler does not convert.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Form = TypeVar("_Form", bound=Callable[..., Any])

BroadcastingList2 = list  # The compiler knows this name: a pair, or one value for both.


def script_form(function: Any) -> Callable[[_Form], _Form]:
    def register(form: _Form) -> _Form:
        function.__prepare_scriptable__ = lambda: form
        return form

    return register


def to_float(value: int | float) -> float:
    return float(value) if isinstance(value, int) else value


def to_choice(op: str, name: str, value: str, choices: list[str]) -> int:
    if value not in choices:
        raise ValueError(f"{op}: {name} must be one of {choices}, got '{value}'")
    return choices.index(value)
