"""The small calls with known answers that each op's file gives `doctor` to run."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

Example = Callable[[str], Tensor]  # takes a device

EXAMPLES: dict[str, tuple[Example, list[float]]] = {}


def doctor_example(name: str, answer: list[float]) -> Callable[[Example], Example]:
    """`answer` is the call's result, flattened and rounded to four places."""

    def register(call: Example) -> Example:
        EXAMPLES[name] = call, answer
        return call

    return register
