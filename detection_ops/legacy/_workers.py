"""Repeats a call in each process that `multiprocessing` starts afresh.

Such a worker imports the main script before it runs any code of the caller's, and that import
needs the shims. The only thing that it does earlier is to unpickle its preparation data.
"""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing import forkserver, spawn
from typing import Any


class _CallWhenUnpickled:
    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def call_at_start(function: Callable[..., object], *arguments: object) -> None:
    get_preparation_data = spawn.get_preparation_data

    def with_call(name: str) -> dict[str, Any]:
        data = get_preparation_data(name)
        data.setdefault("detection_ops_calls", []).extend(
            [
                # Without the parent's path, the worker might not find `function`.
                _CallWhenUnpickled(spawn.prepare, {"sys_path": data["sys_path"]}),
                _CallWhenUnpickled(function, *arguments),
            ]
        )
        return data

    spawn.get_preparation_data = with_call
    # A fork server gets no such data, so it must leave the main script to its workers.
    preloaded = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]
    forkserver.set_forkserver_preload([name for name in preloaded if name != "__main__"])
