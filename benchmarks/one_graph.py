"""A `model` row's detector as a `StaticDetector`, replayed as one CUDA graph."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from benchmarks.harness.implementations import LIBRARIES
from benchmarks.harness.results import OURS

Step = Callable[[], list[Tensor]]

# Their results have the stock model's fields, and they take images of any size.
FAMILIES = ("fasterrcnn", "maskrcnn", "retinanet", "fcos")


def channels_last(model: nn.Module, dtype: torch.dtype | None = None) -> nn.Module:
    return copy.deepcopy(model).to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def step(model: nn.Module, images: list[Tensor], dtype: torch.dtype) -> Step:
    """Return a call that batches the images, and gives the counts and then the padded fields."""
    static = LIBRARIES[OURS].StaticDetector(channels_last(model, dtype), paste=True)
    batch = torch.stack(images)

    def detect() -> list[Tensor]:
        found = static(batch)
        return [found.pop("counts"), *(found[name] for name in sorted(found))]

    run = _replayed(detect) if batch.is_cuda else detect

    def infer() -> list[Tensor]:
        torch.stack(images, out=batch)
        return run()

    return infer


def unpadded(results: Sequence[Tensor]) -> list[Tensor]:
    """Every field of each image's detections in turn, as the stock model's step gives them."""
    counts, *fields = results
    return [field[i, :count] for i, count in enumerate(counts.tolist()) for field in fields]


def _replayed(call: Step) -> Step:
    """The first call captures, so that the graph's memory counts as that call's."""
    graph = torch.cuda.CUDAGraph()

    @functools.cache
    def capture() -> list[Tensor]:
        call()  # cuDNN and cuBLAS set themselves up outside the graph
        with torch.cuda.graph(graph):
            return call()

    def replay() -> list[Tensor]:
        results = capture()
        graph.replay()
        return results

    return replay
