"""Draw shapes at random, or read one from its description."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from random import Random

import msgspec

from benchmarks.harness.errors import InputError
from benchmarks.search.boxes import BatchedNms, BoxIou, MulticlassNms, Nms
from benchmarks.search.masks import PasteMasks
from benchmarks.search.roi import MultilevelRoiAlign, RoiAlign, RoiPool
from benchmarks.search.shape import Shape
from benchmarks.search.work import Bound

# The ops take turns. Those with the most settings get two.
_TURNS: tuple[type[Shape], ...] = (
    *(RoiAlign, RoiPool, MultilevelRoiAlign, Nms, BatchedNms, MulticlassNms, BoxIou, PasteMasks),
    *(RoiAlign, RoiPool, MulticlassNms),
)
OPS = {str(kind.__struct_config__.tag): kind for kind in _TURNS}

_MOST_DRAWS = 10_000
_LARGE_SHARE = 0.5  # the bound alone would leave mostly small shapes


def shapes(seed: int, bound: Bound, ops: Sequence[str] = ()) -> Iterator[Shape]:
    """Yield shapes without end. One that is over the bound is drawn again, whole."""
    random = Random(seed)
    for kind in itertools.cycle([OPS[op] for op in ops] or _TURNS):
        large = random.random() < _LARGE_SHARE
        for _ in range(_MOST_DRAWS):
            shape = kind.draw(random)
            if shape.is_plausible() and bound.admits(shape.work(bound.device), large):
                yield shape
                break
        else:
            raise InputError(f"--scale {bound.scale:g} is too small for any shape of {shape.op}")


def parse(description: str) -> Shape:
    """The inverse of `str(shape)`."""
    op, _, fields = description.strip().partition(" ")
    if op not in OPS:
        raise InputError(f"--shape: expected one of {', '.join(OPS)} first, got '{op}'")
    values = dict(field.partition("=")[::2] for field in fields.split())
    try:
        return msgspec.convert(values, OPS[op], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"--shape: {error}") from None
