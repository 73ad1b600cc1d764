"""Makes a function one node of a `torch.fx` graph, however its caller imported it.

`torch.fx.wrap` reaches only callers in the function's own module. But a Proxy is not a tensor, so a
function learns of one by the TypeError of its own checks, which costs other calls nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.fx import Proxy
from torch.fx.node import map_aggregate


def record_or_raise(
    error: TypeError, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Any:
    """The Proxy for this call of `function`, if any argument holds one."""
    values: list[Any] = []
    map_aggregate((arguments, keywords), values.append)
    for value in values:
        if isinstance(value, Proxy):
            return value.tracer.create_proxy("call_function", function, arguments, keywords)
    raise error
