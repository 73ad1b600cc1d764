"""What an op family defines: a `Workload` for each config section, which builds a `Case`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from msgspec import Meta, Struct, field

from benchmarks.harness.checks import Check
from benchmarks.harness.measure import Call
from benchmarks.harness.results import Device

MAX_AXIS = 2**31 - 2**16  # the longest that the ops take
_MAX_ELEMENTS = 2**36  # 256 GiB of float32

Count = Annotated[int, Meta(gt=0, le=MAX_AXIS)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
ImageSize = tuple[Count, Count]  # height, width
NOT_EMPTY = Meta(min_length=1)

# Makes an implementation's call ready. That may run a forward pass, which a peer may refuse.
Builder = Callable[[], Call]


class Spec(Struct, forbid_unknown_fields=True):
    """One mapping of a config file. Its fields are the keys.

    A rule between keys goes in `__post_init__`, as `raise ValueError("key: what is wrong")`.
    """


def check_size(axes: Mapping[str, int | Sequence[int]]) -> None:
    """Refuse a tensor that no machine could hold. Its axes are given by the keys that set them."""
    elements = math.prod(n if isinstance(n, int) else math.prod(n) for n in axes.values())
    if elements > _MAX_ELEMENTS:
        raise ValueError(f"{' * '.join(axes)}: {elements:.2g} values are too many to hold")


class Speedup(Spec):
    """Speed-ups over torchvision: the `target` that must hold, and the `goal` to tune towards."""

    target: Positive
    goal: Positive | None = None


class Ratio(Spec):
    """Our time over a yardstick's: the `target` not to exceed, and the `goal` to tune towards."""

    target: Positive
    goal: Positive | None = None


class Time(Spec):
    """Our wall time: the `target` not to exceed, and the `goal` to tune towards."""

    target: Positive
    goal: Positive | None = None


class Variant(Spec):
    """One way to run a workload's inputs."""

    dtype: Literal["float16", "bfloat16", "float32", "float64"] = "float32"
    direction: Literal["fwd", "bwd"] = "fwd"
    speedup: dict[Device, Speedup] = field(default_factory=dict)
    kernel_goal_us: Positive | None = None
    time_us: dict[Device, Time] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.dtype} {self.direction}"


class LayoutVariant(Variant):
    """For an op on feature maps."""

    layout: Literal["nchw", "nhwc"] = "nchw"

    @property
    def title(self) -> str:
        return f"{self.layout} {super().title}"


class Yardstick(NamedTuple):
    """Another call of our own, which a row should cost little more than."""

    name: str
    call: Call


@dataclass(frozen=True)
class Case:
    """What is measured for one row."""

    op: str
    items: int  # ROIs, boxes, masks or images
    bytes_moved: int | None  # the least that any implementation must read and write
    check: Check
    builders: Mapping[str, Builder]  # by implementation, ours first
    # Entered around the calls, so that its own cost is not timed.
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    # `zeros()` like the output, timed beside the calls where writing it is nearly all the work.
    zeros: Call | None = None
    max_time_over_zeros: float | None = None
    yardstick: Yardstick | None = None


class Workload(Spec):
    """The descriptor of one config section. Derive from `SingleRow` or `MultiRow`."""

    section: ClassVar[str]  # its key in a config file
    position: ClassVar[float] = math.inf  # of the section in a report
    profiled: ClassVar[bool] = True  # false: kernels are timed only with --kernels

    def generate(self, rng: torch.Generator, device: str) -> Any:
        """Return the inputs, which all of the workload's rows share.

        Draw on the CPU, so that every device gets the same ones. Changing the order of the draws
        changes them, and makes stored results incomparable with new ones.
        """
        raise NotImplementedError

    def case(self, inputs: Any, variant: Any, seed: int) -> Case:
        """Return the calls of one row, and their check."""
        raise NotImplementedError

    def variants(self, name: str) -> Iterator[tuple[str, str, Variant]]:
        """Yield each row's name, its key in the file, and its variant."""
        raise NotImplementedError

    def ratios(self) -> Mapping[Device, Ratio]:
        """Return the targets for our time over that of the case's yardstick."""
        return {}

    def memory_shares(self) -> Mapping[Device, float]:
        """Return the targets for our peak memory over the baseline's."""
        return {}

    def packages(self) -> tuple[str, ...]:
        """Return the optional packages without which its rows are skipped."""
        return ()

    def sort_key(self) -> tuple[int, ...]:
        """Order a section's workloads. Equal ones stay as they are written."""
        return ()


class SingleRow(Workload, kw_only=True):
    """A workload with one row, which is named `<section> <name>`."""

    speedup: dict[Device, Speedup] = field(default_factory=dict)
    kernel_goal_us: Positive | None = None
    time_us: dict[Device, Time] = field(default_factory=dict)

    def variants(self, name: str) -> Iterator[tuple[str, str, Variant]]:
        variant = Variant(
            speedup=self.speedup, kernel_goal_us=self.kernel_goal_us, time_us=self.time_us
        )
        yield f"{self.section} {name}", f"{self.section}.{name}", variant


class YardstickRow(SingleRow, kw_only=True):
    """A workload with one row, whose case may have a yardstick."""

    ratio: dict[Device, Ratio] = field(default_factory=dict)

    def ratios(self) -> Mapping[Device, Ratio]:
        return self.ratio


class MultiRow(Workload, kw_only=True):
    """A workload with a list of rows, each named `<name> <variant's title>`."""

    rows: Annotated[tuple[Variant, ...], NOT_EMPTY] = (Variant(),)

    def variants(self, name: str) -> Iterator[tuple[str, str, Variant]]:
        for i, variant in enumerate(self.rows):
            yield f"{name} {variant.title}", f"{self.section}.{name}.rows[{i}]", variant
