"""Lets one call mix tensor subclasses, such as torchvision's Image and BoundingBoxes."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from detection_ops._runtime.nested import leaves, map_tensors


def with_one_subclass(arguments: tuple[Any, ...]) -> Any:
    """The first subclass handles the call, and would decline it beside an unrelated one."""
    kinds = [type(value) for value in leaves(arguments) if _is_label(value)]
    if len(kinds) < 2:
        return arguments
    handler = kinds[0]
    for kind in kinds:
        if issubclass(kind, handler):
            handler = kind

    def plain_if_unrelated(tensor: Tensor) -> Tensor:
        if not _is_label(tensor) or issubclass(handler, type(tensor)):
            return tensor
        view = tensor[...]  # plain for torchvision's classes, and unlike `as_subclass` it compiles
        return view if type(view) is Tensor else tensor.as_subclass(Tensor)

    return map_tensors(plain_if_unrelated, arguments)


def _is_label(value: Any) -> bool:
    """Whether it is a subclass over plain data, unlike a wrapper such as DTensor."""
    kind = type(value)
    return (
        kind is not Tensor
        and kind is not nn.Parameter
        and issubclass(kind, Tensor)
        and kind.__torch_dispatch__ is Tensor.__torch_dispatch__
    )
