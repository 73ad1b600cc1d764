"""Where a model row's time goes: `python -m benchmarks.stages [REGEX]`.

The device is synchronized around each stage, so the times add up to more than the row's.
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import models
from benchmarks.harness import cli, config, runner

REPEATS = 7
_OUTSIDE = "(outside the model)"  # in training, the backward pass and the optimiser


class _Operations(TorchDispatchMode):
    """Counts the operations that compute something. Each is a launch or more on a GPU."""

    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not op.is_view
        return op(*args, **(kwargs or {}))


def by_stage(model: nn.Module, call: Callable[[], object], read: Callable[[], float]) -> Counter:
    """How much `read()` grows in each stage of one call, apart from the stages within it."""
    totals: Any = Counter()
    running, last = [_OUTSIDE], read()

    def switch(entered: str | None) -> None:
        nonlocal last
        now = read()
        totals[running[-1]] += now - last
        last = now
        running[:] = [*running, entered] if entered else running[:-1]

    with ExitStack() as hooks:
        for name, stage in _stages(model):
            hooks.enter_context(stage.register_forward_pre_hook(lambda *_, n=name: switch(n)))
            hooks.enter_context(stage.register_forward_hook(lambda *_: switch(None)))
        call()
    switch(None)
    return totals


def _stages(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    yield "model", model
    for name, child in model.named_children():
        yield name, child
        if name in ("rpn", "roi_heads"):
            for inner, part in child.named_children():
                if inner != "anchor_generator":  # a hook there would bring back the work it skips
                    yield f"{name}.{inner}", part


@contextmanager
def _waits() -> Iterator[list[warnings.WarningMessage]]:
    """Collects a warning for each time that PyTorch waits for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


def profile(model: nn.Module, call: Callable[[], object], device: str) -> dict[str, str]:
    def synchronized_clock() -> float:
        getattr(torch, device).synchronize()
        return time.perf_counter()

    runs = [by_stage(model, call, synchronized_clock) for _ in range(REPEATS)]
    with _Operations() as operations:
        counts = by_stage(model, call, lambda: operations.count)
    cells = {
        stage: f"{statistics.median(run[stage] for run in runs) * 1e3:8.2f} ms {count:5} ops"
        for stage, count in counts.items()
    }
    if device == "cuda":
        with _waits() as caught:
            waits = by_stage(model, call, caught.__len__)
        cells = {stage: f"{cell} {waits[stage]:4} waits" for stage, cell in cells.items()}
    return cells


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", type=re.compile, default="", metavar="REGEX")
    parser.add_argument("--config", type=Path, default=cli.CONFIGS / "models.yaml")
    args = parser.parse_args(argv)
    device = runner.choose_device(None)
    for row in config.load_rows([args.config]):
        if not (isinstance(row.workload, models.Model) and args.filter.search(row.name)):
            continue
        if row.workload.mode == "one graph":  # a replay has no stages
            continue
        inputs = row.inputs(device)
        pair = models.build(inputs, 0)
        columns = [profile(model, models.step(model, inputs, 0), device) for model in pair.values()]
        print(f"\n{row.name}: {' | '.join(pair)}")
        for stage in columns[0]:
            print(f"  {stage:30}", " | ".join(column[stage] for column in columns))


if __name__ == "__main__":
    main()
