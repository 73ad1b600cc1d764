"""Walks tensors inside lists, tuples and dicts, as PyTorch's private pytree module does."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, (list, tuple)):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Over plain lists and tuples of one structure, such as an op's arguments."""
    if isinstance(first, (list, tuple)):
        return type(first)(map_leaves(function, *row) for row in zip(first, *others, strict=True))
    return function(first, *others)


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    if isinstance(tree, Tensor):
        return function(tree)
    if type(tree) in (list, tuple):
        return type(tree)(map_tensors(function, item) for item in tree)
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree)(*(map_tensors(function, item) for item in tree))
    if type(tree) in (dict, OrderedDict):
        return type(tree)((key, map_tensors(function, item)) for key, item in tree.items())
    return tree
